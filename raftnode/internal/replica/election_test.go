package replica

import (
	"testing"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

func TestASplitVoteIsOverBeforeRaftsTimerFires(t *testing.T) {
	scenario(t, three, func(w *world) {
		w.down[1] = true
		second, third := w.members[2], w.members[3]
		a, b := second.propose("a"), third.propose("b")
		w.converge()
		if second.node.Role != raft.StateCandidate || third.node.Role != raft.StateCandidate {
			w.t.Fatalf("the vote is not split: %v and %v", second.node.Role, third.node.Role)
		}
		w.tick(2)
		if !a.succeeded() || !b.answered {
			w.t.Fatalf("the proposals came to %+v and %+v", *a, *b)
		}
	})
}

func TestNewsOfACommitDoesNotEndACandidacy(t *testing.T) {
	scenario(t, three, func(w *world) {
		w.commit(1, "a")
		w.down[1] = true
		candidate := w.members[2]
		proposed := candidate.propose("b")
		for candidate.node.Role != raft.StateCandidate && w.next() {
		}
		last, term := candidate.node.Last, candidate.log.Term(candidate.node.Last)
		if candidate.node.Hard.Commit >= last {
			w.t.Fatal("the candidate knows of every commit")
		}
		candidate.finishWrite()
		candidate.step(func() {
			candidate.Receive(&raftpb.Message{
				Type: raftpb.MsgPreVote.Enum(), From: new(uint64(on(3))), To: new(uint64(on(2))), Term: new(candidate.node.Hard.Term),
				Index: &last, LogTerm: &term, Commit: &last, RejectHint: &term,
			})
		})
		w.converge()
		if !proposed.succeeded() {
			w.t.Fatalf("the proposal came to %+v", *proposed)
		}
	})
}
