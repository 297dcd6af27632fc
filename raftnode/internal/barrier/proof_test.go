package barrier

import (
	"testing"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestWhichProofsShowThatALeaderStillLeads(t *testing.T) {
	for _, c := range []struct {
		name    string
		voters  []cluster.ReplicaID
		leading bool
		term    uint64
		want    bool
	}{
		{"the two are a majority", []cluster.ReplicaID{1, 2, 3}, true, 5, true},
		{"the other is in a later term", []cluster.ReplicaID{1, 2, 3}, true, 6, false},
		{"the leader has not caught up", []cluster.ReplicaID{1, 2, 3}, false, 5, false},
		{"two are no majority of four", []cluster.ReplicaID{1, 2, 3, 4}, true, 5, false},
		{"the other has no vote", []cluster.ReplicaID{1, 3, 4}, true, 5, false},
		{"the leader has no vote", []cluster.ReplicaID{2, 3, 4}, true, 5, false},
	} {
		node := &rawnode.Node{Self: 1, Leading: c.leading, Hard: tlog.HardState{Term: 5}, Members: cluster.Members{Voters: c.voters}}
		if got := Proves(LeaderProof{Replica: 2, Term: c.term}, node); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
