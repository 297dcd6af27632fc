package catalog

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// MaxMembers bounds the nodes of a cluster.
const MaxMembers = 64

// MemberState is what the cluster is doing with a node.
type MemberState uint8

// The states of a member.
const (
	Active   MemberState = iota + 1
	Draining             // its replicas move to other nodes
	Removing             // as draining, and then it is removed
	Removed              // for good: its disk can never come back
)

func (s MemberState) String() string {
	return [...]string{"unknown", "active", "draining", "removing", "removed"}[min(s, Removed)]
}

// Member is a node with one disk. A node that is wiped comes back as a new member under its old name.
type Member struct {
	ID      raftnode.NodeID
	Name    string
	Address string
	Disk    string // a random name for its data directory
	State   MemberState
	// Stopped says that the node went down on purpose, and has not been back.
	Stopped bool `cbor:",omitempty"`
}

// MemberChange alters the fields of a member that it has a value for.
type MemberChange struct {
	ID            raftnode.NodeID
	State         MemberState `cbor:",omitempty"`
	Stopped       *bool       `cbor:",omitempty"`
	Name, Address string      `cbor:",omitempty"`
}

// AllMembers returns every member there has been, in order of id. The caller must not change them.
func (c *Catalog) AllMembers() []Member {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.Members
}

// Member returns a member, with State 0 if this copy of the catalogue has not heard of it.
func (c *Catalog) Member(id raftnode.NodeID) Member {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.member(id)
}

func (c *Catalog) member(id raftnode.NodeID) Member { return MemberByID(c.Members, id) }

// MemberByID looks a member up in a list that is in order of id. It returns the zero Member if there is none.
func MemberByID(members []Member, id raftnode.NodeID) Member {
	if id == 0 || int(id) > len(members) {
		return Member{}
	}
	return members[id-1]
}

// NotRemoved returns a new list of the members that have not been removed.
func NotRemoved(members []Member) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.State == Removed })
}

// ReplicaOn is a node's replica of the catalogue.
func ReplicaOn(node raftnode.NodeID) raftnode.ReplicaID { return raftnode.NewReplicaID(node, 0) }

// join adds a member in place of any that has its name, and returns its id.
func (c *Catalog) join(joiner Member) (uint64, error) {
	members := slices.Clone(c.Members)
	count := 0
	for i, m := range members {
		switch {
		case m.Disk == joiner.Disk:
			return uint64(m.ID), nil
		case m.State == Removed:
		case m.Name == joiner.Name:
			members[i].State = Removed
		default:
			count++
		}
	}
	if count >= MaxMembers {
		return 0, errcode.TooMany.New("a cluster may have %d nodes", MaxMembers)
	}
	joiner.ID = raftnode.NodeID(len(members) + 1)
	joiner.State = Active
	c.Members = append(members, joiner)
	return uint64(joiner.ID), nil
}

// CheckRejoin refuses a joiner if a log could be lost for good with the member that it would replace.
func (c *Catalog) CheckRejoin(joiner Member) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.checkRejoin(joiner)
}

func (c *Catalog) checkRejoin(joiner Member) error {
	i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Name == joiner.Name && m.State != Removed })
	if i < 0 || c.Members[i].Disk == joiner.Disk {
		return nil
	}
	var logs []tlog.ID
	for id, e := range c.entries {
		if !e.Unlinked && e.Placement.needs(c.Members[i].ID, c.Members) {
			logs = append(logs, id)
		}
	}
	if len(logs) == 0 {
		return nil
	}
	// Every replica of the catalogue must give the same answer, whatever the order of its map.
	path := meta.JoinNames(namedChain(c.entries, slices.Min(logs)).Below(meta.Root))
	return errcode.Busy.New("log %q (%d in all) may have no majority without the data of %s; at that cost it can join with an empty data directory",
		path, len(logs), joiner.Name)
}

func (c *Catalog) changeMember(change *MemberChange) error {
	m := c.member(change.ID)
	if m.State == 0 || m.State == Removed {
		return errcode.NotFound.New("the node is not in the cluster")
	}
	otherActive := slices.ContainsFunc(c.Members, func(other Member) bool { return other.ID != m.ID && other.State == Active })
	switch {
	case change.State > Active && !otherActive:
		return errcode.Busy.New("%s is the last active node", m.Name)
	case change.State == Removed && (m.State != Removing || c.load[m.ID] > 0):
		return ErrChanged
	case change.State != 0:
		m.State = change.State
	case change.Stopped != nil:
		m.Stopped = *change.Stopped
	default:
		m.Name, m.Address = change.Name, change.Address
	}
	c.Members = slices.Clone(c.Members)
	c.Members[m.ID-1] = m
	return nil
}
