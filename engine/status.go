package engine

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
)

// Status is all there is to say about a log. As JSON it is the status attribute.
type Status struct {
	ID          ID       `json:"id"`
	State       string   `json:"state"`
	First       uint64   `json:"first"`
	Next        uint64   `json:"next"`
	BaseOffset  uint64   `json:"base-offset"`
	Size        uint64   `json:"size"`
	Leader      string   `json:"leader"`
	Nodes       []string `json:"nodes"`
	CloseReason string   `json:"close-reason,omitempty"`
	ArchivedTo  string   `json:"archived-to,omitempty"`
	Error       string   `json:"error,omitempty"`
	// Segments and DiskBytes are the leader's.
	Segments  int               `json:"segments"`
	DiskBytes int64             `json:"disk-bytes"`
	Replicas  []ReplicaStatus   `json:"replicas"`
	Settings  map[string]string `json:"settings"`
	Pointers  []PointerStatus   `json:"pointers"`
	// Readers are the open ones, on all nodes, taken together.
	Readers *ReadersStatus `json:"readers,omitempty"`
	Archive *CopyStatus    `json:"archive,omitempty"`
	Exports []CopyStatus   `json:"exports"`
	// Shortened says that pointers and exports were left out to fit in an attribute.
	Shortened bool `json:"shortened,omitempty"`
}

// Linux passes no longer attribute than this.
const maxAttributeBytes = 64 << 10

func (s Status) asAttribute() string {
	for {
		encoded, _ := json.Marshal(s) // a Status always encodes
		if len(encoded) <= maxAttributeBytes || len(s.Pointers)+len(s.Exports) == 0 {
			return string(encoded)
		}
		s.Pointers, s.Exports, s.Shortened = s.Pointers[:len(s.Pointers)/2], s.Exports[(len(s.Exports)+1)/2:], true
	}
}

// ReplicaStatus is one replica as the leader sees it.
type ReplicaStatus struct {
	Node string `json:"node"`
	Role string `json:"role"` // leader, follower or learner
	Up   bool   `json:"up"`
	Lag  uint64 `json:"lag"` // in Raft entries
}

// PointerStatus is a named pointer and what it holds back.
type PointerStatus struct {
	Name      string `json:"name"`
	Record    uint64 `json:"record"`
	Lag       uint64 `json:"lag"`
	HeldBytes uint64 `json:"held-bytes"`
	// Overtaken says that the hard cap has removed records it had not read.
	Overtaken bool `json:"overtaken,omitempty"`
}

// ReadersStatus is the open readers of a log.
type ReadersStatus struct {
	Count   int    `json:"count"`
	Slowest uint64 `json:"slowest"` // the first record that one of them holds
}

// CopyStatus is the progress of an archive or an export.
type CopyStatus struct {
	ID          uint64 `json:"id"`
	State       string `json:"state"` // running, done or failed
	Destination string `json:"destination"`
	URL         string `json:"url,omitempty"`
	First       uint64 `json:"first"`
	Next        uint64 `json:"next"`
	CopiedBytes uint64 `json:"copied-bytes"`
	TotalBytes  uint64 `json:"total-bytes"`
	Error       string `json:"error,omitempty"`
}

// detail is what only a log's leader knows.
type detail struct {
	Leader    raftnode.NodeID
	Members   raftnode.Members
	Lag       map[raftnode.ReplicaID]uint64
	Segments  int
	DiskBytes int64
}

func (e *Engine) detailHere(ctx context.Context, log ID) (r reply, err error) {
	if r.State, err = e.statHere(ctx, log); err != nil {
		return r, err
	}
	g, err := e.host.Group(log)
	if err != nil {
		return r, err
	}
	status := g.Status()
	if !status.Leading {
		return r, raftnode.NotLeaderError{Leader: g.Leader()}
	}
	sealed, live := g.Log().Segments()
	r.Detail = &detail{e.identity.Node, status.Members, status.Lag, len(sealed) + 1, live.End.Byte}
	for i := range sealed {
		r.Detail.DiskBytes += sealed[i].End.Byte
	}
	return r, nil
}

// Status describes a log to whoever owns it or may read it. It never contacts an archive's store.
func (e *Engine) Status(ctx context.Context, c Caller, log ID) (*Status, error) {
	entry, err := e.logEntry(ctx, log)
	if err != nil {
		return nil, err
	}
	r, err := e.askLeader(ctx, methodDetail, query{Log: log})
	if err == nil {
		err = r.State.Phase.Allows(logstate.Use)
	}
	if err == nil {
		err = mayInspect(c, &r.State.Attrs)
	}
	if err != nil {
		return nil, err
	}
	s, d := e.describe(entry, r.State), r.Detail
	s.Leader, s.Segments, s.DiskBytes = e.nodeName(d.Leader), d.Segments, d.DiskBytes
	for i, replica := range slices.Concat(d.Members.Voters, d.Members.Learners) {
		node, role := replica.Node(), "follower"
		if i >= len(d.Members.Voters) {
			role = "learner"
		} else if s.Nodes = append(s.Nodes, e.nodeName(node)); node == d.Leader {
			role = "leader"
		}
		s.Replicas = append(s.Replicas, ReplicaStatus{e.nodeName(node), role, e.host.Live(node), d.Lag[replica]})
	}
	slices.Sort(s.Nodes)
	if r.State.Attrs.Settings.Retains() { // only then do readers hold anything back
		ctx, cancel := e.timed(ctx)
		defer cancel()
		if used, err := e.clusterUsage(ctx, log, 0); err == nil && used.Readers > 0 {
			s.Readers = &ReadersStatus{used.Readers, used.Slowest}
		}
	}
	return s, nil
}

// describe fills in the part of a status that the replicated state has.
func (e *Engine) describe(entry *Entry, state *logstate.State) *Status {
	s := &Status{
		ID: entry.ID, State: state.Phase.String(), First: state.First.Record, Next: state.Next.Record,
		BaseOffset: state.First.Offset, Size: state.Size(), CloseReason: state.CloseReason,
		Settings: map[string]string{}, Pointers: describePointers(state), Exports: []CopyStatus{},
	}
	for _, name := range meta.SettingNames() {
		if value := state.Attrs.Settings.Get(name); value != "" {
			s.Settings[name] = value
		}
	}
	s.Error, _ = e.refusals.Get(entry.ID)
	for _, job := range state.Jobs {
		if job.Running() && job.Error != "" {
			s.Error = job.Error
		}
		if !job.Archive {
			s.Exports = append(s.Exports, describeJob(job))
		} else if s.Archive = new(describeJob(job)); state.Phase == logstate.Archived {
			s.ArchivedTo = job.URL
		}
	}
	return s
}

func describePointers(state *logstate.State) []PointerStatus {
	pointers := []PointerStatus{}
	for _, name := range slices.Sorted(maps.Keys(state.Pointers)) {
		at := state.Pointers[name]
		held := state.Next.Offset - max(at.Offset, state.First.Offset)
		pointers = append(pointers, PointerStatus{name, at.Record, state.Next.Record - at.Record, held, at.Record < state.First.Record})
	}
	return pointers
}

func describeJob(job logstate.Job) CopyStatus {
	s := CopyStatus{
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
