package membership

import (
	"strings"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
)

// deadNode is a cluster in which that one node is down.
type deadNode cluster.NodeID

func (d deadNode) Peer(node cluster.NodeID) cluster.PeerState {
	return cluster.PeerState{Live: node != cluster.NodeID(d)}
}

func on(node rune) cluster.ReplicaID { return cluster.NewReplicaID(cluster.NodeID(node), 0) }

// members reads "abc/d" as three voters and a learner.
func members(text string) (m cluster.Members) {
	voters, learners, _ := strings.Cut(text, "/")
	for _, node := range voters {
		m.Voters = append(m.Voters, on(node))
	}
	for _, node := range learners {
		m.Learners = append(m.Learners, on(node))
	}
	return m
}

func TestNextChange(t *testing.T) {
	const learn, promote, remove = raftpb.ConfChangeAddLearnerNode, raftpb.ConfChangeAddNode, raftpb.ConfChangeRemoveNode
	for _, c := range []struct {
		name, have, want string
		dead             deadNode
		behind           bool
		step             change
	}{
		{name: "nothing to do", have: "abc/d", want: "abc/d"},
		{name: "a voter joins as a learner", have: "abc", want: "abd", step: change{learn, on('d')}},
		{name: "an unwanted learner goes first", have: "abc/e", want: "abd", step: change{remove, on('e')}},
		{name: "nobody leaves while a learner is behind", have: "abc/d", want: "abd", behind: true},
		{name: "a learner that has caught up votes", have: "abc/d", want: "abd", step: change{promote, on('d')}},
		{name: "the leader goes last", have: "abcde", want: "cde", step: change{remove, on('b')}},
		{name: "the dead go first", have: "abcde", want: "acd", dead: 'e', step: change{remove, on('e')}},
		{name: "a removal may not lose the majority", have: "abc", want: "ab", dead: 'b'},
		{name: "a voter becomes a learner", have: "abc", want: "ab/c", step: change{learn, on('c')}},
	} {
		step, reached := next(members(c.have), members(c.want), on('a'), c.dead, func(cluster.ReplicaID) bool { return !c.behind })
		if step != c.step || reached != (c.have == c.want) {
			t.Errorf("%s: got %v, %v", c.name, step, reached)
		}
	}
}
