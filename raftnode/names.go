package raftnode

import (
	"github.com/tlogfs/tlogfs/raftnode/internal/barrier"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/replica"
)

type (
	// NodeID names a node together with its disk: a node that is wiped gets a new id.
	NodeID = cluster.NodeID
	// ReplicaID is a Raft id, made of a Node and a Serial. A replica that is built again gets a new one.
	ReplicaID = cluster.ReplicaID
	// Members are a group's Voters and Learners.
	Members = cluster.Members
	// PeerState is what this node knows of another.
	PeerState = cluster.PeerState
	// NotLeaderError reports a request that had no effect and should go to Leader, which is 0 if unknown.
	NotLeaderError = cluster.NotLeaderError
	// Genesis is how a group begins. Every founding replica must be given the same.
	Genesis = replica.Genesis
	// Status is a group as one replica sees it.
	Status = replica.Status
	// LeaderProof is a replica's statement of its term, which saves the leader a round of heartbeats. See Group.Current.
	LeaderProof = barrier.LeaderProof
)

// NewReplicaID names a group's replica on a node. The serial is unique within the group and node.
func NewReplicaID(node NodeID, serial uint32) ReplicaID { return cluster.NewReplicaID(node, serial) }

// SystemGroup is the group that every node holds and waits for. Its followers
// hear of commits at once, even with a full disk, and its leader does not move when its disk fills.
const SystemGroup = cluster.SystemGroup

var (
	// ErrNoReplica reports a group that this node does not hold, or cannot run just now.
	ErrNoReplica = cluster.ErrNoReplica
	// ErrUnreachable reports a call that was not sent, because there is no link or no room on it.
	ErrUnreachable = cluster.ErrUnreachable
	// ErrUncertain reports a proposal or call that may or may not have taken effect.
	ErrUncertain = cluster.ErrUncertain
)
