package raftnode

import (
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/tlog"
)

// NodeID names a node together with its disk: one that is wiped gets a new id.
type NodeID uint32

// ReplicaID is a Raft id. A replica that is built again, even on the same node,
// gets a new one, as it has forgotten the promises of the old.
type ReplicaID uint64

// NewReplicaID names a group's replica on a node. The serial is unique within the group and node.
func NewReplicaID(node NodeID, serial uint32) ReplicaID {
	return ReplicaID(node)<<32 | ReplicaID(serial)
}

// Node is where the replica lives.
func (r ReplicaID) Node() NodeID { return NodeID(r >> 32) }

// Serial tells the replica from others that the group has had on the same node.
func (r ReplicaID) Serial() uint32 { return uint32(r) }

// Members are the replicas of a group.
type Members struct {
	Voters   []ReplicaID
	Learners []ReplicaID `cbor:",omitempty"`
}

// Machine is a group's replicated state. Its methods are called one at a time,
// under the group's lock, and must not call the group.
type Machine interface {
	Restore(state []byte) error
	Snapshot() []byte
	// Apply runs a committed payload. It may read no clock, random source or network.
	Apply(payload []byte) (result any, err error)
	// Lead announces that this replica leads, and has applied its whole log.
	Lead()
	// Decide judges a proposal against the state after every entry decided so
	// far, committed or not. It returns the payload to append, or else the answer.
	Decide(proposal []byte, voters []ReplicaID) (payload []byte, answer any)
	// SegmentBytes is the size at which the next segment should begin.
	SegmentBytes() int64
}

// Genesis is how a group begins. Every founding replica must be given the same.
type Genesis struct {
	Voters []ReplicaID
	Start  tlog.Position
	State  []byte
}

// Owner tells a Host which groups exist and serves the calls of other nodes.
type Owner interface {
	// Placement returns this node's replica of a group that is not on its disk
	// yet, or 0. With no genesis, the replica waits for a leader to fill it.
	Placement(group tlog.ID) (ReplicaID, *Genesis)
	NewMachine(group tlog.ID) Machine
	// Serve runs on the link's reader, so it must not block. It owns the call's body.
	Serve(call Incoming)
	// PeerChanged reports that a link came up or went down.
	PeerChanged(node NodeID)
}

// SystemGroup is the group that every node holds and waits for. Its followers
// hear of commits at once, even with a full disk, and its leader stays put.
const SystemGroup tlog.ID = 0

var (
	// ErrNoReplica reports a group that this node does not hold, or cannot run just now.
	ErrNoReplica = errors.New("this node has no working replica")
	// ErrUnreachable reports a call that was not sent, because there is no link or no room on it.
	ErrUnreachable = errors.New("the node is unreachable")
	// ErrUncertain reports a proposal or call that may or may not have taken effect.
	ErrUncertain = errors.New("no answer came")
)

// NotLeaderError reports a request that had no effect and should go to Leader, which is 0 if unknown.
type NotLeaderError struct{ Leader NodeID }

func (e NotLeaderError) Error() string {
	if e.Leader == 0 {
		return "no leader could be elected"
	}
	return fmt.Sprintf("node %d is the leader", e.Leader)
}
