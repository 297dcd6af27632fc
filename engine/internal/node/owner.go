package node

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// owner is the node as its Raft groups see it: a raftnode.Owner and a logstate.Node. It is also the policy.Clock.
type owner struct{ node *Node }

func (o owner) Placement(group tlog.ID) (raftnode.ReplicaID, *raftnode.Genesis) {
	if group == raftnode.SystemGroup {
		return o.catalogPlacement()
	}
	entry := o.node.Catalog.GetPlaced(group)
	if entry == nil {
		return 0, nil
	}
	replica := entry.Placement.On(o.node.Identity.Node)
	if !slices.Contains(entry.Founders, replica) {
		return replica, nil
	}
	return replica, &raftnode.Genesis{Voters: entry.Founders, Start: entry.Start, State: logstate.Encode(entry.Genesis())}
}

func (o owner) catalogPlacement() (raftnode.ReplicaID, *raftnode.Genesis) {
	founding := o.node.Identity.Genesis
	genesis := &raftnode.Genesis{State: catalog.Genesis(founding.Founders, founding.Root)}
	for _, founder := range founding.Founders {
		genesis.Voters = append(genesis.Voters, catalog.ReplicaOn(founder.ID))
	}
	replica := catalog.ReplicaOn(o.node.Identity.Node)
	if !slices.Contains(genesis.Voters, replica) {
		return replica, nil
	}
	return replica, genesis
}

func (o owner) NewMachine(group tlog.ID) raftnode.Machine {
	if group == raftnode.SystemGroup {
		return o.node.Catalog
	}
	return logstate.NewMachine(group, o, o.node.Config.SegmentBytes)
}

func (o owner) Serve(call raftnode.Incoming) { o.node.calls.Serve(call) }

func (o owner) PeerChanged(raftnode.NodeID) {
	o.node.controller.PeerChanged()
	o.node.Versions.PeerChanged()
	o.node.gossip.PeerChanged()
}

func (o owner) catalogChanged() {
	o.node.Host.NotePassed(o.node.Catalog.LatestChange())
	o.node.Host.PlacementChanged()
	o.node.controller.CatalogChanged()
	if o.node.gossip != nil {
		o.node.gossip.CatalogChanged()
	}
}

func (o owner) NowNanos() int64     { return o.node.Host.Now().UnixNano() }
func (o owner) AgreedNanos() int64  { return o.node.Host.AgreedNanos(len(o.node.Nodes.Current())) }
func (o owner) Grew(log tlog.ID)    { o.node.controller.LogGrew(log) }
func (o owner) Changed(log tlog.ID) { o.node.controller.LogChanged(log) }

func (o owner) Shortage(voters []raftnode.ReplicaID) (disk.Resource, bool) {
	return o.node.Router.Shortage(voters)
}
