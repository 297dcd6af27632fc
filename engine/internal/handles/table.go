// Package handles knows which logs are open for reading or writing.
//
// Opening a log costs no replication: each node keeps a Table of its own handles, and
// whoever is about to delete or trim a log takes a Census of all the nodes.
// The table's lock is a leaf.
package handles

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// Max bounds the readers and writers that are open on one node.
const Max = 65536

// The kernel releases a file a moment after close(2) has returned, so a count waits this long for a writer that may be closing.
const releaseDelay = time.Second

// Reader is an open reader's hold on a log: a temporary pointer.
type Reader struct {
	Log tlog.ID
	// Record is the first record that the reader may still want.
	Record atomic.Uint64
}

// Writer is an open writer.
type Writer struct {
	Log, Lineage tlog.ID
	// FollowsRotation says that the writer also counts for the log's successors.
	FollowsRotation bool
	// Flushed says that a descriptor was closed after the last write, so the handle may be about to be released.
	Flushed atomic.Bool
}

// Table is the open handles of one node. The zero value is ready to use.
type Table struct {
	released notify.Broadcast

	mu      sync.Mutex
	count   int
	readers sets[*Reader] // by log
	writers sets[*Writer] // by lineage
}

type sets[H comparable] map[tlog.ID]map[H]struct{}

// AddReader registers a reader, unless the node has too many handles.
func (t *Table) AddReader(r *Reader) error { return add(t, &t.readers, r.Log, r) }

// AddWriter registers a writer, unless the node has too many handles.
func (t *Table) AddWriter(w *Writer) error { return add(t, &t.writers, w.Lineage, w) }

// RemoveReader does nothing if the reader is not registered.
func (t *Table) RemoveReader(r *Reader) { remove(t, &t.readers, r.Log, r) }

// RemoveWriter does nothing if the writer is not registered.
func (t *Table) RemoveWriter(w *Writer) { remove(t, &t.writers, w.Lineage, w) }

func add[H comparable](t *Table, all *sets[H], id tlog.ID, handle H) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count >= Max {
		return errcode.TooMany.New("a node may have %d open handles", Max)
	}
	if *all == nil {
		*all = sets[H]{}
	}
	if (*all)[id] == nil {
		(*all)[id] = map[H]struct{}{}
	}
	(*all)[id][handle] = struct{}{}
	t.count++
	return nil
}

func remove[H comparable](t *Table, all *sets[H], id tlog.ID, handle H) {
	defer t.released.Notify()
	t.mu.Lock()
	defer t.mu.Unlock()
	set := (*all)[id]
	if _, open := set[handle]; !open {
		return
	}
	delete(set, handle)
	if len(set) == 0 {
		delete(*all, id)
	}
	t.count--
}

// Count is the number of open handles.
func (t *Table) Count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count
}

// Usage counts the readers of a query's log and, if the query has a lineage, its writers.
func (t *Table) Usage(ctx context.Context, q rpc.Query) (usage rpc.Usage) {
	ctx, cancel := context.WithTimeout(ctx, releaseDelay)
	defer cancel()
	t.released.Await(ctx, func() bool {
		var allClosing bool
		usage, allClosing = t.usageNow(q)
		return usage.Writers == 0 || !allClosing
	})
	return usage
}

func (t *Table) usageNow(q rpc.Query) (usage rpc.Usage, allClosing bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for r := range t.readers[q.Log] {
		usage = merge(usage, rpc.Usage{Readers: 1, Slowest: r.Record.Load()})
	}
	allClosing = true
	for w := range t.writers[q.Lineage] {
		if w.FollowsRotation || w.Log == q.Log {
			usage.Writers++
			allClosing = allClosing && w.Flushed.Load()
		}
	}
	return usage, allClosing
}

func merge(a, b rpc.Usage) rpc.Usage {
	sum := rpc.Usage{Writers: a.Writers + b.Writers, Readers: a.Readers + b.Readers}
	if sum.Readers > 0 {
		sum.Slowest = min(Needed(a), Needed(b))
	}
	return sum
}

// Needed is the first record that some reader holds.
func Needed(usage rpc.Usage) uint64 {
	if usage.Readers == 0 {
		return math.MaxUint64
	}
	return usage.Slowest
}
