package election

import (
	"testing"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

const never = -1

// situation is what a replica on node 3 finds when a request needs a leader.
type situation struct {
	otherVoters                          []cluster.NodeID
	leader, down                         cluster.NodeID
	unfit, diskBusy, leaving, distrusted bool
}

func (s situation) Fit() bool          { return !s.unfit }
func (s situation) DiskIdle() bool     { return !s.diskBusy }
func (situation) Send(*raftpb.Message) {}

func (s situation) Peer(node cluster.NodeID) cluster.PeerState {
	return cluster.PeerState{Live: node != 0 && node != s.down, Leaving: s.leaving && node == 3}
}

// ticksUntilCampaign returns never if the elector leaves it to Raft's timer.
func (s situation) ticksUntilCampaign() int {
	node := &rawnode.Node{Self: cluster.NewReplicaID(3, 0), Lead: cluster.NewReplicaID(s.leader, 0), Peers: s}
	node.Members.Voters = []cluster.ReplicaID{node.Self}
	for _, id := range s.otherVoters {
		node.Members.Voters = append(node.Members.Voters, cluster.NewReplicaID(id, 0))
	}
	node.Start(raft.NewMemoryStorage())
	node.Found(checkpoint.Snapshot(checkpoint.Checkpoint{Members: node.Members}.First(tlog.Position{})))
	var distrustedUntil time.Time
	if s.distrusted {
		distrustedUntil = time.Now().Add(time.Hour)
	}
	e := New(node, nil, s, distrustedUntil)
	e.NeedLeader()
	for ticks := range rawnode.ElectionTicks {
		if e.CampaignIfDue() {
			return ticks
		}
		e.Tick()
	}
	return never
}

func TestWhenAReplicaCampaigns(t *testing.T) {
	two := []cluster.NodeID{1, 2}
	for _, c := range []struct {
		name string
		situation
		ticks int
	}{
		{"there has been no leader", situation{otherVoters: two}, 0},
		{"the leader's node is alive", situation{otherVoters: two, leader: 1}, never},
		{"one live voter has its turn first", situation{otherVoters: two, leader: 1, down: 1}, 2},
		{"two live voters have their turns first", situation{otherVoters: []cluster.NodeID{1, 2, 4, 5}, leader: 5, down: 5}, 4},
		{"its log is unfit", situation{otherVoters: two, unfit: true}, never},
		{"its disk is busy", situation{otherVoters: two, diskBusy: true}, never},
		{"its node is stopping", situation{otherVoters: two, leaving: true}, never},
		{"it has failed lately", situation{otherVoters: two, distrusted: true}, never},
		{"nobody else could lead", situation{leaving: true, distrusted: true}, 0},
		{"a lone voter is unfit", situation{unfit: true}, never},
	} {
		if got := c.ticksUntilCampaign(); got != c.ticks {
			t.Errorf("%s: got %d ticks, want %d", c.name, got, c.ticks)
		}
	}
}
