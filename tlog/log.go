package tlog

import (
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// HardState is the state that Raft persists besides the entries.
type HardState struct {
	_                  struct{} `cbor:",toarray"`
	Term, Vote, Commit uint64
}

// TailState says whether a log has a suspect tail: whether recovery may have truncated acknowledged entries.
type TailState uint8

// The tail states are ordered from the least suspect to the most.
const (
	Intact  TailState = iota // recovery truncated nothing
	Torn                     // the last write was truncated: it probably never completed, but may have been corrupted later
	Damaged                  // a write that is known to have completed was truncated
)

// Segment is the range of one segment file. Segments form the first index level.
type Segment struct {
	_     struct{} `cbor:",toarray"`
	Start Point
	End   Point
}

// Snapshot is the owner's state once it has applied the entries up to Index.
type Snapshot struct {
	Index uint64
	State []byte
}

type termStart struct {
	_           struct{} `cbor:",toarray"`
	Index, Term uint64
}

// Log is one replica's entries. Reads may run concurrently with each other and with one writer.
type Log struct {
	store   *Store
	id      ID
	replica atomic.Uint64

	// writing serialises writers, and guards the fields in this group.
	writing   chanMutex
	batch     uint64     // the last journal batch that holds a write of this log
	lastBlock []byte     // the live file's partial last block, if it is cached
	linked    bool       // the live file's directory entry is durable
	cutFiles  []string   // files of truncated bytes that recovery saved; they are deleted with the log
	cut       TailState  // what recovery found after the last valid frame
	replayed  int64      // the end of the frames that recovery copied from the journal, whose writes had completed
	pending   []disk.Row // to be staged with the log's next row

	// The fields in this group change under both writing and mu, so either lock is enough to read them.
	mu      sync.Mutex
	sealed  []Segment
	points  []Point // of the live segment, from its start
	end     Point
	unsaved []byte // the live segment's last bytes, which only the journal has on disk
	terms   []termStart
	removed bool
	// sealing holds the index points of the newest sealed segment until they are committed to the table.
	sealing []Point

	// mu alone guards the fields in this group.
	hard        HardState
	tail        TailState
	reach       *Reach // of a torn tail, if it is known
	staged      []disk.Row
	snapshotter func() *Snapshot
}

func segmentName(log ID, firstIndex uint64) string {
	return fmt.Sprintf("%016x-%016x.tlog", uint64(log), firstIndex)
}

// splitSegmentName is the inverse of segmentName.
func splitSegmentName(name string) (log ID, firstIndex uint64, ok bool) {
	_, err := fmt.Sscanf(name, "%x-%x.tlog", &log, &firstIndex)
	return log, firstIndex, err == nil && name == segmentName(log, firstIndex)
}

// SegmentNames returns the names of the log's files, oldest first.
func (l *Log) SegmentNames() (names []string) {
	sealed, live := l.Segments()
	for _, segment := range sealed {
		names = append(names, segmentName(l.id, segment.Start.Index))
	}
	return append(names, segmentName(l.id, live.Start.Index))
}

func (l *Log) liveName() string { return segmentName(l.id, l.points[0].Index) }

// blank reports whether the log has no entries yet.
func (l *Log) blank() bool { return len(l.terms) == 0 }

// ID is the log's id.
func (l *Log) ID() ID { return l.id }

// Replica returns the replica id that the log was created with, or 0 if damage destroyed all but the log's
// id.
func (l *Log) Replica() uint64 { return l.replica.Load() }

// Bounds returns the points before the first entry and after the last. Both are zero while the log is blank.
func (l *Log) Bounds() (start, end Point) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.blank() {
		return Point{}, Point{}
	}
	return l.segment(0).Start, l.end
}

// segment returns the i-th segment, where the live one follows the sealed ones.
func (l *Log) segment(i int) Segment {
	if i < len(l.sealed) {
		return l.sealed[i]
	}
	return Segment{Start: l.points[0], End: l.end}
}

// Segments returns the sealed segments, which the caller must not change, and the live one.
func (l *Log) Segments() (sealed []Segment, live Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.blank() {
		return nil, Segment{}
	}
	return slices.Clip(l.sealed), l.segment(len(l.sealed))
}

// Term returns the term of an entry, and 0 if the log does not hold it.
func (l *Log) Term(index uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.blank() || index >= l.end.Index || index < l.segment(0).Start.Index {
		return 0
	}
	return l.terms[l.termsUpTo(index)-1].Term
}

// termsUpTo counts the terms that begin at or before an index.
func (l *Log) termsUpTo(index uint64) int {
	return sort.Search(len(l.terms), func(i int) bool { return l.terms[i].Index > index })
}

// HardState returns Raft's state, with a commit index no later than the last entry.
func (l *Log) HardState() HardState {
	l.mu.Lock()
	defer l.mu.Unlock()
	hard := l.hard
	hard.Commit = min(hard.Commit, l.end.Index-1)
	if l.blank() {
		hard.Commit = 0
	}
	return hard
}

// SetCommit notes that the entries up to index, which the log holds, are committed. It is saved with the next flush.
func (l *Log) SetCommit(index uint64) {
	l.mu.Lock()
	l.hard.Commit = max(l.hard.Commit, index)
	l.mu.Unlock()
	l.store.markDirty(l, 0)
}

// Tail says whether the log may have lost entries.
func (l *Log) Tail() TailState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tail
}

// TrustTail clears a suspect tail. The owner calls it once it knows that the log has every entry it
// acknowledged.
func (l *Log) TrustTail() {
	l.mu.Lock()
	l.tail, l.reach = Intact, nil
	l.mu.Unlock()
	l.store.markDirty(l, 0)
}

// SetSnapshotter registers a function that each flush calls for the owner's state, so that a restart need not
// apply the whole live segment. The function may return nil.
func (l *Log) SetSnapshotter(snapshotter func() *Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.snapshotter = snapshotter
}

// Snapshot returns the state that was saved last, if the entries after it are still here.
func (l *Log) Snapshot() (snapshot Snapshot, ok bool) {
	found, err := l.store.getRow(rowKey(appliedKey, uint64(l.id)), &snapshot)
	// A damaged row can be ignored, because the owner can start from the segment's checkpoint instead.
	return snapshot, found && err == nil && l.Term(snapshot.Index) != 0
}

// indexEntry adds an entry that is already on disk to the live segment's index.
func (l *Log) indexEntry(e *Entry, run *Run) error {
	before := l.end
	if err := l.end.pass(e, run, nil); err != nil {
		return err
	}
	if before.Byte == 0 {
		start := l.end
		start.Index, start.Byte = e.Index, 0
		l.points = []Point{start}
	} else if before.Byte-l.points[len(l.points)-1].Byte >= int64(l.store.options.IndexBytes) {
		l.points = append(l.points, before)
	}
	if len(l.terms) == 0 || l.terms[len(l.terms)-1].Term != e.Term {
		l.terms = append(l.terms, termStart{Index: e.Index, Term: e.Term})
	}
	return nil
}
