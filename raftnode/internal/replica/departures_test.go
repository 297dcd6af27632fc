package replica

import (
	"testing"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Each scenario here fails without the departure from plain etcd/raft that docs/raft.md lists beside its name.

var three = []cluster.NodeID{1, 2, 3}

func TestAGroupBeginsWithACheckpointAndNoLeader(t *testing.T) {
	scenario(t, three, func(w *world) {
		m := w.members[1]
		if _, _, err := checkpoint.Latest(m.log, 1); err != nil || m.node.Lead != 0 {
			w.t.Fatalf("the leader is %d, and reading the checkpoint gives %v", m.node.Lead, err)
		}
		w.commit(1, "a")
	})
}

func TestALearnerHearsOfItsPromotionFromACandidate(t *testing.T) {
	scenario(t, []cluster.NodeID{1, 2}, func(w *world) {
		leader, voter, learner := w.commit(1, "a"), w.members[2], w.add(3, nil)
		leader.reconcile(cluster.Members{Voters: ids(1, 2), Learners: ids(3)})
		w.idle()
		leader.step(func() { leader.Reconcile(cluster.Members{Voters: ids(1, 2, 3)}) })
		promotion := leader.node.Last
		w.converge()
		// The leader's last acts are to tell the voter of the commit, and to send the learner one more entry.
		tell := func(m *member, message *raftpb.Message) {
			message.From, message.To, message.Term = new(uint64(on(1))), new(uint64(m.node.Self)), new(leader.node.Hard.Term)
			m.step(func() { m.Receive(message) })
		}
		w.down[1] = true
		term := leader.node.Hard.Term
		tell(voter, &raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), Commit: &promotion})
		tell(learner, &raftpb.Message{
			Type: raftpb.MsgApp.Enum(), Index: &promotion, LogTerm: &term,
			Entries: []*raftpb.Entry{entry.ToRaft(&tlog.Entry{Index: promotion + 1, Term: term})},
		})
		w.converge()
		if learner.node.IsVoter() || len(voter.Members().Voters) != 3 {
			w.t.Fatalf("the learner knows of %v, and the voter of %v", learner.Members(), voter.Members())
		}

		voter.step(voter.Wake)
		w.tick(5)
		w.commit(3, "b").expect("a", "b")
	})
}

func TestAFollowerThatLostEntriesForcesANewTerm(t *testing.T) {
	scenario(t, three, func(w *world) {
		leader := w.commit(1, "a")
		w.idle()
		term := leader.node.Hard.Term
		forgetful := w.add(3, &Genesis{Voters: ids(three...)})
		leader.step(leader.Wake)
		w.tick(2 * rawnode.HeartbeatTicks)
		if forgetful.node.Hard.Term <= term {
			w.t.Fatalf("the follower is still in term %d", forgetful.node.Hard.Term)
		}
		w.commit(1, "b")
		w.idle()
		forgetful.expect("a", "b")
	})
}

func TestALearnerCallsForAnElection(t *testing.T) {
	for name, ask := range map[string]func(*member){
		"Wake":    func(m *member) { m.step(m.Wake) },
		"Barrier": func(m *member) { m.barrier() },
		"Propose": func(m *member) { m.propose("refused") },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, three, func(w *world) {
				learner := w.add(4, nil)
				w.commit(1, "a").reconcile(cluster.Members{Voters: ids(three...), Learners: ids(4)})
				w.idle()
				w.down[1] = true
				ask(learner)
				w.tick(5)
				if learner.node.LiveLeader() == 0 {
					w.t.Error("no leader was elected")
				}
			})
		})
	}
}

func TestAnIdleLeaderAnswersACandidateAtOnce(t *testing.T) {
	scenario(t, three, func(w *world) {
		w.commit(1, "a")
		w.idle()
		restarted := w.load(w.members[3].log, nil)
		read := restarted.barrier()
		w.converge()
		if !read.succeeded() || restarted.node.Lead != on(1) {
			w.t.Errorf("the leader is %x, and the read got %+v", restarted.node.Lead, *read)
		}
	})
}

func TestAFollowerIsSentNothingUntilItsEntriesHaveBeenRead(t *testing.T) {
	scenario(t, three, func(w *world) {
		leader := w.commit(1, "a")
		w.idle()
		w.down[3] = true
		w.commit(1, "b")
		w.idle()
		w.down[3] = false
		leader.holdReads = true
		leader.step(leader.Wake)
		w.tick(rawnode.HeartbeatTicks)
		w.sent = nil
		w.tick(3 * rawnode.HeartbeatTicks)
		if sent := w.count(raftpb.MsgApp, 3) + w.count(raftpb.MsgSnap, 3); sent != 0 || len(leader.reads) != 1 {
			w.t.Fatalf("%d appends or snapshots were sent, and %d reads started", sent, len(leader.reads))
		}
		leader.holdReads = false
		w.tick(rawnode.HeartbeatTicks)
		w.members[3].expect("a", "b")
	})
}

func TestANewReplicaIsFilledWithNoTick(t *testing.T) {
	scenario(t, []cluster.NodeID{1}, func(w *world) {
		leader := w.commit(1, "a")
		w.commit(1, "b")
		w.idle()
		learner := w.add(2, nil)
		leader.reconcile(cluster.Members{Voters: ids(1), Learners: ids(2)})
		w.commit(1, "c") // Raft makes its first probe with the next append.
		if !learner.Members().Has(on(2)) || learner.node.Last != leader.node.Last {
			w.t.Errorf("the learner ends at %d of %d, with members %v", learner.node.Last, leader.node.Last, learner.Members())
		}
	})
}

func TestCommittedEntriesWaitForTheirReadAndSoDoesACampaign(t *testing.T) {
	scenario(t, three, func(w *world) {
		leader := w.commit(1, "a")
		follower := w.load(w.members[2].log, nil) // It has the record on its disk, and has not heard that it is committed.
		follower.holdReads = true
		leader.step(leader.Wake)
		w.tick(rawnode.HeartbeatTicks)
		follower.expect()
		w.down[1] = true
		write := follower.propose("b")
		w.tick(2 * rawnode.ElectionTicks)
		if write.answered || follower.node.Role != raft.StateFollower {
			w.t.Fatalf("the replica is a %v, and the write got %+v", follower.node.Role, *write)
		}
		follower.holdReads = false
		w.converge()
		follower.expect("a", "b")
	})
}

func TestAReadRequestCarriesAProofThatSavesTheHeartbeats(t *testing.T) {
	scenario(t, three, func(w *world) {
		w.commit(1, "a")
		w.idle()
		w.sent = nil
		read := w.members[2].barrier()
		w.converge()
		if !read.succeeded() || len(w.sent) != 2 {
			w.t.Errorf("the read got %+v, after the messages %v", *read, w.sent)
		}
	})
}

func TestAPayloadReachesTheLogWithoutBeingCopied(t *testing.T) {
	scenario(t, three, func(w *world) {
		leader := w.commit(1, "a")
		payload := tlog.NewPayload([]byte("b"), 0)
		leader.machine = fixedDecision{leader, payload}
		write := leader.propose("anything")
		w.converge()
		if applied, _ := write.result.([]byte); len(applied) == 0 || &applied[0] != &payload[0] {
			w.t.Errorf("the machine did not apply the memory that it had decided on: %+v", *write)
		}
		w.idle()
		w.members[2].expect("a", "b")
	})
}

type fixedDecision struct {
	Machine
	payload []byte
}

func (d fixedDecision) Decide([]byte, []cluster.ReplicaID) ([]byte, any) { return d.payload, nil }

func TestACommitIsNotAnnouncedByAMessageOfItsOwn(t *testing.T) {
	scenario(t, three, func(w *world) {
		w.commit(1, "a")
		w.sent = nil
		w.commit(1, "b")
		if sent := w.count(raftpb.MsgApp, 2); sent != 1 {
			w.t.Errorf("one record took %d appends", sent)
		}
	})
}

func TestTheAppendsOfADeferredFollowerShareAMessage(t *testing.T) {
	scenario(t, three, func(w *world) {
		leader := w.commit(1, "a")
		w.idle()
		w.sent = nil
		for _, record := range []string{"b", "c"} {
			leader.propose(record)
			leader.finishWrite()
		}
		w.converge()
		if prompt, deferred := w.count(raftpb.MsgApp, 2), w.count(raftpb.MsgApp, 3); prompt != 2 || deferred != 1 {
			w.t.Errorf("two records took %d appends to one follower and %d to the other", prompt, deferred)
		}
		w.idle()
		w.members[3].expect("a", "b", "c")
	})
}

func TestVotersDoWithoutTheLeaderAndOneThatHasLeftOnceThatIsConfirmed(t *testing.T) {
	scenario(t, []cluster.NodeID{1, 2, 3, 4}, func(w *world) {
		leader := w.commit(1, "a")
		w.idle()
		leader.reconcile(cluster.Members{Voters: ids(1, 2, 3)})
		for confirmed := false; !confirmed; w.converge() {
			leader.step(func() { confirmed = leader.ConfirmMembers() })
		}
		w.down[1], w.down[4] = true, true
		voter := w.members[2]
		voter.step(voter.Wake)
		w.tick(5 * rawnode.ElectionTicks)
		for _, m := range w.live() {
			if m.node.Leading {
				return
			}
		}
		w.t.Fatalf("there is no leader, and the voters know of %v and %v", voter.Members(), w.members[3].Members())
	})
}
