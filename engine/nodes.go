package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
)

var errRemoved = errors.New("this node has been removed from the cluster; it can join again with an empty data directory")

// Node is a member of the cluster as this node sees it.
type Node struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// State is active, draining or removing.
	State string `json:"state"`
	// Health is up, full, stopped (on purpose), down, or lost (for longer than its grace).
	Health string `json:"health"`
	// Catalogue is the node's role there: leader, voter or learner.
	Catalogue string `json:"catalogue"`
	Replicas  int    `json:"replicas"`
	Self      bool   `json:"self"`
}

// Nodes lists the members. It needs no quorum, so that it works when it is needed most.
func (e *Engine) Nodes() (nodes []Node) {
	var voters []raftnode.ReplicaID
	var leader raftnode.NodeID
	if g, err := e.host.Group(raftnode.SystemGroup); err == nil {
		voters, leader = g.Members().Voters, g.Leader()
	}
	for _, m := range e.members() {
		if m.State == catalog.Removed {
			continue
		}
		node := Node{m.Name, m.Address, m.State.String(), e.health(m), "learner", e.catalog.Load(m.ID), m.ID == e.identity.Node}
		if m.ID == leader {
			node.Catalogue = "leader"
		} else if slices.Contains(voters, catalogReplica(m.ID)) {
			node.Catalogue = "voter"
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func (e *Engine) health(m catalog.Member) string {
	switch peer := e.host.Peer(m.ID); {
	case peer.Full:
		return "full"
	case peer.Live:
		return "up"
	case e.lost(m):
		return "lost"
	case m.Stopped || peer.Leaving:
		return "stopped"
	}
	return "down"
}

// DrainNode starts moving a node's replicas to the others. It is done when Nodes shows none left.
func (e *Engine) DrainNode(ctx context.Context, c Caller, name string) error {
	return e.setNodeState(ctx, c, name, catalog.Draining)
}

// RemoveNode starts moving a node's replicas away, or dropping them where no
// other node can take them, and then removes it. It is done when Nodes no longer lists it.
func (e *Engine) RemoveNode(ctx context.Context, c Caller, name string) error {
	return e.setNodeState(ctx, c, name, catalog.Removing)
}

// ResumeNode calls off a drain or a removal.
func (e *Engine) ResumeNode(ctx context.Context, c Caller, name string) error {
	return e.setNodeState(ctx, c, name, catalog.Active)
}

func (e *Engine) manages(c Caller) bool { return c.UID == 0 || c.UID == e.config.Operator.UID }

func (e *Engine) setNodeState(ctx context.Context, c Caller, name string, state catalog.MemberState) error {
	if !e.manages(c) {
		return errcode.NotPermitted.New("only root and the user who runs the daemon may manage nodes")
	}
	if err := e.syncCatalog(ctx); err != nil {
		return err
	}
	members := e.catalog.AllMembers()
	i := slices.IndexFunc(members, func(m catalog.Member) bool { return m.Name == name && m.State != catalog.Removed })
	if i < 0 {
		return errcode.NotFound.New("there is no node %q", name)
	}
	for _, entry := range e.catalog.Logs() {
		p := &entry.Placement
		if state == catalog.Active || p.On(members[i].ID) == 0 || e.lostForGood(entry) {
			continue
		}
		path, _, _ := e.Path(entry.ID)
		if !e.host.MajorityLive(p.Replicas) {
			return errcode.Busy.New("log %q has no quorum, so its replica on %s cannot be moved; bring its nodes back first", path, name)
		}
		if state == catalog.Draining && len(p.Staying()) <= p.Want && members[i].State == catalog.Active && e.spareNode(p, members) == 0 {
			return errcode.Busy.New("no other node can take the replica of %q; add a node, or remove %s to go on with fewer replicas", path, name)
		}
	}
	_, err := e.changeCatalog(ctx, &catalog.Op{Member: &catalog.MemberChange{ID: members[i].ID, State: state}})
	return err
}

// members returns every member there has been, from the catalogue if this node has it yet.
func (e *Engine) members() []catalog.Member {
	if members := e.catalog.AllMembers(); len(members) >= len(e.identity.Seeds) {
		return members
	}
	return e.identity.Seeds
}

func (e *Engine) nodeName(node raftnode.NodeID) string {
	if node == e.identity.Node {
		return e.identity.Name
	}
	return e.catalog.Member(node).Name
}
