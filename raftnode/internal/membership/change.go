// Package membership moves a group from the members it has to the members it should have, one change at a time.
package membership

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
)

// change is one step. With no replica it is no step at all.
type change struct {
	kind    raftpb.ConfChangeType
	replica cluster.ReplicaID
}

// next returns the leader's next step, or no step and whether the wanted members have been reached.
// A voter joins as a learner, and no voter leaves until all that are wanted can vote.
func next(have, want cluster.Members, leader cluster.ReplicaID, peers cluster.Peers, caughtUp func(cluster.ReplicaID) bool) (_ change, reached bool) {
	for _, learner := range have.Learners {
		if !want.Has(learner) {
			return change{raftpb.ConfChangeRemoveNode, learner}, false
		}
	}
	for _, wanted := range slices.Concat(want.Voters, want.Learners) {
		if !have.Has(wanted) {
			return change{raftpb.ConfChangeAddLearnerNode, wanted}, false
		}
	}
	promoting := false
	for _, learner := range have.Learners {
		if !slices.Contains(want.Voters, learner) {
			continue
		}
		if caughtUp(learner) && cluster.MajorityLive(peers, append(slices.Clone(have.Voters), learner)) {
			return change{raftpb.ConfChangeAddNode, learner}, false
		}
		promoting = true
	}
	if promoting {
		return change{}, false
	}
	return nextRemoval(have.Voters, want, leader, peers)
}

// nextRemoval takes the vote from dead replicas first, and from the leader last.
func nextRemoval(voters []cluster.ReplicaID, want cluster.Members, leader cluster.ReplicaID, peers cluster.Peers) (_ change, reached bool) {
	var leaving cluster.ReplicaID
	for _, voter := range voters {
		if !slices.Contains(want.Voters, voter) && (leaving == 0 || leaving == leader || !peers.Peer(voter.Node()).Live) {
			leaving = voter
		}
	}
	rest := slices.DeleteFunc(slices.Clone(voters), func(r cluster.ReplicaID) bool { return r == leaving })
	switch {
	case leaving == 0:
		return change{}, true
	case !cluster.MajorityLive(peers, rest):
		return change{}, false
	case want.Has(leaving):
		return change{raftpb.ConfChangeAddLearnerNode, leaving}, false
	default:
		return change{raftpb.ConfChangeRemoveNode, leaving}, false
	}
}
