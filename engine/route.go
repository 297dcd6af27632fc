package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/raftnode"
)

const (
	// A call that has had no reply for this long is sent again.
	attemptTimeout = 3 * time.Second
	// After this long without a leader that answers, the replicas are told to doubt the one they have.
	suspectAfter = time.Second
)

// route repeats try until it reaches the group's leader.
func (e *Engine) route(ctx context.Context, group ID, try func(raftnode.NodeID) error) error {
	var turn int
	var troubleSince time.Time
	return e.retryOn(ctx, group, func() error {
		node, err := e.guessLeader(ctx, group, turn)
		for hops := 0; err == nil; hops++ {
			if err = try(node); !transient(err) {
				if e.host.IfLoaded(group) == nil {
					e.leaders.Add(group, node)
				}
				return err
			}
			if redirect, ok := errors.AsType[raftnode.NotLeaderError](err); ok && hops < 2 && redirect.Leader != node && e.host.Live(redirect.Leader) {
				node, err = redirect.Leader, nil
			}
		}
		if !transient(err) {
			return err
		}
		if turn++; troubleSince.IsZero() {
			troubleSince = time.Now()
		} else if time.Since(troubleSince) > suspectAfter {
			troubleSince = time.Now()
			e.host.Broadcast(methodSuspect, request.Marshal(group))
			e.suspect(group)
		}
		return err
	})
}

func (e *Engine) suspect(group ID) {
	if g, err := e.host.Group(group); err == nil {
		g.DistrustLeader()
	}
}

// guessLeader picks a node to ask. After the first turn it goes round the replicas.
func (e *Engine) guessLeader(ctx context.Context, group ID, turn int) (raftnode.NodeID, error) {
	self := e.identity.Node
	if g := e.host.IfLoaded(group); g != nil && g.Leader() != 0 && (turn == 0 || group == raftnode.SystemGroup) {
		return g.Leader(), nil
	}
	if group == raftnode.SystemGroup {
		return self, nil
	}
	if turn > 0 && turn%4 == 0 && e.HasQuorum() { // the log may have moved, or gone
		_ = e.barrier(ctx, raftnode.SystemGroup)
	}
	// While its replicas are changing, those that were removed may not have had a vote.
	if entry, _ := e.catalog.Get(group); entry != nil && entry.Placement.Settled == entry.Placement.Version && e.lostForGood(entry) {
		return 0, errLostForGood
	}
	replicas, err := e.liveReplicas(group)
	if err != nil {
		return 0, err
	}
	return replicas[turn%len(replicas)], nil
}

var (
	errNoLiveReplica = errors.New("no node with a replica of the log can be reached")
	errLostForGood   = errcode.Unavailable.New("the log has lost its majority for good; a node that still has a replica can read it with the local option")
)

// liveReplicas returns the reachable nodes that hold a log: this one first, and then the last known leader.
func (e *Engine) liveReplicas(log ID) (nodes []raftnode.NodeID, err error) {
	entry, gone := e.catalog.Get(log)
	if gone {
		return nil, logstate.ErrDeleted
	}
	if entry == nil {
		return nil, errNoLiveReplica
	}
	leader, _ := e.leaders.Get(log)
	if g := e.host.IfLoaded(log); g != nil {
		leader = g.Leader()
	}
	var rest []raftnode.NodeID
	for _, replica := range entry.Placement.Replicas {
		switch node := replica.Node(); {
		case node == e.identity.Node:
			nodes = append([]raftnode.NodeID{node}, nodes...)
		case !e.host.Live(node):
		case node == leader:
			nodes = append(nodes, node)
		default:
			rest = append(rest, node)
		}
	}
	if nodes = append(nodes, rest...); len(nodes) == 0 {
		return nil, errNoLiveReplica
	}
	return nodes, nil
}

// barrier waits, once, for this node's replica to apply all that has been committed.
func (e *Engine) barrier(ctx context.Context, group ID) error {
	g, err := e.host.Group(group)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	g.Barrier(func(err error) { done <- err })
	select {
	case err = <-done:
		return err
	default: // spares the one-node case the context's channel
	}
	select {
	case err = <-done:
		return err
	case <-ctx.Done():
		return raftnode.ErrUncertain
	}
}

// syncCatalog brings this node's catalogue up to date.
func (e *Engine) syncCatalog(ctx context.Context) error {
	ctx, cancel := e.timed(ctx)
	defer cancel()
	return e.Ready(ctx)
}

// HasQuorum reports whether this node has links to a majority of the catalogue's voters.
func (e *Engine) HasQuorum() bool { return e.host.MajorityLive(e.voters(raftnode.SystemGroup)) }

// voters returns the catalogue's voters, or the replicas of a log.
func (e *Engine) voters(group ID) []raftnode.ReplicaID {
	if entry, _ := e.catalog.Get(group); entry != nil {
		return entry.Placement.Replicas
	}
	if g, err := e.host.Group(group); err == nil {
		return g.Members().Voters
	}
	return nil
}
