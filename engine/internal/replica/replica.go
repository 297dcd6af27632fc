// Package replica gives access to this node's replicas: the Raft group of a log together
// with the state that it has applied. It has no state and no lock of its own.
package replica

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

var errBlank = errors.New("the replica has not been filled yet")

// Groups loads this node's Raft groups.
type Groups interface {
	Group(id tlog.ID) (*raftnode.Group, error)
}

// Set is all the replicas on this node.
type Set struct {
	self   raftnode.NodeID
	groups Groups
}

// NewSet returns the replicas of a node.
func NewSet(self raftnode.NodeID, groups Groups) *Set { return &Set{self, groups} }

// Get returns the replica of a log and its state, which may be behind.
// A group that has stopped is returned too, with its last state and the error.
func (s *Set) Get(log tlog.ID) (*raftnode.Group, *logstate.State, error) {
	g, err := s.groups.Group(log)
	if g == nil {
		return nil, nil, err
	}
	var state *logstate.State
	if machine, ok := g.Machine().(*logstate.Machine); ok {
		state = machine.State()
	}
	if err == nil && state == nil {
		err = errBlank
	}
	return g, state, err
}

// Leads reports whether this node leads a group. If no leader is known it starts an election,
// because the other replicas may still trust a leader that has restarted or stepped down.
func (s *Set) Leads(g *raftnode.Group) bool {
	if g.Leader() == 0 {
		g.Wake()
	}
	return g.Leader() == s.self
}

// Barrier makes one attempt to wait until the replica has applied all that was committed before the call.
func (s *Set) Barrier(ctx context.Context, group tlog.ID) error {
	g, err := s.groups.Group(group)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	g.Barrier(func(err error) { done <- err })
	if len(done) > 0 { // A lone node answers at once, and then ctx need not make its channel.
		return <-done
	}
	select {
	case err = <-done:
		return err
	case <-ctx.Done():
		return raftnode.ErrUncertain
	}
}

// Current returns a log's state with every acknowledged change, or a raftnode.NotLeaderError if another node leads it.
func (s *Set) Current(ctx context.Context, log tlog.ID) (*logstate.State, error) {
	return s.CurrentWith(ctx, log, raftnode.LeaderProof{})
}

// CurrentWith is Current for a node that asks with a proof of leadership, which can save the barrier.
func (s *Set) CurrentWith(ctx context.Context, log tlog.ID, proof raftnode.LeaderProof) (*logstate.State, error) {
	g, err := s.groups.Group(log)
	if err != nil {
		return nil, err
	}
	if leader := g.Leader(); leader != 0 && leader != s.self {
		return nil, raftnode.NotLeaderError{Leader: leader}
	}
	if !g.Current(proof) {
		if err := s.Barrier(ctx, log); err != nil {
			return nil, err
		}
	}
	_, state, err := s.Get(log)
	return state, err
}
