// Package router takes a query or a change to the leader of a group, from any node.
//
// It retries until a leader answers or the write timeout ends. A change carries a producer id and
// a sequence number, by which the group recognises a retry, so it takes effect at most once.
//
// The one lock, that of the producer slots, is a leaf.
package router

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// After this long without a leader that answers, the replicas are told to distrust the one they have.
const distrustAfter = time.Second

var (
	errNoLiveReplica = errors.New("no node with a replica of the log can be reached")
	errLostForGood   = errcode.Unavailable.New("the log has lost its majority for good; a node that still has a replica can read it with the local option")
)

// Catalog is this node's copy of the catalogue.
type Catalog interface {
	Confine(c meta.Caller, id tlog.ID) error
	Get(id tlog.ID) (e *catalog.Entry, gone bool)
	ClusterVersion() uint32
	Await(ctx context.Context, met func() bool) bool
}

// Members knows which nodes have been removed.
type Members interface {
	LostForGood(p *catalog.Placement) bool
}

// Config sets up a Router.
type Config struct {
	Host     *raftnode.Host
	Calls    *rpc.Calls
	Replicas *replica.Set
	Catalog  Catalog
	Members  Members
	// Timeout bounds each operation. 0 waits for ever.
	Timeout time.Duration
}

// Router reaches the leaders of groups.
type Router struct {
	Config
	life     context.Context
	sequence atomic.Uint64
	slots    slots
	leaders  *lru.Cache[tlog.ID, raftnode.NodeID] // of the logs that have no replica here
}

// New returns a router, and serves the calls that other routers make. Retries stop when life ends.
func New(life context.Context, config Config) *Router {
	r := &Router{Config: config, life: life}
	r.leaders, _ = lru.New[tlog.ID, raftnode.NodeID](16 << 10) // It fails only for a size below 1.
	r.Calls.Handle(rpc.Stat, r.serveStat)
	r.Calls.HandleRaw(rpc.Propose, r.servePropose)
	r.Calls.HandleRaw(rpc.DistrustLeader, r.serveDistrust)
	return r
}

// Timed bounds an operation by the write timeout.
func (r *Router) Timed(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.Timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, r.Timeout)
}

// Retry repeats try for as long as it fails transiently.
func (r *Router) Retry(ctx context.Context, try func() error) error {
	return r.retryOn(ctx, raftnode.SystemGroup, try)
}

func (r *Router) retryOn(ctx context.Context, group tlog.ID, try func() error) error {
	var pause backoff.Backoff
	for {
		err := try()
		if !rpc.Transient(err) {
			return err
		}
		select {
		case <-time.After(pause.Next()):
		case <-ctx.Done():
			return r.gaveUpOn(ctx, group, err)
		case <-r.life.Done():
			return errcode.Unavailable.New("%v", context.Cause(r.life))
		}
	}
}

// gaveUpOn is rpc.GaveUp for a wait on a group. Disks with no room at all hold a group up as the loss of its quorum does.
func (r *Router) gaveUpOn(ctx context.Context, group tlog.ID, last error) error {
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return rpc.GaveUp(ctx, last)
	}
	switch lacks, full := r.Shortage(r.voters(group)); {
	case !full && r.Host.HasSuspectTail(group):
		return errcode.Unavailable.New("no quorum answered in time: a replica has cut its last writes after a crash, and too few others " +
			"can show that nothing acknowledged is missing; bring them back, or run `tlogfs recover`")
	case !full:
		return rpc.GaveUp(ctx, last)
	case lacks == disk.Space:
		return errcode.Unavailable.New("timed out waiting for room on a full disk; free some space there from outside")
	default:
		return errcode.Unavailable.New("timed out waiting for a node that has run out of %v", lacks)
	}
}

// Shortage reports whether too many of these voters are full to take records, and what one of them lacks. With no
// quorum it says no, because the right error is then another. It makes no system call, so a state machine may call it.
func (r *Router) Shortage(voters []raftnode.ReplicaID) (lacks disk.Resource, full bool) {
	r.Host.EstimateSpace()
	if r.Host.MajorityHasRoom(voters) || !r.Host.MajorityLive(voters) {
		return 0, false
	}
	for _, voter := range voters {
		lacks = max(lacks, r.Host.Peer(voter.Node()).Lacks)
	}
	return lacks, true
}

// HasQuorum reports whether this node has links to a majority of the catalogue's voters.
func (r *Router) HasQuorum() bool { return r.Host.MajorityLive(r.voters(raftnode.SystemGroup)) }

// voters returns the catalogue's voters, or the replicas of a log.
func (r *Router) voters(group tlog.ID) []raftnode.ReplicaID {
	if entry, _ := r.Catalog.Get(group); entry != nil {
		return entry.Placement.Replicas
	}
	if g, err := r.Host.Group(group); err == nil {
		return g.Members().Voters
	}
	return nil
}

// Route calls try with one node after another until it reaches the group's leader.
func (r *Router) Route(ctx context.Context, group tlog.ID, try func(raftnode.NodeID) error) error {
	var turn int
	var troubleSince time.Time
	return r.retryOn(ctx, group, func() error {
		err := r.tryLeader(ctx, group, turn, try)
		if !rpc.Transient(err) {
			return err
		}
		turn++
		if troubleSince.IsZero() {
			troubleSince = time.Now()
		} else if time.Since(troubleSince) > distrustAfter {
			troubleSince = time.Now()
			r.Calls.Broadcast(rpc.DistrustLeader, group)
			r.distrustLeader(group)
		}
		return err
	})
}

// tryLeader tries the likeliest node, and follows up to two redirects.
func (r *Router) tryLeader(ctx context.Context, group tlog.ID, turn int, try func(raftnode.NodeID) error) error {
	node, err := r.guessLeader(ctx, group, turn)
	if err != nil {
		return err
	}
	for redirects := 0; ; redirects++ {
		err := try(node)
		if !rpc.Transient(err) {
			if r.Host.IfLoaded(group) == nil {
				r.leaders.Add(group, node)
			}
			return err
		}
		redirect, redirected := errors.AsType[raftnode.NotLeaderError](err)
		if !redirected || redirects == 2 || redirect.Leader == node || !r.Host.Live(redirect.Leader) {
			return err
		}
		node = redirect.Leader
	}
}

func (r *Router) distrustLeader(group tlog.ID) {
	if g, err := r.Host.Group(group); err == nil {
		g.DistrustLeader()
	}
}

func (r *Router) serveDistrust(call raftnode.Incoming) {
	go func() { // The group may have to be loaded.
		var group tlog.ID
		if codec.Unmarshal(call.Body, &group) == nil {
			r.distrustLeader(group)
		}
		call.Reply(nil)
	}()
}

// guessLeader picks a node to ask. After the first turn it goes round the replicas.
func (r *Router) guessLeader(ctx context.Context, group tlog.ID, turn int) (raftnode.NodeID, error) {
	if g := r.Host.IfLoaded(group); g != nil && g.Leader() != 0 && (turn == 0 || group == raftnode.SystemGroup) {
		return g.Leader(), nil
	}
	if group == raftnode.SystemGroup {
		return r.Host.Node, nil
	}
	if turn > 0 && turn%4 == 0 && r.HasQuorum() {
		_ = r.Replicas.Barrier(ctx, raftnode.SystemGroup) // The log may have moved, or been deleted.
	}
	if entry, _ := r.Catalog.Get(group); entry != nil && r.Members.LostForGood(&entry.Placement) {
		return 0, errLostForGood
	}
	replicas, err := r.LiveReplicas(group)
	if err != nil {
		return 0, err
	}
	return replicas[turn%len(replicas)], nil
}

// LastLeader returns the node that was last known to lead a log, or 0.
func (r *Router) LastLeader(log tlog.ID) raftnode.NodeID {
	if g := r.Host.IfLoaded(log); g != nil {
		return g.Leader()
	}
	leader, _ := r.leaders.Get(log)
	return leader
}

// LiveReplicas returns the reachable nodes that hold a log: this one first, and then the last known leader.
// A retiring replica comes last. It may have left the group and not know, and would then keep each request until that times out.
func (r *Router) LiveReplicas(log tlog.ID) (nodes []raftnode.NodeID, err error) {
	entry, gone := r.Catalog.Get(log)
	if gone {
		return nil, logstate.ErrDeleted
	}
	if entry == nil {
		return nil, errNoLiveReplica
	}
	leader := r.LastLeader(log)
	var rest, retiring []raftnode.NodeID
	for _, replica := range entry.Placement.Replicas {
		switch node := replica.Node(); {
		case !r.Host.Live(node):
		case slices.Contains(entry.Placement.Retiring, replica):
			retiring = append(retiring, node)
		case node == r.Host.Node:
			nodes = append([]raftnode.NodeID{node}, nodes...)
		case node == leader:
			nodes = append(nodes, node)
		default:
			rest = append(rest, node)
		}
	}
	if len(nodes)+len(rest)+len(retiring) == 0 {
		return nil, errNoLiveReplica
	}
	return slices.Concat(nodes, rest, retiring), nil
}
