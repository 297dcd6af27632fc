package node

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

var errRemoved = errors.New("this node has been removed from the cluster; it can join again with an empty data directory")

// member is the node as one of a cluster's members: a mesh.Cluster, a rollback.Cluster and a controller.Self.
type member struct{ node *Node }

func (m member) Host() *raftnode.Host      { return m.node.Host }
func (m member) Members() []catalog.Member { return m.node.Nodes.All() }
func (m member) Version() uint32           { return m.node.Catalog.ClusterVersion() }
func (m member) Expelled(cause error)      { m.node.stop(cause) }

func (m member) record() catalog.Member { return m.node.Catalog.Member(m.node.Identity.Node) }

func (m member) MembersChanged() {
	if m.node.mesh != nil {
		m.node.mesh.MembersChanged()
	}
	if m.record().State == catalog.Removed {
		m.node.stop(errRemoved)
	}
}

func (m member) Published() bool {
	record, id := m.record(), &m.node.Identity
	return record.Name == id.Name && record.Address == id.Address && (!record.Stopped || m.node.closing.Load())
}

func (m member) Publish(ctx context.Context) error {
	n := m.node
	if err := n.Router.SyncCatalog(ctx); err != nil || m.Published() {
		return err
	}
	change := catalog.MemberChange{ID: n.Identity.Node, Name: n.Identity.Name, Address: n.Identity.Address}
	if record := m.record(); record.Name == change.Name && record.Address == change.Address {
		change.Stopped = new(false)
	}
	_, err := n.Router.ChangeCatalog(ctx, &catalog.Op{Member: &change})
	return err
}

func (m member) Admit(ctx context.Context, joiner catalog.Member, version uint32, rejoin bool) (raftnode.NodeID, error) {
	n := m.node
	// A node that began alone must have its address in the catalogue before another depends on it.
	if err := m.Publish(ctx); err != nil {
		return 0, err
	}
	if stored := n.Identity; !stored.Clustered {
		stored.Clustered = true
		if err := stored.Save(n.Store); err != nil {
			return 0, err
		}
	}
	// The catalogue checks this again, for joins that race. Asking first keeps a node that waits from filling its log.
	if rejoin {
		if err := n.Catalog.CheckRejoin(joiner); err != nil {
			return 0, err
		}
	}
	op := &catalog.Op{Join: &joiner}
	if version > 1 && m.Version() > 1 {
		op.JoinerVersion, op.Rejoin = version, rejoin
	}
	id, err := n.Router.ChangeCatalog(ctx, op)
	return raftnode.NodeID(id), err
}
