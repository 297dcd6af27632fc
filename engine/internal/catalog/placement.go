package catalog

import (
	"cmp"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Placement is where a log's replicas may be. Its leader brings the group's members into line with it.
type Placement struct {
	// Version counts the changes, and is the serial of a replica that one adds.
	Version  uint32               `cbor:"1,keyasint,omitempty"`
	Want     int                  `cbor:"2,keyasint,omitempty"` // the log's replicas setting
	Replicas []raftnode.ReplicaID `cbor:"3,keyasint,omitempty"`
	// Retiring are the replicas that are on their way out of the group. One that has left is dropped from both lists.
	Retiring []raftnode.ReplicaID `cbor:"4,keyasint,omitempty"`
	// Converged is the last version that the group is known to have reached.
	Converged uint32 `cbor:"5,keyasint,omitempty"`
}

// Stable reports whether the group is known to have the members that the placement names.
func (p *Placement) Stable() bool { return p.Converged == p.Version }

// Staying returns the replicas that are not retiring.
func (p *Placement) Staying() []raftnode.ReplicaID {
	if len(p.Retiring) == 0 {
		return p.Replicas
	}
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(r raftnode.ReplicaID) bool { return slices.Contains(p.Retiring, r) })
}

// On returns the replica on a node, or 0.
func (p *Placement) On(node raftnode.NodeID) raftnode.ReplicaID {
	if i := slices.IndexFunc(p.Replicas, func(r raftnode.ReplicaID) bool { return r.Node() == node }); i >= 0 {
		return p.Replicas[i]
	}
	return 0
}

// surelyVotes reports whether a replica is neither joining nor retiring.
func (p *Placement) surelyVotes(replica raftnode.ReplicaID) bool {
	return replica.Serial() <= p.Converged && !slices.Contains(p.Retiring, replica)
}

// LostForGood reports whether so many of the replicas' nodes have been removed that there can never be a quorum again.
// While the replicas are changing it assumes the best: that all which are left vote, and that a removed one which was joining or retiring does not.
func (p *Placement) LostForGood(members []Member) bool {
	left, removedVoters := 0, 0
	for _, replica := range p.Replicas {
		switch {
		case MemberByID(members, replica.Node()).State != Removed:
			left++
		case p.surelyVotes(replica):
			removedVoters++
		}
	}
	return len(p.Replicas) > 0 && removedVoters >= left
}

// needs reports whether the removal of a node could make a log lost for good. It assumes the worst of a replica
// that is joining or retiring: that it votes only if its node is removed.
func (p *Placement) needs(node raftnode.NodeID, members []Member) bool {
	if p.On(node) == 0 || p.LostForGood(members) {
		return false
	}
	votersLeft, removed := 0, 0
	for _, replica := range p.Replicas {
		switch {
		case replica.Node() == node || MemberByID(members, replica.Node()).State == Removed:
			removed++
		case p.surelyVotes(replica):
			votersLeft++
		}
	}
	return removed >= votersLeft
}

// Placing replaces a log's placement with its next version.
type Placing struct {
	Log       tlog.ID
	Placement Placement
}

// Candidates are the nodes that a new log may be placed on, as its creator sees them.
type Candidates struct {
	Live []raftnode.NodeID `cbor:",omitempty"` // the first wins a tie
	// Away are down or full for now. They make up the number, and must be a minority.
	Away []raftnode.NodeID `cbor:",omitempty"`
}

// Load returns how many replicas are placed on a node.
func (c *Catalog) Load(node raftnode.NodeID) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.load[node]
}

// placeNew places a new log on the nodes that have the fewest replicas.
func (c *Catalog) placeNew(e *Entry, candidates Candidates) error {
	want := e.Attrs.Settings.ReplicaCount()
	pick := func(nodes []raftnode.NodeID, most int) {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(id raftnode.NodeID) bool { return c.member(id).State != Active && c.member(id).State != Draining })
		slices.SortStableFunc(nodes, func(a, b raftnode.NodeID) int { return cmp.Compare(c.load[a], c.load[b]) })
		for _, node := range nodes[:min(most, len(nodes))] {
			e.Founders = append(e.Founders, raftnode.NewReplicaID(node, 0))
		}
	}
	var active, draining []raftnode.NodeID
	for _, node := range candidates.Live {
		if c.member(node).State == Draining {
			draining = append(draining, node)
		} else {
			active = append(active, node)
		}
	}
	pick(active, want)
	pick(draining, want-len(e.Founders)) // A draining node is used only if there are too few others.
	live := len(e.Founders)
	// Leaving out the nodes that are away would quietly make the log less durable than was asked.
	pick(candidates.Away, want-live)
	if live <= len(e.Founders)/2 {
		return errcode.NoSpace.New("too few nodes can take a new log: most are full or unreachable")
	}
	e.Placement = Placement{Want: want, Replicas: e.Founders}
	return nil
}

func (c *Catalog) place(p *Placing) error {
	e := c.entries[p.Log]
	if e == nil || e.Placement.Version+1 != p.Placement.Version {
		return ErrChanged
	}
	for _, replica := range p.Placement.Replicas {
		if replica.Serial() == p.Placement.Version && c.member(replica.Node()).State != Active {
			return ErrChanged
		}
	}
	c.update(p.Log, func(e *Entry) { e.Placement = p.Placement })
	return nil
}
