package raftnode

import (
	"errors"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

const testGroup tlog.ID = 7

func replicaOn(node NodeID) ReplicaID { return NewReplicaID(node, 1) }

// oneGroup is an owner that places testGroup on its node, and that group's machine, which has no state.
type oneGroup struct {
	quietOwner
	node    NodeID
	genesis *Genesis
}

func (o oneGroup) Placement(tlog.ID) (ReplicaID, *Genesis) { return replicaOn(o.node), o.genesis }
func (o oneGroup) NewMachine(tlog.ID) Machine              { return o }
func (oneGroup) Restore([]byte) error                      { return nil }
func (oneGroup) Snapshot() []byte                          { return nil }
func (oneGroup) Apply([]byte) (any, error)                 { return nil, nil }
func (oneGroup) Lead()                                     {}
func (oneGroup) SegmentBytes() int64                       { return 1 << 30 }

func (oneGroup) Decide(proposal []byte, _ []ReplicaID) ([]byte, any) {
	if string(proposal) == "panic" {
		panic("a bug in the machine")
	}
	return tlog.NewPayload(proposal, 0), nil
}

func startReplica(t *testing.T, node NodeID, genesis *Genesis) *Group {
	t.Helper()
	store, err := tlog.Open(crashable.New(1<<30).Mount(), tlog.Options{JournalBytes: 64 << 10})
	if err != nil {
		t.Fatal(err)
	}
	host := NewHost(Config{Node: node, Store: store, Owner: oneGroup{node: node, genesis: genesis}, Logger: slog.New(slog.DiscardHandler), Clock: time.Now})
	t.Cleanup(func() {
		host.Close()
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	g, err := host.Group(testGroup)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func join(a, b *Host) {
	var here, there [LinkConns]net.Conn
	for i := range here {
		here[i], there[i] = net.Pipe()
	}
	a.Attach(b.Node, 1, here)
	b.Attach(a.Node, 1, there)
}

func propose(g *Group, payload string) error {
	done := make(chan error, 1)
	g.Propose(Proposal{Payload: []byte(payload), Done: func(_ any, err error) { done <- err }})
	select {
	case err := <-done:
		return err
	case <-time.After(time.Minute):
		return errors.New("the proposal was never answered")
	}
}

func TestALearnerThatMissedItsPromotionHearsOfItFromACandidate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		voter, learner := startReplica(t, 2, nil), startReplica(t, 3, nil)
		members := Members{Voters: []ReplicaID{replicaOn(1), voter.self()}, Learners: []ReplicaID{learner.self()}}
		first := tlog.Entry{Index: 1, Term: 1, Data: tlog.CheckpointPayload(tlog.Position{}, 0, encode(checkpoint{Members: members}))}
		promotion, err := proto.Marshal(singleChange(raftpb.ConfChangeAddNode, learner.self()))
		if err != nil {
			t.Fatal(err)
		}
		entries := []*raftpb.Entry{toRaft(&tlog.Entry{Index: 2, Term: 2, Config: true, Data: promotion}), toRaft(&tlog.Entry{Index: 3, Term: 2})}
		// Node 1 led, and these were its last words.
		tell := func(g *Group, commit uint64, entries []*raftpb.Entry) {
			for _, m := range []*raftpb.Message{
				{Type: raftpb.MsgSnap.Enum(), Snapshot: snapshotOf(first)},
				{Type: raftpb.MsgApp.Enum(), Index: &first.Index, LogTerm: &first.Term, Commit: &commit, Entries: entries},
			} {
				m.From, m.To, m.Term = new(uint64(replicaOn(1))), new(uint64(g.self())), new(uint64(2))
				g.receive(m)
				g.host.dispatch()
				synctest.Wait()
			}
		}
		tell(voter, 2, entries[:1])
		tell(learner, 1, entries)
		if learner.Votes() || !voter.tail().before(learner.tail()) {
			t.Fatalf("the learner has members %v and ends at %v", learner.Members(), learner.tail())
		}

		join(voter.host, learner.host)
		voter.Wake()
		time.Sleep(2 * wakeTicks * tickInterval)
		if err := propose(learner, "record"); err != nil {
			t.Errorf("the replica with the longest log does not lead: %v", err)
		}
	})
}

func TestALeaderThatBecameALearnerCanHaveASuccessorElected(t *testing.T) {
	for asker := range 2 { // the former leader, or another learner that still trusts it
		synctest.Test(t, func(t *testing.T) {
			groups := []*Group{startReplica(t, 1, nil), startReplica(t, 2, nil), startReplica(t, 3, nil), startReplica(t, 4, nil)}
			members := Members{Learners: []ReplicaID{replicaOn(1), replicaOn(2)}, Voters: []ReplicaID{replicaOn(3), replicaOn(4)}}
			first := tlog.Entry{Index: 1, Term: 1, Data: tlog.CheckpointPayload(tlog.Position{}, 0, encode(checkpoint{Members: members}))}
			for i, g := range groups {
				from := uint64(replicaOn(1))
				if i == 0 {
					from = nobody
				}
				g.receive(&raftpb.Message{Type: raftpb.MsgSnap.Enum(), From: &from, To: new(uint64(g.self())), Term: new(uint64(2)), Snapshot: snapshotOf(first)})
				synctest.Wait()
				for _, earlier := range groups[:i] {
					join(earlier.host, g.host)
				}
			}
			err := errors.New("not asked")
			for tries := 0; err != nil && tries < 100; tries++ {
				done := make(chan error, 1)
				groups[asker].Barrier(func(err error) { done <- err })
				err = <-done
				time.Sleep(5 * tickInterval)
			}
			if err != nil {
				t.Errorf("node %d cannot read: %v", asker+1, err)
			}
		})
	}
}

func TestAProposalThatStopsItsGroupIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := startReplica(t, 1, &Genesis{Voters: []ReplicaID{replicaOn(1)}})
		if err := propose(g, "record"); err != nil {
			t.Fatal(err)
		}
		if err := propose(g, "panic"); !errors.Is(err, ErrNoReplica) {
			t.Errorf("got %v", err)
		}
	})
}
