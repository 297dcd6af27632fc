package raftnode

import (
	"errors"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

const (
	testGroup     tlog.ID = 7
	unplacedGroup tlog.ID = 99
)

func replicaOn(node NodeID) ReplicaID { return NewReplicaID(node, 1) }

// everyGroup is an owner that places every group but unplacedGroup on its node, and is also their machine, which has no state.
type everyGroup struct {
	node    NodeID
	genesis *Genesis
}

func (o everyGroup) NewMachine(tlog.ID) Machine { return o }
func (everyGroup) Serve(call Incoming)          { call.Reply(nil) }
func (everyGroup) PeerChanged(NodeID)           {}
func (everyGroup) Restore([]byte) error         { return nil }
func (everyGroup) Snapshot() []byte             { return nil }
func (everyGroup) Apply([]byte) (any, error)    { return nil, nil }
func (everyGroup) Lead()                        {}
func (everyGroup) SegmentBytes() int64          { return 1 << 30 }

func (o everyGroup) Placement(id tlog.ID) (ReplicaID, *Genesis) {
	if id == unplacedGroup {
		return 0, nil
	}
	return replicaOn(o.node), o.genesis
}

func (everyGroup) Decide(proposal []byte, _ []ReplicaID) ([]byte, any) {
	if string(proposal) == "panic" {
		panic("a bug in the machine")
	}
	return tlog.NewPayload(proposal, 0), nil
}

func startReplica(t *testing.T, node NodeID, genesis *Genesis) *Group {
	t.Helper()
	return load(t, startHost(t, node, genesis, crashable.New(1<<30).Mount()), testGroup)
}

func startHost(t *testing.T, node NodeID, genesis *Genesis, fs disk.FS) *Host {
	t.Helper()
	store, err := tlog.Open(fs, tlog.Options{JournalBytes: 64 << 10})
	if err != nil {
		t.Fatal(err)
	}
	host := NewHost(Config{Node: node, Store: store, Owner: everyGroup{node: node, genesis: genesis}, Logger: slog.New(slog.DiscardHandler), Clock: time.Now, RebuildBytesPerSecond: 1 << 30})
	t.Cleanup(func() {
		host.Close()
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	return host
}

func load(t *testing.T, host *Host, id tlog.ID) *Group {
	t.Helper()
	g, err := host.Group(id)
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

func TestAProposalToAGroupThatCannotBeLoadedIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan error, 1)
		startReplica(t, 1, nil).host.Propose(unplacedGroup, Proposal{Done: func(_ any, err error) { done <- err }})
		if err := <-done; !errors.Is(err, ErrNoReplica) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCallbacksRunWithNoLockHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		voter, blank := startReplica(t, 1, &Genesis{Voters: []ReplicaID{replicaOn(1)}}), startReplica(t, 2, nil)
		if err := propose(voter, "record"); err != nil {
			t.Fatal(err)
		}
		for _, g := range []*Group{voter, blank} { // One grants each request, and the other refuses it.
			synctest.Wait()
			calls := 0
			check := func(error) {
				calls++
				if !g.mu.TryLock() {
					t.Fatal("a callback runs under the group's lock")
				}
				g.mu.Unlock()
			}
			g.Barrier(check)
			g.Propose(Proposal{Payload: []byte("record"), Inline: AlwaysInline, Done: func(_ any, err error) { check(err) }})
			if calls != 2 {
				t.Errorf("%d callbacks ran", calls)
			}
		}
	})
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
