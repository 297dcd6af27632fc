package membership

import (
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

// node is a member as both the catalogue and the links describe it.
type node struct {
	peer    raftnode.PeerState
	age     time.Duration // of the link's last change; 0 if the node has not been seen
	state   catalog.MemberState
	stopped bool
	load    int
}

var (
	up      = node{peer: raftnode.PeerState{Live: true}, age: 10 * time.Minute}
	full    = node{peer: raftnode.PeerState{Live: true, Full: true}, age: time.Minute}
	down    = node{age: time.Second}
	lost    = node{age: time.Minute}
	removed = node{age: time.Second, state: catalog.Removed}
)

type cluster []node

func (c cluster) Peer(id raftnode.NodeID) raftnode.PeerState {
	peer := c[id-1].peer
	if age := c[id-1].age; age > 0 {
		peer.Since = time.Now().Add(-age)
	}
	return peer
}

func (c cluster) AllMembers() (members []catalog.Member) {
	for i, n := range c {
		members = append(members, catalog.Member{ID: raftnode.NodeID(i + 1), State: max(n.state, catalog.Active), Stopped: n.stopped})
	}
	return members
}

func (c cluster) Load(id raftnode.NodeID) int { return c[id-1].load }
func (cluster) MeasureSpace()                 {}

// view is the cluster as node 2 sees it.
func (c cluster) view() *View {
	return New(Config{Self: 2, FailureGrace: time.Minute, MaintenanceGrace: time.Hour}, c, c)
}

// placement puts a replica on every node.
func (c cluster) placement() *catalog.Placement {
	var p catalog.Placement
	for _, m := range c.AllMembers() {
		p.Replicas = append(p.Replicas, raftnode.NewReplicaID(m.ID, 0))
	}
	return &p
}

func TestHealthFollowsTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			other     node
			cleanStop bool
			want      string
		}{
			{up, false, "up"},
			{full, false, "full"},
			{node{age: time.Minute - 1}, false, "down"},
			{lost, false, "lost"},
			{lost, true, "lost"},
			{node{age: time.Hour - 1, stopped: true}, false, "stopped"},
			{node{age: time.Hour - 1, peer: raftnode.PeerState{Leaving: true}}, false, "stopped"},
			{node{age: time.Hour, stopped: true}, false, "lost"},
			{node{}, false, "lost"}, // A node that has not been seen has been away since this one started.
			{node{}, true, "down"},  // After a clean stop of this node, the whole cluster may have been stopped.
		} {
			v := cluster{c.other, up}.view()
			v.config.StoppedOnPurpose = c.cleanStop
			if got := v.Health(v.Member(1)); got != c.want {
				t.Errorf("%+v: got %s", c, got)
			}
		}
	})
}

func TestAQuorumIsAsOldAsTheLinkThatMadeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, nodes := range map[time.Duration][]cluster{
			0:        {{down, up, down}, {up, up, down, down}},
			full.age: {{full, up, down}, {full, up}, {up, up, full, full, down}},
			up.age:   {{full, up, up}, {up}},
		} {
			for _, c := range nodes {
				if got := c.view().QuorumFor(c.placement().Replicas); got != want {
					t.Errorf("%+v: got %v, want %v", c, got, want)
				}
			}
		}
	})
}

func TestCandidates(t *testing.T) {
	type ids = []raftnode.NodeID
	for _, c := range []struct {
		name     string
		nodes    cluster
		replicas int
		want     catalog.Candidates
		err      error
	}{
		{"this node comes first", cluster{up, up, up}, 3, catalog.Candidates{Live: ids{2, 1, 3}}, nil},
		{"nodes that may return make up the number", cluster{up, up, down, full, lost, removed}, 3, catalog.Candidates{Live: ids{2, 1}, Away: ids{3, 4}}, nil},
		{"most are full", cluster{full, up, full}, 3, catalog.Candidates{Live: ids{2}, Away: ids{1, 3}}, errcode.NoSpace},
		{"one replica needs one node", cluster{full, up, full}, 1, catalog.Candidates{Live: ids{2}, Away: ids{1, 3}}, nil},
	} {
		if got, err := c.nodes.view().Candidates(c.replicas); !reflect.DeepEqual(got, c.want) || !errors.Is(err, c.err) {
			t.Errorf("%s: got %+v, %v", c.name, got, err)
		}
	}
}

func TestTheReplacementIsTheLeastLoadedNodeThatCanTakeTheReplica(t *testing.T) {
	leaving := node{peer: raftnode.PeerState{Live: true, Leaving: true}}
	draining := node{peer: up.peer, state: catalog.Draining}
	c := cluster{up, full, down, leaving, draining, {peer: up.peer, load: 9}, {peer: up.peer, load: 8}}
	if got := c.view().Replacement(c[:1].placement()); got != 7 {
		t.Errorf("got node %d", got)
	}
}

func TestSeedsStandInUntilTheCatalogueHasCaughtUp(t *testing.T) {
	seeds := cluster{up, up}.AllMembers()
	for known, want := range []int{2, 2, 2, 3} {
		c := make(cluster, known)
		if got := New(Config{Seeds: seeds}, c, c).Current(); len(got) != want {
			t.Errorf("with %d members in the catalogue: got %+v", known, got)
		}
	}
}

func TestLostForGood(t *testing.T) {
	for _, c := range []struct {
		name              string
		nodes             cluster
		joining, retiring []int
		want              bool
	}{
		{name: "lost nodes may return", nodes: cluster{lost, up, lost}},
		{name: "one of three is removed", nodes: cluster{removed, up, lost}},
		{name: "two of three are removed", nodes: cluster{removed, up, removed}, want: true},
		{name: "the only one is removed", nodes: cluster{removed}, want: true},
		{name: "one of two is removed", nodes: cluster{removed, up}, want: true},
		{name: "two of four are removed", nodes: cluster{removed, up, up, removed}, want: true},
		{name: "the removed one was joining", nodes: cluster{up, removed}, joining: []int{1}},
		{name: "both removed ones were joining", nodes: cluster{up, removed, removed}, joining: []int{1, 2}},
		{name: "both removed ones may have left", nodes: cluster{up, removed, removed}, retiring: []int{1, 2}},
		{name: "two of three are removed, whether or not the fourth votes", nodes: cluster{up, removed, removed, up}, joining: []int{3}, want: true},
		{name: "none is left", nodes: cluster{removed, removed}, joining: []int{1}, retiring: []int{0}, want: true},
		{name: "a directory has no replicas"},
	} {
		p := c.nodes.placement()
		for _, i := range c.joining {
			p.Version++
			p.Replicas[i] = raftnode.NewReplicaID(p.Replicas[i].Node(), p.Version)
		}
		for _, i := range c.retiring {
			p.Version++
			p.Retiring = append(p.Retiring, p.Replicas[i])
		}
		if got := c.nodes.view().LostForGood(p); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
