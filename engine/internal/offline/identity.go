package offline

import (
	"cmp"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/mesh"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// formerNode is the member that a rebuilt directory belonged to, or 0 if nothing shows that.
func (b *rebuiltStore) formerNode() (node raftnode.NodeID) {
	for _, replica := range b.Replicas {
		node = max(node, raftnode.ReplicaID(replica).Node())
	}
	return node
}

// blankCatalog returns the catalogue of a cluster with no names, for a directory whose own is lost.
func (r *recovery) blankCatalog() (*catalog.Catalog, error) {
	members := make([]catalog.Member, cmp.Or(r.identity.Node, r.formerNode(), 1))
	for i := range members {
		members[i] = catalog.Member{ID: raftnode.NodeID(i + 1), Disk: mesh.RandomName(), State: catalog.Removed}
	}
	self := &members[len(members)-1]
	self.Name, self.Disk, self.State = cmp.Or(r.identity.Name, "local"), cmp.Or(r.identity.Disk, self.Disk), catalog.Active
	uid, gid, err := ownerOf(r.dir)
	if err != nil {
		return nil, err
	}
	now := time.Now().UnixNano()
	names := catalog.New(nil, func() {})
	return names, names.Restore(catalog.Genesis(members, meta.Attrs{Mode: 0o755, UID: uid, GID: gid, Atime: now, Mtime: now, Ctime: now}))
}

func (r *recovery) formerNode() raftnode.NodeID {
	if r.rebuilt == nil {
		return 0
	}
	return r.rebuilt.formerNode()
}

// reidentify gives a rebuilt directory the identity of one of the catalogue's members. Any will do, as the cluster is a new one.
func (r *recovery) reidentify(names *catalog.Catalog) {
	members := names.AllMembers()
	self := catalog.MemberByID(members, r.formerNode())
	if self.ID == 0 {
		self = slices.Concat(catalog.NotRemoved(members), members)[0]
	}
	root, _ := names.Get(meta.Root)
	r.identity.Identity = mesh.Identity{
		Name: self.Name, Disk: self.Disk, Node: self.ID, Genesis: &mesh.Genesis{Founders: members[:1], Root: root.Attrs},
		// A log refuses the requests of a run whose number is lower than one that it has seen.
		Boot: uint64(max(time.Now().UnixMilli(), names.LatestChange()/1e6)),
	}
	r.identity.Address = self.Address
}

// nameReplicas gives the logs of a rebuilt directory their replica ids.
func (r *recovery) nameReplicas(names *catalog.Catalog) {
	for _, log := range r.rebuilt.Logs() {
		replica := raftnode.ReplicaID(r.rebuilt.Replicas[log.ID()])
		if entry, _ := names.Get(log.ID()); replica == 0 && entry != nil {
			replica = entry.Placement.On(r.identity.Node)
		}
		if replica.Node() != r.identity.Node {
			replica = raftnode.NewReplicaID(r.identity.Node, 0)
		}
		r.rebuilt.Create(log.ID(), uint64(replica))
	}
}

func hasEntries(log *tlog.Log) bool {
	_, end := log.Bounds()
	return end.Index > 0
}
