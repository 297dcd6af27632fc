package engine

import (
	"log/slog"
	"os"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/mesh"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

type (
	// ID names a log, a directory or a symlink for good, whatever it is called.
	ID = tlog.ID
	// Caller is the user on whose behalf something is done. The zero value is root.
	Caller = meta.Caller
	// Entry is a name and what it names. It must not be changed.
	Entry = catalog.Entry
)

// Root is the top directory.
const Root = catalog.Root

// Config sets up a node. Start from DefaultConfig.
type Config struct {
	DataDir string
	// Name is the node's name. A node that is alone keeps the one it had, or takes the host's.
	Name string

	// Network is nil for a node that is alone. The engine closes it.
	Network mesh.Network
	Address string            // where other nodes reach this one
	Peers   map[string]string // the founders' addresses by name, to found a cluster
	Join    string            // or a member's address, to join one

	// ArchiveRoots are where archives may go. With none, a node that is alone uses DataDir/archive.
	ArchiveRoots     []string
	FailureGrace     time.Duration
	MaintenanceGrace time.Duration
	WriteTimeout     time.Duration // 0 waits for ever
	SegmentBytes     int64
	// RebuildBytesPerSecond bounds what this node reads to fill new replicas.
	RebuildBytesPerSecond int
	// ScrubInterval is the pause between checks of everything on the disk; 0 is never.
	ScrubInterval time.Duration
	// Operator is the user who owns the root directory, manages nodes and may lift protect.
	Operator Caller

	Store tlog.Options
	// Disk, if set, stands in for DataDir. The engine closes it.
	Disk   disk.FS
	Clock  func() time.Time
	Logger *slog.Logger
	// OnAppend, if set, is told of each batch of records that this node has sent.
	OnAppend func(took time.Duration, records uint64, bytes int, err error)
}

// DefaultConfig is one node by itself, run by the current user.
func DefaultConfig(dataDir string) Config {
	return Config{
		DataDir:               dataDir,
		FailureGrace:          5 * time.Minute,
		MaintenanceGrace:      time.Hour,
		WriteTimeout:          30 * time.Second,
		SegmentBytes:          64 << 20,
		RebuildBytesPerSecond: 128 << 20,
		ScrubInterval:         24 * time.Hour,
		Operator:              Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())},
		Clock:                 time.Now,
		Logger:                slog.Default(),
	}
}
