package engine

import (
	"context"
	"slices"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
)

// owner is the engine as the layers below it see it: a raftnode.Owner, a mesh.Cluster and a logstate.Node.
type owner struct{ *Engine }

func (o owner) Placement(group ID) (raftnode.ReplicaID, *raftnode.Genesis) {
	if group == raftnode.SystemGroup {
		return o.catalogPlacement()
	}
	entry, _ := o.catalog.Get(group)
	if entry == nil {
		return 0, nil
	}
	replica := entry.Placement.On(o.identity.Node)
	if !slices.Contains(entry.Founders, replica) {
		return replica, nil
	}
	state := logstate.State{Attrs: entry.Attrs, First: entry.Start, Next: entry.Start}
	return replica, &raftnode.Genesis{Voters: entry.Founders, Start: entry.Start, State: logstate.Encode(&state)}
}

func catalogReplica(node raftnode.NodeID) raftnode.ReplicaID { return raftnode.NewReplicaID(node, 0) }

func (o owner) catalogPlacement() (raftnode.ReplicaID, *raftnode.Genesis) {
	founding, replica := o.identity.Genesis, catalogReplica(o.identity.Node)
	genesis := &raftnode.Genesis{State: catalog.Genesis(founding.Founders, founding.Root)}
	for _, founder := range founding.Founders {
		genesis.Voters = append(genesis.Voters, catalogReplica(founder.ID))
	}
	if !slices.Contains(genesis.Voters, replica) {
		return replica, nil
	}
	return replica, genesis
}

func (o owner) NewMachine(group ID) raftnode.Machine {
	if group == raftnode.SystemGroup {
		return o.catalog
	}
	return logstate.NewMachine(group, o, o.config.SegmentBytes)
}

func (o owner) PeerChanged(raftnode.NodeID) {
	o.reviewSoon.raise()
	o.catchUpSoon.raise()
}

func (o owner) NowNanos() int64 { return o.host.Now().UnixNano() }
func (o owner) Changed(log ID)  { o.chores.add(log) }

func (o owner) HasRoom(voters []raftnode.ReplicaID) bool { return o.hasRoom(voters) }

func (o owner) Host() *raftnode.Host      { return o.host }
func (o owner) Members() []catalog.Member { return o.members() }
func (o owner) Expelled(cause error)      { o.stop(cause) }

func (o owner) Admit(ctx context.Context, joiner catalog.Member) (raftnode.NodeID, error) {
	// A node that began alone must be findable before anyone depends on it.
	if err := o.publishSelf(ctx); err != nil {
		return 0, err
	}
	if stored := o.identity; !stored.Clustered {
		stored.Clustered, stored.StoppedOnPurpose = true, false
		if err := stored.save(o.store); err != nil {
			return 0, err
		}
	}
	id, err := o.changeCatalog(ctx, &catalog.Op{Join: &joiner})
	return raftnode.NodeID(id), err
}
