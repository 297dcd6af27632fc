// Package node puts the parts of a node together, starts them and stops them. It has no rule of its own.
//
// Locks are taken from the top of this list down, and each package states the order of its own:
// posix, appender, mesh, a Raft group, its state machine, the leaves in controller, tasks, handles, watch and growth.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/internal/admission"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/internal/attrs"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/controller"
	"github.com/tlogfs/tlogfs/engine/internal/exporter"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/growth"
	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/identity"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/internal/membership"
	"github.com/tlogfs/tlogfs/engine/internal/mesh"
	"github.com/tlogfs/tlogfs/engine/internal/names"
	"github.com/tlogfs/tlogfs/engine/internal/posix"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/rollback"
	"github.com/tlogfs/tlogfs/engine/internal/router"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/internal/scrub"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/internal/status"
	"github.com/tlogfs/tlogfs/engine/internal/version"
	"github.com/tlogfs/tlogfs/engine/internal/watch"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/network"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// Config is engine.Config with its defaults filled in. A duration of 0 means for ever.
type Config struct {
	DataDir string
	Name    string
	Build   rpc.Build

	Network network.Network
	Address string
	Peers   map[string]string
	Join    string

	ArchiveRoots                   []string
	FailureGrace, MaintenanceGrace time.Duration
	WriteTimeout, ScrubInterval    time.Duration
	SegmentBytes                   int64
	RebuildBytesPerSecond          int
	Operator                       meta.Caller

	Store    tlog.Options
	Disk     disk.FS
	Clock    func() time.Time
	Logger   *slog.Logger
	OnAppend func(took time.Duration, records uint64, bytes int, err error)
}

// Node is one running node. Its fields do not change after Open.
type Node struct {
	Config   Config
	Identity identity.Identity
	// Life ends when the node stops working, with the reason as its cause.
	Life context.Context

	Store      *tlog.Store
	Host       *raftnode.Host
	Ledger     *rollback.Ledger // nil without a network
	Catalog    *catalog.Catalog
	Nodes      *membership.View
	Admin      *membership.Admin
	Router     *router.Router
	Versions   *version.Manager
	Handles    *handles.Table
	Locks      *locks.Manager
	Appender   *appender.Appender
	Fetcher    *fetcher.Fetcher
	Tree       *names.Tree
	Series     *series.Service
	Attrs      *attrs.Service
	Reporter   *status.Reporter
	Refusals   *refusals.Book
	Archiver   *archiver.Archiver
	Exporter   *exporter.Exporter
	Scrubber   *scrub.Scrubber
	Watchers   *watch.Hub
	Gate       *admission.Gate
	FileSystem *posix.FileSystem

	calls      *rpc.Calls
	growth     *growth.Announcer
	controller *controller.Controller
	mesh       *mesh.Mesh       // nil while the node is alone
	gossip     *rollback.Gossip // nil if mesh is
	wrote      notify.Signal
	roots      *archive.Roots
	stop       context.CancelCauseFunc
	workers    sync.WaitGroup
	closing    atomic.Bool
}

// Open recovers the node's data and starts it. A node with an empty data
// directory and peers waits, for as long as ctx lasts, to enter the cluster.
func Open(ctx context.Context, config Config) (*Node, error) {
	if address := config.Peers[config.Name]; address != "" {
		config.Address = address
	}
	n := &Node{Config: config}
	n.Life, n.stop = context.WithCancelCause(context.Background())
	if err := n.start(ctx); err != nil {
		n.stop(err)
		return nil, errors.Join(err, n.release())
	}
	return n, nil
}

func (n *Node) start(ctx context.Context) error {
	// The store stops waiting for room if the start is given up. Once the node runs, Close decides that.
	patience, giveUp := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, giveUp)()
	n.Config.Store.Patience, n.Config.Store.Logger = patience, n.Config.Logger
	n.noticeWrites()
	var stoppedOnPurpose bool
	err := n.openStorage()
	if loss, lost := errors.AsType[*tlog.LossError](err); lost {
		err = n.rejoin(ctx, loss)
	} else if err == nil {
		stoppedOnPurpose, err = n.establishIdentity(ctx)
	}
	if err == nil {
		err = n.rejoinIfPutBack(ctx)
	}
	if err != nil {
		return err
	}
	n.assemble(stoppedOnPurpose)
	// If the catalogue's log is damaged this fails, until a peer has repaired it.
	if _, err := n.Host.Group(raftnode.SystemGroup); err != nil && n.mesh == nil {
		if err := n.Host.AwaitRepair(ctx, raftnode.SystemGroup); err != nil {
			return fmt.Errorf("the catalogue cannot be loaded, and `tlogfs recover` goes on with what is left: %w", err)
		}
	}
	if n.mesh != nil {
		n.mesh.Start(n.Identity.Identity, member{n})
		n.workers.Go(func() { n.gossip.Run(n.Life) })
		n.workers.Go(n.awaitVerdict)
	}
	n.workers.Go(n.watchDisk)
	n.workers.Go(n.Gate.Run)
	n.workers.Go(n.controller.Run)
	n.workers.Go(func() { n.Versions.Run(n.Life) })
	n.workers.Go(func() { n.growth.Run(n.Life) })
	n.workers.Go(func() { n.Scrubber.Run(n.Life) })
	n.workers.Go(n.repairGaps)
	return nil
}

func (n *Node) openStorage() (err error) {
	c := &n.Config
	roots := c.ArchiveRoots
	if len(roots) == 0 && c.DataDir != "" {
		dir, err := filepath.Abs(filepath.Join(c.DataDir, "archive"))
		if err != nil {
			return err
		}
		roots = []string{(&url.URL{Scheme: "file", Path: dir}).String()}
	}
	if n.roots, err = archive.NewRoots(roots); err != nil {
		return err
	}
	return n.openStore()
}

func (n *Node) openDisk() (disk.FS, error) {
	if n.Config.Disk != nil {
		return n.Config.Disk, nil
	}
	return disk.OpenDir(n.Config.DataDir)
}

func (n *Node) openStore() error {
	fs, err := n.openDisk()
	if err != nil {
		return err
	}
	options := n.Config.Store
	options.Watch = true
	options.CanRepair = func(store *tlog.Store) bool {
		id, err := identity.Load(store)
		return err == nil && id.Clustered
	}
	n.Store, err = tlog.Open(fs, options)
	if err != nil || n.Config.Disk != nil {
		return err
	}
	return disk.EndRebuilding(n.Config.DataDir)
}

func (c *Config) flags() identity.Flags {
	return identity.Flags{Name: c.Name, Address: c.Address, Peers: c.Peers, Join: c.Join, HasNetwork: c.Network != nil}
}

func (c *Config) mesh() mesh.Config {
	return mesh.Config{Network: c.Network, Address: c.Address, Peers: c.Peers, Join: c.Join, Logger: c.Logger}
}

// establishIdentity loads who this node is, or founds or enters a cluster. It reports how the last run ended.
func (n *Node) establishIdentity(ctx context.Context) (stoppedOnPurpose bool, err error) {
	c := &n.Config
	last, err := identity.Load(n.Store)
	if err != nil {
		return false, err
	}
	id, err := last.NextRun(c.flags())
	if err != nil {
		return false, err
	}
	now := c.Clock().UnixNano()
	root := meta.Attrs{Mode: 0o755, UID: c.Operator.UID, GID: c.Operator.GID, Atime: now, Mtime: now, Ctime: now}
	var wasMember error
	if id.Cluster == "" {
		if wasMember = n.checkMayFound(); wasMember != nil && c.Network == nil {
			return false, wasMember
		}
	}
	if id.Cluster == "" && c.Network == nil {
		id.Identity = mesh.Found(id.Identity, []catalog.Member{{Name: id.Name, Address: id.Address, Disk: id.Disk}}, root)
	}
	// The disk's name must be durable before any other node hears it.
	if err := id.Save(n.Store); err != nil {
		return false, err
	}
	if err := n.openLedger(id); err != nil {
		return false, err
	}
	if c.Network != nil {
		config := c.mesh()
		config.Ledger, config.JoinOnly = n.Ledger, wasMember != nil
		n.mesh = mesh.New(config, id.Identity)
	}
	if id.Cluster == "" {
		id.Identity, err = n.mesh.Enrol(ctx, root)
		if errors.Is(err, mesh.ErrNoCluster) {
			err = fmt.Errorf("%w: %w", err, wasMember)
		}
		if err != nil {
			return false, err
		}
		return false, n.saveEnrolment(id)
	}
	n.Identity = id
	return last.StoppedOnPurpose, nil
}

func (n *Node) saveEnrolment(id identity.Identity) error {
	if err := n.Store.RaiseVersion(n.mesh.Version()); err != nil {
		return err
	}
	id.Clustered = len(id.Seeds) > 1
	n.Identity = id
	if err := id.Save(n.Store); err != nil {
		return err
	}
	err := n.openLedger(id)
	n.mesh.SetLedger(n.Ledger)
	return err
}

func (n *Node) watchDisk() {
	select {
	case <-n.Store.Failed():
		n.stop(n.Store.Err())
	case <-n.Life.Done():
	}
}

// HasPeers reports whether the cluster has other members.
func (n *Node) HasPeers() bool { return len(n.Nodes.Current()) > 1 }
