package placement

import (
	"cmp"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

// Nodes is the cluster's nodes as this one sees them.
type Nodes interface {
	Self() raftnode.NodeID
	Member(node raftnode.NodeID) catalog.Member
	Peer(node raftnode.NodeID) raftnode.PeerState
	Lost(m catalog.Member) bool
	Grace(m catalog.Member) time.Duration
	QuorumFor(replicas []raftnode.ReplicaID) time.Duration
	Replacement(p *catalog.Placement) raftnode.NodeID
}

// Plan is the next change to a log's replicas.
type Plan struct {
	// Next is the placement after the change. It is worth committing only if Changed is set.
	Next    catalog.Placement
	Changed bool
	// Lost names a node of the log whose grace has run out, and LostAt is when its link went down.
	Lost   string
	LostAt time.Time
}

// Choose compares a placement with the state of the nodes, and plans one change to it.
// A new replica is always added before the one that it replaces is retired.
func Choose(nodes Nodes, p catalog.Placement, want int) Plan {
	plan := Plan{Next: p, Changed: p.Want != want}
	plan.Next.Version++
	plan.Next.Want = want
	// An unfit replica is worth replacing, and a doomed one must go whether or not it can be replaced.
	var healthy, unfit, doomed []raftnode.ReplicaID
	for _, replica := range p.Staying() {
		switch m := nodes.Member(replica.Node()); {
		case m.State >= catalog.Removing:
			doomed = append(doomed, replica)
		case nodes.Lost(m) && nodes.QuorumFor(p.Replicas) >= nodes.Grace(m): // No grace runs without a quorum.
			plan.Lost, plan.LostAt = m.Name, nodes.Peer(m.ID).Since
			unfit = append(unfit, replica)
		case m.State == catalog.Draining:
			unfit = append(unfit, replica)
		default:
			healthy = append(healthy, replica)
		}
	}
	if len(healthy) < want {
		if node := nodes.Replacement(&p); node != 0 {
			plan.Next.Replicas = append(slices.Clone(p.Replicas), raftnode.NewReplicaID(node, plan.Next.Version))
			plan.Changed = true
			return plan
		}
	}
	// With no replacement an unfit replica stays: its node may come back, and one that is draining still works.
	var retire []raftnode.ReplicaID
	if len(healthy)+len(unfit) > 0 {
		retire = doomed
	}
	slices.SortStableFunc(healthy, func(a, b raftnode.ReplicaID) int { return cmp.Compare(worth(nodes, b), worth(nodes, a)) })
	if ranked := slices.Concat(healthy, unfit); len(ranked) > want {
		retire = append(retire, ranked[want:]...)
	}
	if len(retire) > 0 {
		plan.Next.Retiring = slices.Concat(p.Retiring, retire)
		plan.Changed = true
	}
	return plan
}

// worth orders the replicas to keep: the leader's own first, and those that are down last.
func worth(nodes Nodes, replica raftnode.ReplicaID) int {
	switch node := replica.Node(); {
	case node == nodes.Self():
		return 2
	case nodes.Peer(node).Live:
		return 1
	}
	return 0
}
