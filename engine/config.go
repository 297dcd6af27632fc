package engine

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/tlogfs/tlogfs/engine/descriptors"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/network"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Never, as a WriteTimeout or a ScrubInterval, turns it off.
const Never time.Duration = -1

// Config sets up a node. Only DataDir is required: every other zero value means the default, which is one node by itself.
type Config struct {
	DataDir string
	// Name is the node's name. A node that is alone keeps the one it had, or takes the host's.
	Name string

	// Network connects the node to others, and the engine closes it.
	Network network.Network
	// Address is where other nodes reach this one.
	Address string
	// Peers has the addresses of all the founders by name, to found a cluster.
	Peers map[string]string
	// Join is the address of a member, to join a running cluster.
	Join string

	// ArchiveRoots are the URLs below which archives may go. With none, a node that is alone uses DataDir/archive.
	ArchiveRoots []string
	// FailureGrace is how long a node may be unreachable before its replicas count as lost: 5 minutes.
	FailureGrace time.Duration
	// MaintenanceGrace is the same for a node that was stopped on purpose: 1 hour.
	MaintenanceGrace time.Duration
	// WriteTimeout is how long a call waits for a quorum: 30 seconds.
	WriteTimeout time.Duration
	// ScrubInterval is the pause between checks of everything on the disk: 24 hours.
	ScrubInterval time.Duration
	// SegmentBytes is the size at which a log begins a new segment: 64 MiB.
	SegmentBytes int64
	// RebuildBytesPerSecond bounds what this node reads to fill new replicas: 128 MiB.
	RebuildBytesPerSecond int
	// Store tunes the storage of logs.
	Store tlog.Options

	// Logger is slog.Default if it is nil.
	Logger *slog.Logger
	// OnAppend, if set, is told of each batch of records that this node has sent. It must not block.
	OnAppend func(took time.Duration, records uint64, bytes int, err error)

	// Disk and Clock stand in for DataDir and time.Now in tests. The engine closes Disk.
	Disk  disk.FS
	Clock func() time.Time
}

func (c Config) withDefaults() (node.Config, error) {
	switch {
	case c.DataDir == "" && c.Disk == nil:
		return node.Config{}, errors.New("the configuration has no DataDir")
	case c.FailureGrace < 0 || c.MaintenanceGrace < 0 || c.SegmentBytes < 0 || c.RebuildBytesPerSecond < 0:
		return node.Config{}, errors.New("the configuration has a negative grace period, segment size or rebuild rate")
	}
	if err := descriptors.Check(); err != nil {
		return node.Config{}, err
	}
	c.Store.MaxOpenFiles = min(cmp.Or(c.Store.MaxOpenFiles, tlog.DefaultMaxOpenFiles), descriptors.OfProcess().Segments)
	if c.Clock == nil {
		c.Clock = time.Now
	}
	return node.Config{
		Build:   rpc.Build{Version: tlog.LatestVersion, Name: BuildName()},
		DataDir: c.DataDir, Name: c.Name, Network: c.Network, Address: c.Address, Peers: c.Peers, Join: c.Join,
		ArchiveRoots: c.ArchiveRoots, Store: c.Store, Disk: c.Disk, Clock: c.Clock, OnAppend: c.OnAppend,

		FailureGrace:          cmp.Or(c.FailureGrace, 5*time.Minute),
		MaintenanceGrace:      cmp.Or(c.MaintenanceGrace, time.Hour),
		WriteTimeout:          max(0, cmp.Or(c.WriteTimeout, 30*time.Second)),
		ScrubInterval:         max(0, cmp.Or(c.ScrubInterval, 24*time.Hour)),
		SegmentBytes:          cmp.Or(c.SegmentBytes, 64<<20),
		RebuildBytesPerSecond: cmp.Or(c.RebuildBytesPerSecond, 128<<20),
		Logger:                cmp.Or(c.Logger, slog.Default()),
		Operator:              meta.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())},
	}, nil
}
