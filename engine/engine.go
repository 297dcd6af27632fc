package engine

import (
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/mesh"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

const (
	// maxQueuedBytes bounds the records that this node has taken from writers and not yet seen committed.
	maxQueuedBytes    = 24 << 20
	archiveCacheBytes = 48 << 20
)

// Engine is one running node.
type Engine struct {
	config   Config
	identity identity
	store    *tlog.Store
	host     *raftnode.Host
	mesh     *mesh.Mesh // nil while the node is alone
	catalog  *catalog.Catalog
	roots    *archive.Roots

	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	closing atomic.Bool

	sequence    atomic.Uint64
	slots       slots
	lanes       lanes
	handles     handles
	chores      chores
	growth      growth
	queuedBytes gauge
	readAheads  *semaphore.Weighted
	polls       singleflight.Group
	// flushedLocks holds each *Lock that has been Flushed and not released, by its owner.
	flushedLocks sync.Map
	// reviewSoon tells the upkeep that the catalogue or a link has changed.
	reviewSoon, catchUpSoon signal

	leaders      *lru.Cache[ID, raftnode.NodeID] // of logs with no replica here
	refusals     *lru.Cache[ID, string]
	archives     *lru.Cache[ID, *archive.Reader]
	archiveCache *archive.Cache

	archiveFailures, unrepaired atomic.Uint64
}

// signal wakes one goroutine, however often it is raised meanwhile.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // fails only for a size below 1
	return cache
}

// Open recovers the node's data and starts it. A node with an empty data
// directory and peers waits, for as long as ctx lasts, to enter the cluster.
func Open(ctx context.Context, config Config) (_ *Engine, err error) {
	e := &Engine{
		config: config, readAheads: semaphore.NewWeighted(8),
		reviewSoon: newSignal(), catchUpSoon: newSignal(), growth: growth{grew: newSignal()}, chores: newChores(),
		leaders: newLRU[ID, raftnode.NodeID](16 << 10), refusals: newLRU[ID, string](4 << 10),
		archives: newLRU[ID, *archive.Reader](64), archiveCache: archive.NewCache(archiveCacheBytes),
	}
	e.ctx, e.stop = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			e.stop(err)
			err = errors.Join(err, e.release())
		}
	}()
	if err := e.openStorage(); err != nil {
		return nil, err
	}
	if err := e.establishIdentity(ctx); err != nil {
		return nil, err
	}
	e.catalog = catalog.New(func() int64 { return e.host.Now().UnixNano() }, func() {
		e.host.PlacementChanged()
		e.reviewSoon.raise()
	})
	e.host = raftnode.NewHost(raftnode.Config{
		Node: e.identity.Node, Boot: e.identity.Boot, Store: e.store, Owner: owner{e},
		Logger: config.Logger, Clock: config.Clock, RebuildBytesPerSecond: config.RebuildBytesPerSecond,
	})
	// If the catalogue's log is damaged this fails, until a peer has repaired it.
	if _, err := e.host.Group(raftnode.SystemGroup); err != nil && e.mesh == nil {
		return nil, err
	}
	if e.mesh != nil {
		e.mesh.Start(e.identity.Identity, owner{e})
	}
	for _, loop := range []func(){e.watchDisk, e.review, e.catchUp, e.runChores, e.announceGrowth, e.scrub} {
		e.workers.Go(loop)
	}
	return e, nil
}

func (e *Engine) openStorage() (err error) {
	roots := e.config.ArchiveRoots
	if len(roots) == 0 && e.config.DataDir != "" {
		dir, err := filepath.Abs(filepath.Join(e.config.DataDir, "archive"))
		if err != nil {
			return err
		}
		roots = []string{(&url.URL{Scheme: "file", Path: dir}).String()}
	}
	if e.roots, err = archive.NewRoots(roots); err != nil {
		return err
	}
	fs := e.config.Disk
	if fs == nil {
		if fs, err = disk.OpenDir(e.config.DataDir); err != nil {
			return err
		}
	}
	e.store, err = tlog.Open(fs, e.config.Store)
	return err
}

func (e *Engine) watchDisk() {
	select {
	case <-e.store.Failed():
		e.stop(e.store.Err())
	case <-e.ctx.Done():
	}
}

// Ready waits until the node has reached a quorum and has the whole catalogue.
func (e *Engine) Ready(ctx context.Context) error {
	return e.retry(ctx, func() error { return e.barrier(ctx, raftnode.SystemGroup) })
}

// Done is closed when the node has stopped working, because it was closed, its disk failed or the cluster removed it.
func (e *Engine) Done() <-chan struct{} { return e.ctx.Done() }

// Err says why Done is closed.
func (e *Engine) Err() error { return context.Cause(e.ctx) }

// Name is this node's name.
func (e *Engine) Name() string { return e.identity.Name }

// Cluster is the id that the cluster was given when it was founded.
func (e *Engine) Cluster() string { return e.identity.Cluster }

// Operator is the user who runs this node.
func (e *Engine) Operator() Caller { return e.config.Operator }

// Now is the cluster's time.
func (e *Engine) Now() time.Time { return e.host.Now() }

// Space returns the room that this node has left for records, and the size of its disk.
func (e *Engine) Space() (freeBytes, totalBytes uint64) { return e.store.Space() }

// NameCount is how many logs, directories and symlinks there are.
func (e *Engine) NameCount() int { return e.catalog.Count() }

// sleep reports whether the node is still running after a pause.
func (e *Engine) sleep(pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-e.ctx.Done():
		return false
	}
}
