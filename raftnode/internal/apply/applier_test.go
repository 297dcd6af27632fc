package apply

import (
	"reflect"
	"testing"

	"go.etcd.io/raft/v3"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// counter is a machine that counts its entries, and keeps the state that it was given.
type counter struct {
	state   []byte
	entries int
}

func (c *counter) Snapshot() []byte { return c.state }

func (c *counter) Restore(state []byte) error {
	c.state = state
	return nil
}

func (c *counter) Apply([]byte) (any, error) {
	c.entries++
	return c.entries, nil
}

func start(first checkpoint.Checkpoint) (*Applier, *rawnode.Node) {
	node := &rawnode.Node{Self: 2}
	node.Start(raft.NewMemoryStorage())
	node.Found(checkpoint.Snapshot(first.First(tlog.Position{})))
	a := New(node, &counter{})
	a.Restore(first, 1)
	return a, node
}

func TestOnlyARefoundingCheckpointReplacesTheStateAndTheMembers(t *testing.T) {
	voters := func(ids ...cluster.ReplicaID) cluster.Members {
		return cluster.Members{Voters: ids, Learners: []cluster.ReplicaID{}}
	}
	first := checkpoint.Checkpoint{Members: voters(2, 3, 4), State: []byte("old")}
	for refounded, want := range map[bool]checkpoint.Checkpoint{false: first, true: {Members: voters(2, 5), State: []byte("new")}} {
		a, node := start(first)
		e := checkpoint.Checkpoint{Members: voters(5), State: []byte("new"), Refounded: refounded}.First(tlog.Position{})
		e.Index = 2
		a.Apply(e)
		if got := a.Checkpoint(); !reflect.DeepEqual(got, want) {
			t.Errorf("refounded %v: got %+v", refounded, got)
		}
		a.Apply(tlog.Entry{Index: 3})
		if result := a.Apply(tlog.Entry{Index: 4, Data: tlog.NewPayload([]byte("x"), 0)}); result != 1 || node.Applied != 4 {
			t.Errorf("the machine has seen %v entries, and %d are applied", result, node.Applied)
		}
	}
}

func TestALargeStateIsSavedOnlyWhenThatIsCheaperThanApplyingAgain(t *testing.T) {
	for _, c := range []struct {
		stateBytes, entryBytes int
		saved                  bool
	}{{100, 1, true}, {1 << 20, 1, false}, {1 << 20, 1 << 19, true}} {
		a, _ := start(checkpoint.Checkpoint{Members: cluster.Members{Voters: []cluster.ReplicaID{2}}, State: make([]byte, c.stateBytes)})
		a.Apply(tlog.Entry{Index: 2})
		if a.StateToSave() == nil || a.StateToSave() != nil {
			t.Errorf("%+v: the first change must be saved, and only once", c)
		}
		a.Apply(tlog.Entry{Index: 3, Data: tlog.NewPayload(make([]byte, c.entryBytes), 0)})
		if got := a.StateToSave(); (got != nil) != c.saved || c.saved && got.Index != 3 {
			t.Errorf("%+v: the state was saved: %v", c, got != nil)
		}
	}
}
