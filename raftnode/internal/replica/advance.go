package replica

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/election"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/raftnode/internal/raftlog"
	"github.com/tlogfs/tlogfs/raftnode/internal/writes"
)

// Work is what a replica needs its owner to do.
type Work struct {
	// Write, if not nil, is to be made durable and passed to WriteDone.
	Write writes.Batch
	// Reads are each to be run and passed to ReadDone.
	Reads []*raftlog.Read
	// CompareTails asks for the tails of the other voters to be passed to TailsFetched.
	CompareTails bool
	// StartTicking asks for calls of Tick until one returns false.
	StartTicking bool
	// StartHoldTimer asks for a call of HoldTimerExpired within deferral.HoldTime.
	StartHoldTimer bool
	// Changed says that the state or the leader has changed.
	Changed bool
}

// Advance does all that follows from the last event without waiting, and returns the rest.
func (r *Replica) Advance() Work {
	for {
		r.handleReadies()
		r.outbox.commitOnly = false
		if !r.elector.CampaignIfDue() && !r.decideProposals() && !r.barriers.Request() {
			break
		}
	}
	work := Work{
		Write:          r.writes.Take(),
		Reads:          r.storage.TakeReads(),
		CompareTails:   r.guard.TakeComparison(),
		StartTicking:   !r.ticking && r.needsTicks(),
		StartHoldTimer: r.outbox.deferred.TakeTimer(),
		Changed:        r.changed,
	}
	r.ticking = r.ticking || work.StartTicking
	r.changed = false
	return work
}

func (r *Replica) handleReadies() {
	r.applyWaits = false
	for !r.applyWaits && r.node.HasReady() {
		rd := r.node.Ready()
		// Raft has a Ready with nothing in it only when the storage has given it no entries to apply.
		r.applyWaits = len(rd.Messages) == 0 && len(rd.ReadStates) == 0 && rd.SoftState == nil
		r.handleReady(&rd)
	}
}

// handleReady sorts the messages of a Ready. Raft's storage is asynchronous, so its writes and applies come as messages too.
func (r *Replica) handleReady(rd *raft.Ready) {
	if r.node.Observe(rd) {
		r.leaderChanged()
	}
	if rd.Snapshot != nil {
		r.storage.Invalidate()
	}
	for _, state := range rd.ReadStates {
		r.barriers.Answered(state)
	}
	for _, m := range rd.Messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			r.lastUsed = time.Now()
			r.writes.Add(m)
		case raft.LocalApplyThread:
			r.applyCommitted(m.Entries)
			r.outbox.route(m.Responses)
		default:
			r.outbox.send(m)
		}
	}
}

func (r *Replica) leaderChanged() {
	r.writer = election.Writer{}
	r.outbox.deferred.Reset()
	r.storage.Invalidate()
	r.proposals.FailAppended()
	if leader := r.node.LiveLeader(); leader != 0 && leader != r.node.Self.Node() {
		r.proposals.FailUndecided(cluster.NotLeaderError{Leader: leader})
		r.elector.Follow()
	}
	r.barriers.LeaderChanged()
	r.changed = true
}

func (r *Replica) applyCommitted(entries []*raftpb.Entry) {
	for _, committed := range entries {
		e := entry.FromRaft(committed)
		result := r.applier.Apply(e)
		r.proposals.Applied(e.Index, result)
		if e.Config {
			r.reconciler.Applied()
		}
	}
	if r.node.IsLeader() {
		r.elector.Announce() // The followers need the new commit index.
		if !r.node.Leading && r.node.Applied == r.node.Last && entries[len(entries)-1].GetTerm() == r.node.Hard.Term {
			r.takeLead()
		}
	}
	r.storage.Evict()
	r.barriers.Release()
	r.changed = true
}

// WriteDone is the event that a batch has become durable.
func (r *Replica) WriteDone(batch writes.Batch) {
	r.outbox.commitOnly = true
	if snapshot := batch.Snapshot(); snapshot != nil {
		first := entry.FromSnapshot(snapshot)
		restored := checkpoint.MustDecode(first)
		restored.Members = cluster.MembersOf(snapshot.GetMetadata().GetConfState()) // See admitSelf.
		r.applier.Restore(restored, first.Index)
		r.storage.Clear()
		r.barriers.Release()
		r.changed = true
	}
	for _, m := range batch {
		r.storage.Written(m.Entries)
	}
	r.writes.Done(batch)
	r.outbox.deferred.FlushIfLarge()
	if r.guard.CatchingUp() {
		r.guard.Resolve(entry.Last(r.log))
	}
}

// ReadDone is the event that a read has ended. If a read for a follower has failed, ReadDone returns the error, and
// Raft asks again after its next heartbeat. If the replica needed the entries itself, it cannot go on, and panics.
func (r *Replica) ReadDone(read *raftlog.Read) error {
	applied := r.node.Applied
	err := r.storage.Offer(read, func() {
		r.handleReadies()
		if r.node.IsLeader() {
			r.node.SendAppends() // This sends what has been read.
			r.node.SendAppends() // This starts the next read, if the follower has room for more.
		}
	})
	if !read.ForFollower() {
		fault.Must(err)
	}
	if r.node.Applied > applied {
		r.stalledTicks = 0
	}
	return err
}

// HoldTimerExpired is the event that Work.StartHoldTimer asked for.
func (r *Replica) HoldTimerExpired() { r.outbox.deferred.TimerExpired() }
