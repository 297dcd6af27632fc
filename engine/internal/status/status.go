// Package status describes a log in full, from its replicated state and from what only its leader knows.
// It never contacts an archive's store, and has no state and no lock.
package status

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Router reaches the leaders of logs.
type Router interface {
	Timed(ctx context.Context) (context.Context, context.CancelFunc)
	LogEntry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	AskLeader(ctx context.Context, method raftnode.Method, q rpc.Query) (rpc.Reply, error)
}

// Nodes names nodes, and says which are up.
type Nodes interface {
	Self() raftnode.NodeID
	Name(node raftnode.NodeID) string
	Peer(node raftnode.NodeID) raftnode.PeerState
}

// Census counts the readers on all nodes.
type Census interface {
	Readers(ctx context.Context, log tlog.ID, state *logstate.State, holders bool) (rpc.Usage, error)
}

// Reporter describes logs.
type Reporter struct {
	Router   Router
	Nodes    Nodes
	Census   Census
	Replicas *replica.Set
	Series   *series.Service
	Refusals *refusals.Book
	// Warning returns what every user of a log should know of its history, or "".
	Warning func(log tlog.ID) string
}

// ServeDescribe is the rpc.Handler of rpc.Describe.
func (r *Reporter) ServeDescribe(ctx context.Context, q rpc.Query, _ *tlog.Buffer) (rpc.Reply, error) {
	state, err := r.Replicas.Current(ctx, q.Log)
	if err != nil {
		return rpc.Reply{}, err
	}
	g, _, err := r.Replicas.Get(q.Log)
	if err != nil {
		return rpc.Reply{}, err
	}
	group := g.Status()
	if !group.Leading {
		return rpc.Reply{}, raftnode.NotLeaderError{Leader: g.Leader()}
	}
	sealed, live := g.Log().Segments()
	detail := &rpc.Detail{Leader: r.Nodes.Self(), Members: group.Members, Lag: group.Lag, Segments: len(sealed) + 1, DiskBytes: live.End.Byte}
	for i := range sealed {
		detail.DiskBytes += sealed[i].End.Byte
	}
	return rpc.Reply{State: state, Detail: detail}, nil
}

// FromLeader is the part of Status that the log's leader can give alone. It wakes no other log of the series.
func (r *Reporter) FromLeader(ctx context.Context, c meta.Caller, log tlog.ID) (*meta.Status, *logstate.State, error) {
	if _, err := r.Router.LogEntry(ctx, log); err != nil {
		return nil, nil, err
	}
	reply, err := r.Router.AskLeader(ctx, rpc.Describe, rpc.Query{Log: log})
	if err != nil {
		return nil, nil, err
	}
	state := reply.State
	if err := state.Phase.Allows(logstate.Use); err != nil {
		return nil, nil, err
	}
	if err := state.Attrs.AllowInspect(c); err != nil {
		return nil, nil, err
	}
	s := r.Brief(c, log, state)
	r.addDetail(s, reply.Detail)
	return s, state, nil
}

// Status describes a log to whoever owns it or may read it.
func (r *Reporter) Status(ctx context.Context, c meta.Caller, log tlog.ID) (*meta.Status, error) {
	s, state, err := r.FromLeader(ctx, c, log)
	if err != nil {
		return nil, err
	}
	// A log is described even if the rest of its series is in trouble.
	if err := r.Series.Describe(ctx, c, series.Part{ID: log, State: state}, s); err != nil {
		s.Error = strings.TrimPrefix(s.Error+"; the series and its pointers are not shown: "+err.Error(), "; ")
	}
	if state.Attrs.Settings.Retains() { // Only then do readers hold anything back.
		ctx, cancel := r.Router.Timed(ctx)
		defer cancel()
		if usage, err := r.Census.Readers(ctx, log, state, true); err == nil && usage.Readers > 0 {
			s.Readers = &meta.ReadersStatus{Count: usage.Readers, Slowest: usage.Slowest, Holding: usage.Holders}
		}
	}
	return s, nil
}

func (r *Reporter) addDetail(s *meta.Status, d *rpc.Detail) {
	s.Leader = r.Nodes.Name(d.Leader)
	s.Segments, s.DiskBytes = d.Segments, d.DiskBytes
	add := func(replica raftnode.ReplicaID, role string) {
		node := replica.Node()
		s.Replicas = append(s.Replicas, meta.ReplicaStatus{Node: r.Nodes.Name(node), Role: role, Up: r.Nodes.Peer(node).Live, Lag: d.Lag[replica]})
	}
	for _, voter := range d.Members.Voters {
		s.Nodes = append(s.Nodes, r.Nodes.Name(voter.Node()))
		if voter.Node() == d.Leader {
			add(voter, "leader")
		} else {
			add(voter, "follower")
		}
	}
	for _, learner := range d.Members.Learners {
		add(learner, "learner")
	}
	slices.Sort(s.Nodes)
}

// Brief returns the part of a status that the replicated state has, and the caller's last refusal.
func (r *Reporter) Brief(c meta.Caller, log tlog.ID, state *logstate.State) *meta.Status {
	s := &meta.Status{
		ID: log, State: state.Phase.String(), First: state.First.Record, Next: state.Next.Record,
		BaseOffset: state.First.Offset, Size: state.Size(), CloseReason: state.CloseReason, Error: cmp.Or(r.Refusals.ReasonFor(log, c), r.Warning(log)),
		Digest: hex.EncodeToString(state.KnownDigest()), Seal: hex.EncodeToString(state.Seal()),
		Settings: map[string]string{}, Exports: []meta.CopyStatus{},
	}
	for _, name := range meta.SettingNames() {
		if value := state.Attrs.Settings.Get(name); value != "" {
			s.Settings[name] = value
		}
	}
	for _, job := range state.Jobs {
		if job.Running() && job.Error != "" {
			s.Error = job.Error
		}
		if job.Archive {
			s.Archive = new(describeJob(job))
		} else {
			s.Exports = append(s.Exports, describeJob(job))
		}
	}
	if state.Archived() {
		s.ArchivedTo = s.Archive.URL
	}
	return s
}

func describeJob(job logstate.Job) meta.CopyStatus {
	s := meta.CopyStatus{
		ID: job.ID, State: "running", Destination: job.Destination, URL: job.URL, First: job.First.Record, Next: job.End.Record,
		CopiedBytes: max(job.Copied.Offset, job.First.Offset) - job.First.Offset, TotalBytes: job.End.Offset - job.First.Offset, Error: job.Error,
	}
	if job.GivenUp {
		s.State = "failed"
	} else if !job.Running() {
		s.State = "done"
	}
	return s
}
