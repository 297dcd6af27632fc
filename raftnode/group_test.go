package raftnode

import (
	"errors"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

const testGroup tlog.ID = 7

func replicaOn(node NodeID) ReplicaID { return NewReplicaID(node, 1) }

// everyGroup is an owner that places every group on its node, and is also their machine, which has no state.
type everyGroup struct {
	node    NodeID
	genesis *Genesis
}

func (o everyGroup) Placement(tlog.ID) (ReplicaID, *Genesis) { return replicaOn(o.node), o.genesis }
func (o everyGroup) NewMachine(tlog.ID) Machine              { return o }
func (everyGroup) Serve(call Incoming)                       { call.Reply(nil) }
func (everyGroup) PeerChanged(NodeID)                        {}
func (everyGroup) Restore([]byte) error                      { return nil }
func (everyGroup) Snapshot() []byte                          { return nil }
func (everyGroup) Apply([]byte) (any, error)                 { return nil, nil }
func (everyGroup) Lead()                                     {}
func (everyGroup) SegmentBytes() int64                       { return 1 << 30 }

func (everyGroup) Decide(proposal []byte, _ []ReplicaID) ([]byte, any) {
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
	host := NewHost(Config{Node: node, Store: store, Owner: everyGroup{node: node, genesis: genesis}, Logger: slog.New(slog.DiscardHandler), Clock: time.Now})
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
