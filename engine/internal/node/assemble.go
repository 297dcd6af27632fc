package node

import (
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/admission"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/internal/attrs"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/controller"
	"github.com/tlogfs/tlogfs/engine/internal/digest"
	"github.com/tlogfs/tlogfs/engine/internal/exporter"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/growth"
	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/internal/membership"
	"github.com/tlogfs/tlogfs/engine/internal/names"
	"github.com/tlogfs/tlogfs/engine/internal/placement"
	"github.com/tlogfs/tlogfs/engine/internal/policy"
	"github.com/tlogfs/tlogfs/engine/internal/posix"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/retention"
	"github.com/tlogfs/tlogfs/engine/internal/rollback"
	"github.com/tlogfs/tlogfs/engine/internal/router"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/internal/scrub"
	"github.com/tlogfs/tlogfs/engine/internal/seal"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/internal/status"
	"github.com/tlogfs/tlogfs/engine/internal/version"
	"github.com/tlogfs/tlogfs/engine/internal/watch"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/raftnode"
)

// assemble makes the parts, each after those that it uses. None of them calls back into
// the node before a group is loaded or a link is up, which start does afterwards.
func (n *Node) assemble(stoppedOnPurpose bool) {
	c, self, name := &n.Config, n.Identity.Node, n.Identity.Name

	// These reach the cluster.
	n.Catalog = catalog.New(owner{n}.NowNanos, owner{n}.catalogChanged)
	n.Watchers = watch.New(n.Catalog)
	n.Catalog.Watcher = n.Watchers
	n.Handles = &handles.Table{}
	n.Catalog.OnDelete = func(log *catalog.Entry) {
		n.Handles.EndWriters(log.Lineage, meta.Name{Dir: log.Parent, Name: log.Name})
	}
	n.Host = raftnode.NewHost(raftnode.Config{
		Node: self, Boot: n.Identity.Boot, Store: n.Store, Owner: owner{n},
		Logger: c.Logger, Clock: c.Clock, RebuildBytesPerSecond: c.RebuildBytesPerSecond, OnConflict: n.reportConflict,
	})
	n.Nodes = membership.New(membership.Config{
		Self: self, Name: name, Seeds: n.Identity.Seeds, StoppedOnPurpose: stoppedOnPurpose,
		FailureGrace: c.FailureGrace, MaintenanceGrace: c.MaintenanceGrace,
	}, n.Host, n.Catalog)
	n.calls = rpc.New(n.Life, self, n.Host)
	if n.mesh != nil {
		n.gossip = rollback.NewGossip(n.Ledger, member{n}, n.calls, n.wrote)
	}
	replicas := replica.NewSet(self, n.Host)
	n.Router = router.New(n.Life, router.Config{Host: n.Host, Calls: n.calls, Replicas: replicas, Catalog: n.Catalog, Members: n.Nodes, Timeout: c.WriteTimeout})
	n.Versions = version.New(version.Config{
		Build: c.Build, Catalog: n.Catalog, Router: n.Router, Calls: n.calls, Peer: n.Host.Peer, RaiseDirectory: n.Store.RaiseVersion,
		LiveNodes: func() []raftnode.NodeID { return append(n.Host.LivePeers(), self) },
	})

	// These serve readers, and know of all open handles.
	n.Refusals = refusals.New()
	census := &handles.Census{Cluster: n.Nodes, Links: n.Host, Calls: n.calls, Retry: n.Router.Retry, Version: n.Catalog.ClusterVersion}
	n.Locks = locks.NewManager(n.Life, n.Router, n.Nodes, n.calls, n.Catalog.ClusterVersion)
	n.Handles.Serve(n.calls, n.Catalog, n.Locks.AwaitRelease)
	n.growth = growth.New(n.calls, n.mesh != nil, n.Watchers.Grew)
	archives := fetcher.NewArchives(n.roots)
	n.Fetcher = fetcher.New(n.Life, fetcher.Config{
		Self: self, NodeName: name, Timeout: c.WriteTimeout, Router: n.Router, Catalog: n.Catalog, Host: n.Host,
		Replicas: replicas, Calls: n.calls, Handles: n.Handles, Archives: archives, Refusals: n.Refusals,
	})

	// These serve names, writers and attributes.
	n.Series = &series.Service{Life: n.Life, Catalog: n.Catalog, Router: n.Router, Fetcher: n.Fetcher, Refusals: n.Refusals, NodeName: n.Nodes.Name}
	linker := &seal.Linker{Catalog: n.Catalog, Router: n.Router, NowNanos: owner{n}.NowNanos}
	n.Archiver = &archiver.Archiver{
		Self: self, NodeName: name, Cluster: n.Identity.Cluster, Roots: n.roots, DefaultRoot: len(c.ArchiveRoots) == 0, HasPeers: n.HasPeers,
		Logs: n.Router, Replicas: replicas, Source: n.Fetcher, Catalog: n.Catalog, Series: n.Series, Linker: linker, Logger: c.Logger,
	}
	n.Tree = &names.Tree{
		Life: n.Life, Operator: c.Operator, Catalog: n.Catalog, Router: n.Router, Nodes: n.Nodes,
		Census: census, Versions: n.Versions, Local: n.Fetcher, Series: n.Series, Refusals: n.Refusals,
		Archives: n.Archiver, Clock: owner{n}, Logger: c.Logger,
	}
	n.Appender = appender.New(n.Life, appender.Config{
		NodeName: name, Timeout: c.WriteTimeout, Router: n.Router, Catalog: n.Catalog, Names: n.Tree,
		Handles: n.Handles, Refusals: n.Refusals, OnGrowth: n.growth.Grew, OnBatch: c.OnAppend,
	})
	n.Exporter = exporter.New(exporter.Config{
		Cluster: n.Identity.Cluster, Catalog: n.Catalog, Router: n.Router, Series: n.Series, Fetcher: n.Fetcher, Archiver: n.Archiver, Versions: n.Versions,
	})
	n.Reporter = &status.Reporter{Router: n.Router, Nodes: n.Nodes, Census: census, Replicas: replicas, Series: n.Series, Refusals: n.Refusals, Warning: n.Ledger.Warning}
	n.calls.Handle(rpc.Describe, n.Reporter.ServeDescribe)
	n.Attrs = &attrs.Service{
		Operator: c.Operator, Router: n.Router, Tree: n.Tree, Locator: n.Fetcher, Series: n.Series, Destinations: n.Archiver,
		Writers: census, Versions: n.Versions, Reporter: n.Reporter, Refusals: n.Refusals,
	}
	n.Admin = &membership.Admin{Operator: c.Operator, Nodes: n.Nodes, Router: n.Router, Logs: n.Catalog, MajorityLive: n.Host.MajorityLive}
	n.Gate = admission.New(n.Life, admission.Config{Operator: c.Operator, Catalog: n.Catalog, Router: n.Router, Versions: n.Versions, Now: n.Host.Now})
	n.FileSystem = &posix.FileSystem{
		Node: mounted{n}, Tree: n.Tree, Attrs: n.Attrs, Appender: n.Appender, Fetcher: n.Fetcher, Series: n.Series, Locks: n.Locks, Refusals: n.Refusals,
	}

	// These work in the background.
	n.Scrubber = &scrub.Scrubber{Interval: c.ScrubInterval, Logs: n.Store.Logs, Repair: n.Host.Repair}
	n.controller = controller.New(n.Life, controller.Config{
		Self: member{n}, Host: n.Host, Catalog: n.Catalog, Nodes: n.Nodes, Replicas: replicas, Router: n.Router, Names: n.Tree,
		Trimmer: retention.New(retention.Config{
			Logs: n.Router, Series: n.Series, Replicas: replicas, Census: census, Archives: archives, AgreedNanos: owner{n}.AgreedNanos, Logger: c.Logger,
		}),
		Policies: &policy.Runner{Logs: n.Router, Names: n.Tree, Catalog: n.Catalog, Clock: owner{n}, Logger: c.Logger},
		Placer:   &placement.Placer{Nodes: n.Nodes, Router: n.Router, Replicas: replicas, Logger: c.Logger},
		Digester: &digest.Digester{Logs: n.Router, Replicas: replicas, Source: n.Fetcher, Logger: c.Logger}, Linker: linker,
		Archiver: n.Archiver, Clock: owner{n}, OnReplicaDeleted: archives.Forget,
	})
}

// mounted is the node as a posix.Node.
type mounted struct{ node *Node }

func (m mounted) Now() time.Time  { return m.node.Host.Now() }
func (m mounted) HasQuorum() bool { return m.node.Router.HasQuorum() }

func (m mounted) Watch(w vfs.Watcher) (stop func()) {
	return m.node.Watchers.Add(watch.Subscription{Dir: meta.Root, Caller: meta.System, NameChanged: w.NameChanged, Grew: w.Grew, OwnKernel: true})
}

func (m mounted) Space() vfs.Space {
	free, total := m.node.Store.Space()
	return vfs.Space{FreeBytes: free, UsedBytes: m.node.Store.UsedBytes(), TotalBytes: total, Names: uint64(m.node.Catalog.Count()), MaxNames: catalog.MaxNames}
}
