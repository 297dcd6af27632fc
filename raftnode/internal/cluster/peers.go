package cluster

import (
	"time"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// PeerState is what this node knows of another.
type PeerState struct {
	Live    bool
	Since   time.Time // when Live last changed; zero if the node has not been seen
	Boot    uint64    // counts the node's starts
	Full    bool
	Lacks   disk.Resource // what a full node has run out of
	Leaving bool          // the node has said that it is stopping on purpose
}

// Peers gives the state of any node, including this one. It takes no lock.
type Peers interface {
	Peer(node NodeID) PeerState
}

// MajorityLive reports whether this node can reach most of the voters.
func MajorityLive(peers Peers, voters []ReplicaID) bool {
	return majority(peers, voters, func(p PeerState) bool { return p.Live })
}

// MajorityHasRoom reports whether records can commit among the voters without a full disk's help.
func MajorityHasRoom(peers Peers, voters []ReplicaID) bool {
	return majority(peers, voters, func(p PeerState) bool { return p.Live && !p.Full })
}

func majority(peers Peers, voters []ReplicaID, passes func(PeerState) bool) bool {
	count := 0
	for _, voter := range voters {
		if passes(peers.Peer(voter.Node())) {
			count++
		}
	}
	return count > len(voters)/2
}
