package replica

import (
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/barrier"
	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/election"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
)

// Receive is the event that a message has come from another replica.
func (r *Replica) Receive(m *raftpb.Message) {
	if m.GetTo() == uint64(r.node.Self) && r.screen(m) {
		_ = r.node.Step(m) // This fails only for a sender that is not a member.
	}
}

// screen does what tlogfs adds to Raft's handling of a message, and reports whether Raft should see it.
func (r *Replica) screen(m *raftpb.Message) bool {
	switch m.GetType() {
	case raftpb.MsgPreVote, raftpb.MsgVote:
		r.elector.HearCandidate(m)
		return r.node.IsLeader() || r.guard.MayVoteFor(election.LastEntryOf(m), r.node.Members.Voters)
	case raftpb.MsgTimeoutNow:
		return r.elector.MayLead()
	case raftpb.MsgHeartbeat:
		if m.GetCommit() > r.node.Last && m.GetTerm() >= r.node.Hard.Term {
			// The leader counts on entries that this replica has lost. Raft would panic here, and a leader never
			// sends acknowledged entries again within its term. So there must be a new term.
			if r.guard.KnowsFloor(r.node.Members.Voters) {
				r.node.RaiseTerm(m.GetTerm())
			}
			return false
		}
	case raftpb.MsgReadIndex:
		if !r.node.Leading && r.node.SingleVoter() {
			return false // Raft would answer from a commit index that may be from before a restart.
		}
		if answer := barrier.AnswerByProof(m, r.node); answer != nil {
			r.outbox.send(answer)
			return false
		}
	case raftpb.MsgSnap:
		admitSelf(m, r.node.Self)
	case raftpb.MsgAppResp:
		if !m.GetReject() && m.GetIndex() > r.node.Last && m.GetTerm() == r.node.Hard.Term {
			return false // The follower has committed more than this log holds, and Raft would count that as a match.
		}
		r.outbox.commitOnly = !m.GetReject()
	default:
	}
	return true
}

// admitSelf lists the receiver as a learner in a snapshot that does not name it, which Raft would refuse.
// The snapshot is the log's first checkpoint, so it is usually from before the replica was added.
func admitSelf(m *raftpb.Message, self cluster.ReplicaID) {
	m.Snapshot = checkpoint.Snapshot(entry.FromSnapshot(m.Snapshot))
	if state := m.Snapshot.Metadata.ConfState; !cluster.MembersOf(state).Has(self) {
		state.Learners = append(state.Learners, uint64(self))
	}
}
