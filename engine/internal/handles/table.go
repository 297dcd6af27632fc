// Package handles knows which logs are open for reading or writing.
//
// Opening a log costs no replication: each node keeps a Table of its own handles, and
// whoever is about to delete or trim a log takes a Census of all the nodes.
// The table's lock is a leaf.
package handles

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// Max bounds the readers and writers that are open on one node.
const Max = 65536

const (
	// The kernel releases a file a moment after close(2) has returned, so a count waits this long for a writer that may be closing.
	releaseDelay = time.Second
	// A count names at most this many readers, the slowest ones.
	maxHolders = 64
)

// Reader is an open reader's hold on a log: a temporary pointer.
type Reader struct {
	Log tlog.ID
	// Holder says who the reader is. Its Record is not used.
	Holder meta.Holder
	// Record is the first record that the reader may still want.
	Record atomic.Uint64

	hasRead atomic.Bool // since it was last counted
	// idleSince is when a count first found the reader behind, if it has not read since. The table's lock guards it.
	idleSince time.Time
}

// NoteRead says that the reader has been given records, and so is not idle.
func (r *Reader) NoteRead() {
	if !r.hasRead.Load() {
		r.hasRead.Store(true)
	}
}

// lapsed reports whether the reader has been behind, and has not read, for as long as a query allows.
// The time that it has spent at the log's end does not count, or a burst after a quiet hour would overtake a follower.
func (r *Reader) lapsed(q *rpc.Query, now time.Time) bool {
	if q.IdleAfter == 0 { // The query says nothing about idleness, so it must not restart the reader's time.
		return false
	}
	switch hasRead := r.hasRead.Swap(false); {
	case r.Record.Load() >= q.Next:
		r.idleSince = time.Time{}
		return false
	case hasRead || r.idleSince.IsZero():
		r.idleSince = now
	}
	return now.Sub(r.idleSince) >= q.IdleAfter
}

// Writer is an open writer.
type Writer struct {
	// Lineage is that of the log that the writer appends to. Only Table.MoveWriter may change it.
	Lineage tlog.ID
	// Name is the name that the writer opened.
	Name meta.Name
	// Flushed says that a descriptor was closed after the last write, so the handle may be about to be released.
	Flushed atomic.Bool
	// Reframed says that the log's framing may have changed since the writer last looked.
	Reframed atomic.Bool
	// Ended says that the log was deleted under the writer's own name, so that a new log of that name is not the writer's.
	Ended atomic.Bool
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

func (s *sets[H]) add(id tlog.ID, handle H) {
	if *s == nil {
		*s = sets[H]{}
	}
	if (*s)[id] == nil {
		(*s)[id] = map[H]struct{}{}
	}
	(*s)[id][handle] = struct{}{}
}

func (s sets[H]) remove(id tlog.ID, handle H) (found bool) {
	_, found = s[id][handle]
	delete(s[id], handle)
	if len(s[id]) == 0 {
		delete(s, id)
	}
	return found
}

// AddReader registers a reader, unless the node has too many handles.
func (t *Table) AddReader(r *Reader) error { return t.add(func() { t.readers.add(r.Log, r) }) }

// AddWriter registers a writer, unless the node has too many handles.
func (t *Table) AddWriter(w *Writer) error { return t.add(func() { t.writers.add(w.Lineage, w) }) }

// RemoveReader does nothing if the reader is not registered.
func (t *Table) RemoveReader(r *Reader) { t.remove(func() bool { return t.readers.remove(r.Log, r) }) }

// RemoveWriter does nothing if the writer is not registered.
func (t *Table) RemoveWriter(w *Writer) {
	t.remove(func() bool { return t.writers.remove(w.Lineage, w) })
}

func (t *Table) add(insert func()) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count >= Max {
		return errcode.TooMany.New("a node may have %d open handles; close some", Max)
	}
	insert()
	t.count++
	return nil
}

func (t *Table) remove(erase func() bool) {
	defer t.released.Notify()
	t.mu.Lock()
	defer t.mu.Unlock()
	if erase() {
		t.count--
	}
}

// EndWriters marks the writers of a log that has been deleted under the name that they opened.
func (t *Table) EndWriters(lineage tlog.ID, name meta.Name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for w := range t.writers[lineage] {
		if w.Name == name {
			w.Ended.Store(true)
		}
	}
}

// MoveWriter counts a writer for another lineage from now on.
func (t *Table) MoveWriter(w *Writer, lineage tlog.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writers.remove(w.Lineage, w) {
		w.Lineage = lineage
		t.writers.add(lineage, w)
	}
}

// Reframe makes the writers of a lineage look at its framing again before their next write.
func (t *Table) Reframe(lineage tlog.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for w := range t.writers[lineage] {
		w.Reframed.Store(true)
	}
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
		usage, allClosing = t.usageNow(&q)
		return usage.Writers == 0 || !allClosing || q.Intent != 0 // An intent holds up every lookup of the name.
	})
	return usage
}

func (t *Table) usageNow(q *rpc.Query) (usage rpc.Usage, allClosing bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for r := range t.readers[q.Log] {
		if r.lapsed(q, now) {
			continue
		}
		holder := r.Holder
		holder.Record = r.Record.Load()
		usage.Slowest = min(Needed(usage), holder.Record)
		usage.Readers++
		if q.Holders {
			usage.Holders = append(usage.Holders, holder)
		}
	}
	usage.Holders = slowest(usage.Holders)
	allClosing = true
	for w := range t.writers[q.Lineage] {
		if q.Name == nil || *q.Name == w.Name {
			usage.Writers++
			allClosing = allClosing && w.Flushed.Load()
		}
	}
	return usage, allClosing
}

func slowest(holders []meta.Holder) []meta.Holder {
	slices.SortFunc(holders, func(a, b meta.Holder) int { return cmp.Or(cmp.Compare(a.Record, b.Record), cmp.Compare(a.PID, b.PID)) })
	return holders[:min(len(holders), maxHolders)]
}

func merge(a, b rpc.Usage) rpc.Usage {
	sum := rpc.Usage{Writers: a.Writers + b.Writers, Readers: a.Readers + b.Readers, Holders: slowest(slices.Concat(a.Holders, b.Holders))}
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
