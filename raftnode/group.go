package raftnode

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/barrier"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/raftnode/internal/replica"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// Group is this node's replica of one Raft group. It puts a lock around
// a replica.Replica, and does the disk work and the timing that that asks for.
type Group struct {
	host      *Host
	log       *tlog.Log
	faultedAt time.Time     // when an earlier load of this group failed
	loaded    chan struct{} // closed when machine and replica have been set
	machine   Machine
	failure   atomic.Pointer[error] // set once, when the group stops
	lead      atomic.Uint64         // the replica's Lead, for readers with no lock
	// singleVoter lets Propose decide on an inline write before it takes the lock.
	singleVoter atomic.Bool
	changed     notify.Broadcast

	mu      sync.Mutex
	replica *replica.Replica // nil if the group stopped before it was loaded
	check   *leaderCheck     // of the leader that was last heard from
	watched bool             // Changed has been called since the last notification
	writing bool             // a write to the log is under way
	faulted bool             // the group has failed, and is forgotten once its write has ended
}

// ID is the group's id, which is also its log's.
func (g *Group) ID() tlog.ID { return g.log.ID() }

// Log is the group's Raft log.
func (g *Group) Log() *tlog.Log { return g.log }

func (g *Group) self() ReplicaID { return ReplicaID(g.log.Replica()) }

// Machine is the group's state as this replica has applied it.
func (g *Group) Machine() Machine {
	<-g.loaded
	return g.machine
}

// Leader is the live node that this replica takes for the leader, or 0.
func (g *Group) Leader() NodeID { return rawnode.NodeIfLive(g.host, ReplicaID(g.lead.Load())) }

// Err is nil while the group runs. After that, Host.Group may load it again.
func (g *Group) Err() error {
	if err := g.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Changed returns a channel that is closed when the state or the leader next changes, or the group stops.
func (g *Group) Changed() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watched = true
	changed := g.changed.Next()
	if g.Err() != nil {
		g.notifyWatchers()
	}
	return changed
}

func (g *Group) notifyWatchers() {
	if g.watched {
		g.watched = false
		g.changed.Notify()
	}
}

// Status describes the group.
func (g *Group) Status() (status Status) {
	g.run(func() { status = g.replica.Status() })
	return status
}

// Members returns the group's replicas as this one knows them.
func (g *Group) Members() (members Members) {
	g.run(func() { members = g.replica.Members() })
	return members
}

// Wake makes sure that the group has a leader, and that the leader looks after its followers.
// A replica with no vote asks the voters to hold the election.
func (g *Group) Wake() { g.run(func() { g.replica.Wake() }) }

// DistrustLeader starts Raft's election timer for a leader that does not answer, though its node is alive.
func (g *Group) DistrustLeader() { g.run(func() { g.replica.DistrustLeader() }) }

// Barrier calls done once this replica has applied all that was committed
// before the call, or with the reason why it cannot. It elects a leader if there is none.
func (g *Group) Barrier(done func(error)) {
	ran := g.run(func() { g.replica.Barrier(func(_ any, err error) { done(err) }) })
	if !ran {
		done(g.Err())
	}
}

// LeaderProof returns this node's proof for a group, or the zero LeaderProof. It does not load the group.
func (h *Host) LeaderProof(group tlog.ID) LeaderProof {
	if log := h.Store.Log(group); log != nil {
		return barrier.ProofFrom(log)
	}
	return LeaderProof{}
}

// Current reports whether another replica's proof, made after a read began, shows
// that this replica has applied all that was committed by then. If so, the read needs no Barrier.
func (g *Group) Current(proof LeaderProof) (current bool) {
	if proof.Replica == 0 || proof.Replica == g.self() {
		return false
	}
	g.run(func() { current = g.replica.Current(proof) })
	return current
}

// DropBefore deletes the segments before the checkpoint at index, once that has been applied. It waits for the disk.
func (g *Group) DropBefore(index uint64) error {
	g.run(func() { index = min(index, g.replica.Applied()) })
	if err := g.Err(); err != nil {
		return err
	}
	return g.log.DropBefore(index)
}

// Reconcile takes one step towards the wanted members, if this replica leads, and reports whether they have
// been reached. A voter joins as a learner, and none leaves until all that are wanted vote. It may wait for the disk.
func (g *Group) Reconcile(want Members) (reached bool) {
	var flush bool
	g.run(func() { reached, flush = g.replica.Reconcile(want) })
	// The caller may now delete the replicas that have left. After a restart that forgot they had, this one would wait for their votes.
	return reached && (!flush || g.log.Flush() == nil)
}

// ConfirmMembers reports whether the voters could elect a leader without those that have left, also if this leader were lost.
// Until then they may still wait for those votes. Each call takes a step towards that, once Reconcile has reached the members.
func (g *Group) ConfirmMembers() (confirmed bool) {
	g.run(func() { confirmed = g.replica.ConfirmMembers() })
	return confirmed
}
