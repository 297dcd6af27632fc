// Package rawnode is etcd/raft's RawNode, with the state that Raft has reported and the
// messages that tlogfs makes up for it. docs/raft.md lists those departures from plain Raft.
package rawnode

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// TickInterval is the time between two ticks of a group that has work to do.
	TickInterval = 50 * time.Millisecond
	// ElectionTicks is Raft's election timeout.
	ElectionTicks = 10
	// ElectionTimeout is ElectionTicks as a duration.
	ElectionTimeout = ElectionTicks * TickInterval
	// HeartbeatTicks is the time between a leader's heartbeats.
	HeartbeatTicks = 2
	// MaxMessageBytes is the size at which Raft ends an append.
	MaxMessageBytes = 1 << 20
	// MaxInflightBytes bounds what a follower has been sent and has not acknowledged.
	MaxInflightBytes = 8 << 20
)

// Node is one replica's Raft instance.
type Node struct {
	*raft.RawNode // nil until Start
	Self          cluster.ReplicaID
	System        bool // the group is cluster.SystemGroup
	Peers         cluster.Peers

	// Observe keeps these up to date.
	Role raft.StateType
	Lead cluster.ReplicaID // the leader according to Raft, whose node may be dead
	Hard tlog.HardState
	Last uint64 // the index of the last entry, durable or not

	// Package apply keeps these up to date.
	Members cluster.Members
	Applied uint64
	// Leading says that this replica leads and has applied all that earlier leaders committed.
	// Observe clears it.
	Leading bool
}

// Start creates the Raft instance from the node's fields.
func (n *Node) Start(storage raft.Storage) {
	var err error
	n.RawNode, err = raft.NewRawNode(&raft.Config{
		ID: uint64(n.Self), ElectionTick: ElectionTicks, HeartbeatTick: HeartbeatTicks,
		Storage: storage, Applied: n.Applied, AsyncStorageWrites: true,
		MaxSizePerMsg: MaxMessageBytes, MaxInflightMsgs: 256, MaxInflightBytes: MaxInflightBytes,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
		Logger: logger{},
	})
	fault.Must(err)
}

// Observe records what a Ready says, and reports whether the role, the leader or the term has changed.
func (n *Node) Observe(rd *raft.Ready) (leaderChanged bool) {
	term := n.Hard.Term
	if rd.HardState != nil {
		n.Hard = tlog.HardState{Term: rd.GetTerm(), Vote: rd.GetVote(), Commit: rd.GetCommit()}
	}
	if rd.Snapshot != nil {
		n.Last = rd.Snapshot.GetMetadata().GetIndex()
	}
	if len(rd.Entries) > 0 {
		n.Last = rd.Entries[len(rd.Entries)-1].GetIndex()
	}
	if rd.SoftState != nil {
		n.Role = rd.RaftState
		n.Lead = cluster.ReplicaID(rd.Lead)
	}
	if rd.SoftState == nil && term == n.Hard.Term {
		return false
	}
	n.Leading = false
	return true
}

// IsLeader reports whether Raft has made this replica the leader. Leading comes later.
func (n *Node) IsLeader() bool { return n.Role == raft.StateLeader }

// IsVoter reports whether this replica has a vote, as far as it knows.
func (n *Node) IsVoter() bool { return slices.Contains(n.Members.Voters, n.Self) }

// SingleVoter reports whether the group has exactly one voter.
func (n *Node) SingleVoter() bool { return len(n.Members.Voters) == 1 }

// LiveLeader returns the leader's node if that is alive, and otherwise 0.
func (n *Node) LiveLeader() cluster.NodeID { return NodeIfLive(n.Peers, n.Lead) }

// NodeIfLive returns a replica's node if that is alive, and otherwise 0.
func NodeIfLive(peers cluster.Peers, r cluster.ReplicaID) cluster.NodeID {
	if peers.Peer(r.Node()).Live {
		return r.Node()
	}
	return 0
}

// EachProgress visits what a leader knows of each member, itself included.
func (n *Node) EachProgress(visit func(cluster.ReplicaID, tracker.Progress)) {
	n.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) { visit(cluster.ReplicaID(id), p) })
}

// HealthyFollower reports whether a member is another voter that takes appends, has room and is not stopping.
func (n *Node) HealthyFollower(r cluster.ReplicaID, p tracker.Progress) bool {
	peer := n.Peers.Peer(r.Node())
	return r != n.Self && !p.IsLearner && p.State == tracker.StateReplicate && peer.Live && !peer.Leaving && !peer.Full
}

// SingleChange returns a change of one member.
func SingleChange(kind raftpb.ConfChangeType, r cluster.ReplicaID) *raftpb.ConfChangeV2 {
	return &raftpb.ConfChangeV2{Changes: []*raftpb.ConfChangeSingle{{Type: kind.Enum(), NodeId: new(uint64(r))}}}
}
