package engine

import (
	"runtime/debug"
	"slices"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

// Cluster is the cluster as one node sees it.
type Cluster struct {
	// ID was chosen when the cluster was founded.
	ID string
	// Node is the node that is asked, and FreeBytes and TotalBytes are its room for records and the size of its disk.
	Node                  string
	FreeBytes, TotalBytes uint64
	// Version is the cluster version. It rises by itself once every node runs a build that knows a higher one.
	Version uint32
	// Quorum says that the node has links to a majority of the catalogue's voters.
	Quorum bool
	Nodes  []Node
	// Incidents describe the nodes that were put back in time, or had another history than the rest, in the last day.
	Incidents []string
}

// Node is a member of the cluster.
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
	// Version is the highest cluster version that the node's build knows, and Build is that build's name.
	// They are as last seen, and empty if the node has not been seen. A build of version 1 does not give its name.
	Version uint32 `json:"version"`
	Build   string `json:"build"`
}

// BuildName is the version of tlogfs that the Go tool stamped into this program, from a tag or a commit.
func BuildName() string {
	const module = "github.com/tlogfs/tlogfs"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}

// Cluster describes the cluster. It needs no quorum, so that it works when it is needed most.
func (e *Engine) Cluster() Cluster {
	n := e.node
	cluster := Cluster{ID: n.Identity.Cluster, Node: n.Identity.Name, Version: n.Catalog.ClusterVersion(), Quorum: n.Router.HasQuorum()}
	cluster.FreeBytes, cluster.TotalBytes = n.Store.Space()
	var voters []raftnode.ReplicaID
	var leader raftnode.NodeID
	if g, err := n.Host.Group(raftnode.SystemGroup); err == nil {
		voters, leader = g.Members().Voters, g.Leader()
	}
	for _, m := range n.Nodes.Current() {
		build := n.Versions.BuildOf(m.ID)
		node := Node{
			Name: m.Name, Address: m.Address, State: m.State.String(), Health: n.Nodes.Health(m),
			Catalogue: "learner", Replicas: n.Catalog.Load(m.ID), Self: m.ID == n.Identity.Node, Version: build.Version, Build: build.Name,
		}
		if m.ID == leader {
			node.Catalogue = "leader"
		} else if slices.Contains(voters, catalog.ReplicaOn(m.ID)) {
			node.Catalogue = "voter"
		}
		cluster.Nodes = append(cluster.Nodes, node)
	}
	for _, incident := range n.Ledger.Incidents() {
		cluster.Incidents = append(cluster.Incidents, incident.String())
	}
	return cluster
}
