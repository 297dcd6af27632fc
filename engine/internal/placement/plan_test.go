package placement

import (
	"fmt"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/membership"
	"github.com/tlogfs/tlogfs/raftnode"
)

// cluster has a letter for each node, from node 1: u is up, j has just come up, f is full,
// d is down within its grace, l is lost, D is draining, R is being removed and X has been removed.
type cluster string

func (c cluster) Peer(node raftnode.NodeID) raftnode.PeerState {
	letter := c[node-1]
	peer := raftnode.PeerState{Live: letter != 'd' && letter != 'l' && letter != 'X', Full: letter == 'f', Since: time.Now()}
	if letter != 'd' && letter != 'j' {
		peer.Since = peer.Since.Add(-2 * time.Hour)
	}
	return peer
}

func (c cluster) AllMembers() (members []catalog.Member) {
	states := map[rune]catalog.MemberState{'D': catalog.Draining, 'R': catalog.Removing, 'X': catalog.Removed}
	for i, letter := range c {
		members = append(members, catalog.Member{ID: raftnode.NodeID(i + 1), Name: fmt.Sprint("n", i+1), State: max(states[letter], catalog.Active)})
	}
	return members
}

func (cluster) MeasureSpace()            {}
func (cluster) Load(raftnode.NodeID) int { return 0 }

// view is the cluster as node 2 sees it.
func (c cluster) view() Nodes {
	return membership.New(membership.Config{Self: 2, FailureGrace: time.Hour}, c, c)
}

// on returns a first replica on each node, which is given as a digit.
func on(nodes string) (replicas []raftnode.ReplicaID) {
	for _, digit := range nodes {
		replicas = append(replicas, raftnode.NewReplicaID(raftnode.NodeID(digit-'0'), 0))
	}
	return replicas
}

func nodesOf(replicas []raftnode.ReplicaID) (nodes string) {
	for _, replica := range replicas {
		nodes += fmt.Sprint(replica.Node())
	}
	return nodes
}

func TestChoose(t *testing.T) {
	type layout struct {
		want               int
		replicas, retiring string
	}
	three := layout{3, "123", ""}
	for _, c := range []struct {
		name          string
		nodes         cluster
		before, after layout
		lost          string
	}{
		{"all is well", "uuuu", three, three, ""},
		{"a node is within its grace", "uudu", three, three, ""},
		{"a lost replica is replaced first", "uulu", three, layout{3, "1234", ""}, "n3"},
		{"and is retired afterwards", "uulu", layout{3, "1234", ""}, layout{3, "1234", "3"}, "n3"},
		{"a retiring replica is not replaced twice", "uuluu", layout{3, "1234", "3"}, layout{3, "1234", "3"}, ""},
		{"a lost replica stays if no node can take it", "uulfdD", three, three, "n3"},
		{"no grace runs without a quorum", "lulu", three, three, ""},
		{"the grace begins when the quorum returns", "julu", three, three, ""},
		{"a draining replica is replaced", "uuDu", three, layout{3, "1234", ""}, ""},
		{"a draining replica stays if no node can take it", "uuD", three, three, ""},
		{"a draining leader retires itself", "uDuu", layout{3, "1234", ""}, layout{3, "1234", "2"}, ""},
		{"a removal waits for the replacement", "uuRu", three, layout{3, "1234", ""}, ""},
		{"a removal goes on with no replacement", "uuR", three, layout{3, "123", "3"}, ""},
		{"a wiped node's replica is retired", "uuX", three, layout{3, "123", "3"}, ""},
		{"the last replica is never retired", "fR", layout{1, "2", ""}, layout{1, "2", ""}, ""},
		{"replicas are added one at a time", "uuu", layout{1, "2", ""}, layout{3, "21", ""}, ""},
		{"a setting is recorded though it cannot be met", "uuu", three, layout{5, "123", ""}, ""},
		{"shrinking keeps the leader", "uuu", three, layout{1, "123", "13"}, ""},
		{"shrinking retires those that are down", "duduu", layout{5, "12345", ""}, layout{3, "12345", "13"}, ""},
	} {
		before := catalog.Placement{Version: 7, Want: c.before.want, Replicas: on(c.before.replicas), Retiring: on(c.before.retiring)}
		plan := Choose(c.nodes.view(), before, c.after.want)
		got := layout{plan.Next.Want, nodesOf(plan.Next.Replicas), nodesOf(plan.Next.Retiring)}
		if got != c.after || plan.Changed != (c.after != c.before) || plan.Lost != c.lost || plan.Next.Version != 8 {
			t.Errorf("%s: got %+v in %+v", c.name, got, plan)
		}
		for _, added := range plan.Next.Replicas[len(before.Replicas):] {
			if added.Serial() != 8 {
				t.Errorf("%s: the new replica has serial %d, which an earlier one may have had", c.name, added.Serial())
			}
		}
	}
}

func TestCatalogMembers(t *testing.T) {
	for _, c := range []struct {
		name                     string
		nodes                    cluster
		before, voters, learners string
	}{
		{"a joiner gets a vote", "uuu", "12", "123", ""},
		{"a joiner that is down gets none", "uud", "12", "12", "3"},
		{"five vote at most", "uuuuuuu", "123", "12345", "67"},
		{"votes do not move without a reason", "uuuuuuu", "34567", "34567", "12"},
		{"a voter keeps its vote within its grace", "duuuuu", "12345", "12345", "6"},
		{"a lost voter gives way to a live learner", "luuuuu", "12345", "23456", "1"},
		{"a lost voter does not give way to a learner that is down", "luuuud", "12345", "23451", "6"},
	} {
		got := CatalogMembers(c.nodes.view(), c.nodes.AllMembers(), on(c.before))
		if nodesOf(got.Voters) != c.voters || nodesOf(got.Learners) != c.learners {
			t.Errorf("%s: got voters %q and learners %q", c.name, nodesOf(got.Voters), nodesOf(got.Learners))
		}
	}
}
