// Package cluster has the names that all parts of raftnode share: nodes, replicas, members and errors.
package cluster

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// SystemGroup is the group that every node holds.
const SystemGroup tlog.ID = 0

// NodeID names a node together with its disk: a node that is wiped gets a new id.
type NodeID uint32

// ReplicaID is a Raft id. A replica that is built again, even on the same node,
// gets a new id, because it has forgotten the votes and acknowledgements of the old one.
type ReplicaID uint64

// NewReplicaID names a group's replica on a node. The serial is unique within the group and node.
func NewReplicaID(node NodeID, serial uint32) ReplicaID {
	return ReplicaID(node)<<32 | ReplicaID(serial)
}

// Node is where the replica lives.
func (r ReplicaID) Node() NodeID { return NodeID(r >> 32) }

// Serial tells the replica from others that the group has had on the same node.
func (r ReplicaID) Serial() uint32 { return uint32(r) }

// Members are the replicas of a group. The field names are stored in checkpoints.
type Members struct {
	Voters   []ReplicaID
	Learners []ReplicaID `cbor:",omitempty"`
}

// Has reports whether a replica is a voter or a learner.
func (m Members) Has(replica ReplicaID) bool {
	return slices.Contains(m.Voters, replica) || slices.Contains(m.Learners, replica)
}

// ConfState returns the members in Raft's form.
func ConfState(m Members) *raftpb.ConfState {
	return raftpb.EnsureConfState(&raftpb.ConfState{Voters: convertIDs[uint64](m.Voters), Learners: convertIDs[uint64](m.Learners)})
}

// MembersOf is the inverse of ConfState.
func MembersOf(state *raftpb.ConfState) Members {
	return Members{convertIDs[ReplicaID](state.GetVoters()), convertIDs[ReplicaID](state.GetLearners())}
}

func convertIDs[To, From ~uint64](from []From) []To {
	to := make([]To, len(from))
	for i, id := range from {
		to[i] = To(id)
	}
	return to
}
