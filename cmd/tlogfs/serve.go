package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api"
	"github.com/tlogfs/tlogfs/engine/api/socket"
	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/metrics"
	"github.com/tlogfs/tlogfs/engine/network"
	mountserver "github.com/tlogfs/tlogfs/engine/remote/server"
	"github.com/tlogfs/tlogfs/fs"
	"github.com/tlogfs/tlogfs/tlog"
)

const readyLine = "tlogfs ready"

type serveCommand struct {
	Data       string `required:"" env:"TLOGFS_DATA" placeholder:"DIR" help:"Where the node keeps its data."`
	Mount      string `env:"TLOGFS_MOUNT" placeholder:"DIR" help:"Where to mount. Without it the node only stores."`
	AllowOther bool   `env:"TLOGFS_ALLOW_OTHER" help:"Let other users into the mount."`
	protection

	Name      string   `env:"TLOGFS_NAME" group:"Cluster" help:"This node's name, which is also its certificate's."`
	Listen    string   `env:"TLOGFS_LISTEN" group:"Cluster" placeholder:"HOST:PORT" help:"Where to listen for nodes and clients."`
	Advertise string   `env:"TLOGFS_ADVERTISE" group:"Cluster" placeholder:"HOST:PORT" help:"Where other nodes reach this one, if not at --listen."`
	Certs     string   `env:"TLOGFS_CERTS" group:"Cluster" placeholder:"DIR" help:"The directory that 'tlogfs certs' made."`
	Peers     []string `env:"TLOGFS_PEERS" group:"Cluster" placeholder:"NAME=HOST:PORT" help:"All the founders of the cluster, this node too."`
	Join      string   `env:"TLOGFS_JOIN" group:"Cluster" placeholder:"HOST:PORT" help:"A member of the running cluster to join."`

	ArchiveRoot      []string `env:"TLOGFS_ARCHIVE_ROOT" sep:"none" placeholder:"URL" help:"Where archives may go; repeatable, or separated by spaces. The first is the default."`
	FailureGrace     duration `env:"TLOGFS_FAILURE_GRACE" default:"5m" help:"How long a node may be unreachable before its replicas are lost."`
	MaintenanceGrace duration `env:"TLOGFS_MAINTENANCE_GRACE" default:"1h" help:"The same for a node that was stopped with SIGTERM."`
	WriteTimeout     duration `env:"TLOGFS_WRITE_TIMEOUT" default:"30s" help:"How long to wait for a quorum before EIO; 0 waits for ever."`
	SegmentSize      size     `env:"TLOGFS_SEGMENT_SIZE" default:"64MiB" help:"The size at which a log begins a new segment."`
	MaxOpenSegments  int      `env:"TLOGFS_MAX_OPEN_SEGMENTS" default:"128" help:"How many segment files may be open at once, within a quarter of the limit on descriptors."`
	RebuildRate      size     `env:"TLOGFS_REBUILD_RATE" default:"128MiB" help:"Bytes a second that this node reads to fill new replicas."`
	ScrubInterval    duration `env:"TLOGFS_SCRUB_INTERVAL" default:"24h" help:"The pause between checks of all stored records; 0 is never."`
	Metrics          string   `env:"TLOGFS_METRICS" placeholder:"HOST:PORT" help:"Serve Prometheus metrics, health checks and profiles."`
}

func (c *serveCommand) Validate() error {
	clustered := c.Listen != "" || c.Certs != "" || c.Join != "" || c.Advertise != "" || len(c.Peers) > 0
	switch {
	case clustered && (c.Name == "" || c.Listen == "" || c.Certs == ""):
		return errors.New("a node in a cluster needs --name, --listen and --certs")
	case c.SegmentSize < 256 || c.SegmentSize > 1<<30:
		return errors.New("--segment-size must be from 256 bytes to 1GiB")
	case c.MaxOpenSegments < 2:
		return errors.New("--max-open-segments must be at least 2")
	case c.RebuildRate < 64<<10:
		return errors.New("--rebuild-rate must be at least 64KiB")
	case c.FailureGrace < duration(time.Second) || c.MaintenanceGrace < duration(time.Second):
		return errors.New("a grace period must be at least 1s")
	case c.Name != "":
		return certs.CheckName(c.Name)
	}
	return nil
}

func (c *serveCommand) config(logger *slog.Logger) (engine.Config, error) {
	config := engine.Config{
		DataDir: c.Data, Name: c.Name, Join: c.Join, Address: cmp.Or(c.Advertise, c.Listen), Logger: logger,

		FailureGrace:          time.Duration(c.FailureGrace),
		MaintenanceGrace:      time.Duration(c.MaintenanceGrace),
		WriteTimeout:          cmp.Or(time.Duration(c.WriteTimeout), engine.Never),
		ScrubInterval:         cmp.Or(time.Duration(c.ScrubInterval), engine.Never),
		SegmentBytes:          int64(c.SegmentSize),
		RebuildBytesPerSecond: int(c.RebuildRate),
	}
	config.Store.MaxOpenFiles = c.MaxOpenSegments
	for _, root := range c.ArchiveRoot {
		if words := strings.Fields(root); len(words) > 1 && strings.Contains(words[1], "://") {
			config.ArchiveRoots = append(config.ArchiveRoots, words...)
		} else {
			config.ArchiveRoots = append(config.ArchiveRoots, root)
		}
	}
	config.Peers = map[string]string{}
	for _, peer := range c.Peers {
		name, address, _ := strings.Cut(strings.TrimSpace(peer), "=")
		if _, _, err := net.SplitHostPort(address); err != nil || config.Peers[name] != "" {
			return config, fmt.Errorf("--peers: %q is not NAME=HOST:PORT, or its name is there twice", peer)
		}
		config.Peers[name] = address
	}
	if host, _, err := net.SplitHostPort(config.Address); len(c.Peers) == 0 && err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return config, fmt.Errorf("other nodes cannot dial %s; give --advertise", config.Address)
	}
	return config, nil
}

// checkMount refuses a mount that would need itself.
func (c *serveCommand) checkMount(archiveRoots []string) error {
	roots, err := archive.NewRoots(archiveRoots)
	if err != nil {
		return err
	}
	defer roots.Close()
	for _, dir := range append(roots.LocalDirs(), c.Data, filepath.Join(c.Data, "logs"), filepath.Join(c.Data, "archive")) {
		if below, err := filepath.Rel(fs.Resolve(c.Mount), fs.Resolve(dir)); err == nil && filepath.IsLocal(below) {
			return fmt.Errorf("%s is inside the mount point %s; data and archives must be outside it", dir, c.Mount)
		}
	}
	return nil
}

func (c *serveCommand) Run(ctx context.Context) (err error) {
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	tuneRuntime()
	config, err := c.config(logger)
	if err != nil {
		return usageError{err}
	}
	socketPath := socket.Path(fs.Resolve(c.Data))
	care, err := nodeStrays(c, socketPath, logger)
	if err != nil {
		return err
	}
	var mount *mounting
	if c.Mount != "" {
		if err := c.checkMount(config.ArchiveRoots); err != nil {
			return err
		}
		mount, err = prepareMount(c.Mount, fs.Options{
			Source: socketPath, Server: "the node with the data directory " + fs.Resolve(c.Data),
			AllowOther: c.AllowOther, Timeout: time.Duration(c.WriteTimeout), Logger: logger, MayHideFiles: care.served,
		})
		if err != nil {
			return err
		}
	}
	if care.served { // Opening the engine destroys the evidence by which a first release's mount point is known.
		care.takeNote()
	}
	startup := &startup{logger: logger}
	if !care.served && (c.Join != "" || len(c.Peers) > 1) { // A new member mounts nothing until the others are there.
		startup.limitWait()
	}
	monitor := metrics.New(&config, engine.BuildName())
	if c.Metrics != "" {
		stop, err := monitor.Serve(c.Metrics, logger)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer stop()
	}
	var listeners []net.Listener
	var mounts net.Listener
	if c.Listen != "" {
		identity, err := certs.Load(c.Certs, c.Name)
		if err != nil {
			return err
		}
		peers, err := network.ListenTLS(c.Listen, identity, logger)
		if err != nil {
			return err
		}
		config.Network = peers
		listeners = append(listeners, peers.API())
		mounts = peers.Mounts()
		monitor.WatchCertificate(identity.Expiry)
	}
	node, err := engine.Open(ctx, config)
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, tlog.ErrGaveUp)) {
		logger.Info("stopping before the start has finished", "error", err)
		return nil
	}
	if err != nil {
		return err
	}
	defer func() {
		// A store that has stopped the node gives the same reason again when it is closed.
		if closeErr := node.Close(); err == nil || closeErr != nil && closeErr.Error() != err.Error() {
			err = errors.Join(err, closeErr)
		}
	}()
	monitor.Watch(node)
	defer startup.explainWait(node)()

	// The engine has locked the data directory by now, so any socket in it is stale.
	local, err := socket.Listen(socketPath)
	if err != nil {
		return err
	}
	server := api.NewServer(node)
	apiFailed := make(chan error, 3)
	defer server.Close()
	for _, listener := range append(listeners, local) {
		go func() { apiFailed <- server.Serve(listener) }()
	}
	if mounts != nil {
		hosts := mountserver.New(node, logger)
		defer hosts.Close()
		monitor.WatchClientMounts(hosts.Mounts)
		go func() { apiFailed <- hosts.Serve(mounts) }()
	}

	if mount != nil {
		if err := mount.start(node.FileSystem(), node.Cluster().ID); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, mount.finish(ctx, logger)) }()
		defer care.start(node.FileSystem(), mount.mount.Bare())()
	} else {
		care.takeNote()
	}
	startup.limitWait()
	go func() {
		if node.Ready(ctx) == nil {
			care.awaitFirstPass(ctx)
			monitor.SetServing(true)
			startup.ready()
			fmt.Println(readyLine)
		}
	}()
	defer notifySystemd(daemon.SdNotifyStopping, logger)
	defer monitor.SetServing(false)
	select {
	case <-ctx.Done():
	case <-mount.ended():
	case err := <-apiFailed:
		return fmt.Errorf("serve the API: %w", err)
	case <-node.Done():
		return node.Err()
	}
	return nil
}
