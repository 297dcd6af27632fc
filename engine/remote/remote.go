// Package remote is a vfs.FileSystem for a host that is no member of the cluster. It has no rule about files: it takes each
// call to a node, where package server applies it.
//
// A mount keeps a link to every member. One of them is its home, which serves names and reports changes. All its handles of
// one log form a site, which lives on one node. When a link fails, each of its sites resumes its handles on another node
// from their last states, and the calls that had no answer are made again as retries.
//
// Locks are taken in this order: FileSystem.mu, site.mu, pool.mu, link.mu. handle.saving comes before handle.mu, and the
// rest are leaves, but for that of a readAhead, which is held across calls.
package remote

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// maxLocations bounds the logs whose nodes a mount remembers.
const maxLocations = 4 << 10

var errClosed = errcode.Unavailable.New("the mount's connections have been closed")

// Config says which cluster to use, and how.
type Config struct {
	// Addresses are those of some members. The others are learned from any one.
	Addresses []string
	// Dial returns a connection on which the node knows the mount's certificate.
	// An error with the code Denied says that trying again is of no use until a certificate is replaced.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Mount tells this mount from all others with the same certificate. A daemon that takes a mount over gives the same.
	Mount string
	// Path is the directory that becomes the root. If it is empty, that is the top of what the certificate allows.
	Path     string
	ReadOnly bool
	// WriteTimeout is how long a call waits for a node and a quorum. 0 waits for ever.
	WriteTimeout time.Duration
	// Logger is slog.Default if it is nil.
	Logger *slog.Logger
	// OnWrite, if set, is told of each write that has ended. It must not block.
	OnWrite func(took time.Duration, bytes int, err error)
}

// FileSystem implements vfs.FileSystem, which documents its methods.
type FileSystem struct {
	config    Config
	life      context.Context
	stop      context.CancelFunc
	pool      *pool
	events    *events
	reasons   *reasons
	locations *lru.Cache[tlog.ID, *wire.Location]
	space     atomic.Pointer[vfs.Space] // the last that a node gave
	// hasRead says that some program has listed a directory, or opened a file for reading.
	hasRead atomic.Bool

	retries, resumes atomic.Uint64

	mu    sync.Mutex
	sites map[tlog.ID]*site
}

var _ vfs.FileSystem = (*FileSystem)(nil)

// Dial returns once a node has accepted the mount. It fails if the nodes refuse it, if none can be reached
// for some seconds, or if those that can have no quorum for the write timeout.
func Dial(ctx context.Context, config Config) (*FileSystem, error) {
	if len(config.Addresses) == 0 || config.Dial == nil {
		return nil, errors.New("the configuration has no Addresses or no Dial")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	f := &FileSystem{config: config, reasons: newReasons(), sites: map[tlog.ID]*site{}}
	f.life, f.stop = context.WithCancel(context.Background())
	f.locations, _ = lru.New[tlog.ID, *wire.Location](maxLocations) // It fails only for a size below 1.
	f.events = newEvents(f.interestIn)
	f.pool = newPool(f.life, &f.config, f.events, f.linksChanged)
	f.pool.workers.Go(func() { f.events.growth.passOnLikely(f.life) })
	f.pool.workers.Go(func() { f.events.growth.passOnUnlikely(f.life) })
	if err := f.pool.start(ctx); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close ends the connections, and closes no handle. The nodes keep those for some seconds, in which another daemon may resume them.
func (f *FileSystem) Close() {
	f.stop()
	f.pool.workers.Wait()
}

// Cluster returns the cluster's id.
func (f *FileSystem) Cluster() string { return f.pool.first.Load().Cluster }

// Top returns the path of the root in the whole tree.
func (f *FileSystem) Top() string { return f.pool.first.Load().Path }

// Ready returns nil if the mount has a link to a node with a quorum, and otherwise says why not.
func (f *FileSystem) Ready() error {
	if home := f.pool.choose(nil); home != nil && home.hasQuorum() {
		return nil
	}
	return errcode.Unavailable.New("%s", f.pool.trouble())
}

// Stats are figures for monitoring.
type Stats struct {
	// Nodes counts the nodes that the mount has a link to, and Handles its open files.
	Nodes, Handles int
	// Retries counts the calls that were made again, and Resumes the handles that were moved to a node.
	Retries, Resumes uint64
}

// Stats returns the present figures.
func (f *FileSystem) Stats() Stats {
	stats := Stats{Nodes: len(f.pool.all()), Retries: f.retries.Load(), Resumes: f.resumes.Load()}
	for _, s := range f.allSites() {
		stats.Handles += len(s.all())
	}
	return stats
}

// linksChanged moves the sites whose links have failed, without waiting for a call, so that their locks and holds do not lapse.
func (f *FileSystem) linksChanged(newHome bool) {
	var read []tlog.ID
	for _, s := range f.allSites() {
		s.check()
		if newHome && s.readers.Load() > 0 {
			read = append(read, s.log)
		}
	}
	if len(read) > 0 {
		f.events.missed(read)
	}
}
