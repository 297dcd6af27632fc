// Package apply runs committed entries on a group's state machine, and saves and restores its state.
package apply

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Machine is the part of raftnode.Machine that holds state.
type Machine interface {
	Restore(state []byte) error
	Snapshot() []byte
	Apply(payload []byte) (result any, err error)
}

// A state up to this size is saved with every flush.
const smallStateBytes = 64 << 10

// Applier keeps a machine, and its node's Members and Applied, in step with the log.
type Applier struct {
	node    *rawnode.Node
	machine Machine

	appliedBytes int // since the state was last saved
	savedBytes   int // the size of the state that was last saved
}

// New returns an applier for a machine that has no state yet.
func New(node *rawnode.Node, machine Machine) *Applier { return &Applier{node: node, machine: machine} }

// Restore replaces the state with the one at index.
func (a *Applier) Restore(c checkpoint.Checkpoint, index uint64) {
	fault.Must(a.machine.Restore(c.State))
	a.node.Members = c.Members
	a.node.Applied = index
}

// Apply runs the next committed entry, and returns the machine's result.
func (a *Applier) Apply(e tlog.Entry) (result any) {
	_, isCheckpoint := e.Checkpoint()
	switch {
	case e.Config:
		var change raftpb.ConfChangeV2
		fault.Must(proto.Unmarshal(e.Data, &change))
		a.changeMembers(&change)
	case isCheckpoint:
		// Most checkpoints only sum up what came before.
		if c := checkpoint.MustDecode(e); c.Refounded {
			a.refound(c)
		}
	case len(e.Data) > 0:
		var err error
		result, err = a.machine.Apply(e.Data)
		fault.Must(err)
	}
	a.node.Applied = e.Index
	a.appliedBytes += 1 + len(e.Data)
	return result
}

func (a *Applier) changeMembers(change *raftpb.ConfChangeV2) {
	a.node.Members = cluster.MembersOf(a.node.ApplyConfChange(change))
}

// refound gives a replica that is being filled across a refounding the new state and members.
func (a *Applier) refound(c checkpoint.Checkpoint) {
	fault.Must(a.machine.Restore(c.State))
	survivor := c.Members.Voters[0]
	a.changeMembers(rawnode.SingleChange(raftpb.ConfChangeAddNode, survivor))
	for _, id := range slices.Concat(a.node.Members.Voters, a.node.Members.Learners) {
		if id != survivor && id != a.node.Self {
			a.changeMembers(rawnode.SingleChange(raftpb.ConfChangeRemoveNode, id))
		}
	}
}

// Checkpoint returns the state as applied.
func (a *Applier) Checkpoint() checkpoint.Checkpoint {
	return checkpoint.Checkpoint{Members: a.node.Members, State: a.machine.Snapshot()}
}

// StateToSave returns the state for the store's flush, or nil if applying
// the entries since the last save would be cheaper than saving it again.
func (a *Applier) StateToSave() *tlog.Snapshot {
	if a.appliedBytes == 0 || a.savedBytes > smallStateBytes && a.appliedBytes < a.savedBytes/4 {
		return nil
	}
	state := a.Checkpoint().Encode()
	a.appliedBytes = 0
	a.savedBytes = len(state)
	return &tlog.Snapshot{Index: a.node.Applied, State: state}
}
