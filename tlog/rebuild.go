package tlog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Remains is what a disk had besides its segments when its table was given up.
type Remains struct {
	// Table has the rows of the old table that could be read. It may be out of date, or another node's.
	// Its files are not used.
	Table disk.FS
	// Journals has the content of each of JournalNames, and nil for a file that is missing.
	Journals [][]byte
}

// Rebuilt says what a rebuild has made of the remains.
type Rebuilt struct {
	// Replicas has each log's replica id, where the journal or the old table had it.
	Replicas map[ID]uint64
	// JournalLost says that writes which had reached only the journal may be missing. Every log's tail is then Damaged.
	JournalLost bool
	// SetAside has the files that fit no log.
	SetAside []string
}

// Rebuild makes a store from the segments on a disk that has an empty table and none of TableCompanions. It reads all of them.
// The logs have no replica ids, which Store.Create can give them, and have forgotten their votes. They take
// all their entries for committed, so each must from then on be the only replica of its group.
//
// The old journal only extends the segments. The old table counts if it agrees with them, and then only where it
// knows of entries that they have lost, which thus keep their numbers and are reported as damage.
func Rebuild(ctx context.Context, fs disk.FS, remains Remains, options Options) (*Store, Rebuilt, error) {
	names, err := fs.List()
	if err != nil {
		return nil, Rebuilt{}, err
	}
	blank := &seeminglyEmpty{FS: fs}
	s, err := Open(blank, options)
	if err != nil {
		return nil, Rebuilt{}, err
	}
	blank.revealed.Store(true)
	r := &rebuild{store: s, Rebuilt: Rebuilt{Replicas: map[ID]uint64{}}}
	if err := r.run(ctx, names, remains); err != nil {
		return nil, Rebuilt{}, errors.Join(err, s.Close())
	}
	return s, r.Rebuilt, nil
}

// seeminglyEmpty leaves files out of a disk's listing, so that a new store can be made beside them.
type seeminglyEmpty struct {
	disk.FS
	revealed atomic.Bool
}

func (e *seeminglyEmpty) List() ([]string, error) {
	if !e.revealed.Load() {
		return nil, nil
	}
	return e.FS.List()
}

type rebuild struct {
	Rebuilt
	store   *Store
	journal *oldJournal
	old     *Store // has only the old table's logs, and none if that is not this disk's
}

func (r *rebuild) run(ctx context.Context, names []string, remains Remains) (err error) {
	if r.journal, err = r.store.readOldJournal(remains.Journals); err != nil {
		return err
	}
	r.JournalLost = r.journal.lost
	files := map[ID][]uint64{}
	for _, name := range names {
		if id, index, ok := splitSegmentName(name); ok {
			files[id] = append(files[id], index)
		}
	}
	if err := r.loadOldTable(remains.Table); err != nil {
		return err
	}
	for id, records := range r.journal.records {
		if files[id] == nil && r.journal.recent[id] && slices.ContainsFunc(records, func(r journalRecord) bool { return r.byte == 0 }) {
			files[id] = []uint64{}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(files)) {
		if err := r.rebuildLog(ctx, id, files[id]); err != nil {
			return err
		}
	}
	return r.setAsideUnused(names)
}

// loadOldTable takes the logs of the old table, if its salt or its logs' first segments show that it is this disk's.
func (r *rebuild) loadOldTable(table disk.FS) error {
	r.old = &Store{fs: table, logs: map[ID]*Log{}}
	version, _ := table.Get(rowKey(versionKey)) // What cannot be read of the old table is done without.
	number, unknown := parseVersion(version)
	var row storeRow
	found, err := r.old.getRow(rowKey(storeKey), &row)
	switch {
	case !found || err != nil:
		return nil
	case len(version) == 4 && unknown != nil:
		return unknown
	}
	_ = r.old.loadLogs()
	if ours := uint32(row.Salt) == r.journal.salt || r.journal.last == 0 && r.oldTableFits(); !ours {
		clear(r.old.logs)
		return nil
	}
	r.JournalLost = r.JournalLost || r.journal.last < row.Flushed
	return r.store.RaiseVersion(number)
}

// oldTableFits reports whether the old table's logs mostly have the same times as the segments, at the same places.
func (r *rebuild) oldTableFits() bool {
	balance := 0
	for _, old := range r.old.logs {
		if old.blank() || old.end.Time == 0 || old.end.Byte == 0 {
			continue
		}
		l := &Log{store: r.store, id: old.id}
		l.restartAt(old.points[0])
		if size, err := r.store.files.size(l.liveName()); err != nil || size < old.end.Byte || l.scanTail(old.end.Byte) != nil {
			continue
		}
		if l.end == old.end {
			balance++
		} else {
			balance--
		}
	}
	return balance > 0
}

// segmentsOf returns the first index of each segment that a log should have, given those that have files.
func (r *rebuild) segmentsOf(id ID, files []uint64) []uint64 {
	starts := slices.Sorted(slices.Values(files))
	add := func(index uint64) {
		if len(files) == 0 || index > starts[0] { // Earlier ones have been trimmed.
			starts = append(starts, index)
		}
	}
	for _, record := range r.journal.records[id] {
		if record.byte == 0 {
			add(record.segment)
		}
	}
	if old := r.old.logs[id]; old != nil && !old.blank() && len(files) > 0 {
		for i := range len(old.sealed) + 1 {
			add(old.segment(i).Start.Index)
		}
	}
	slices.Sort(starts)
	return slices.Compact(starts)
}

func (r *rebuild) rebuildLog(ctx context.Context, id ID, files []uint64) error {
	l := &Log{store: r.store, id: id, writing: newChanMutex(), linked: true}
	for _, index := range r.segmentsOf(id, files) {
		if index < l.end.Index { // Its checkpoint was never committed.
			continue
		}
		next, err := r.scanSegment(l, index)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if next.end.Byte == 0 {
			if slices.Contains(files, index) {
				l.tail = Damaged // It is unreadable. That does not count if a later segment follows.
			}
			continue
		}
		if !l.blank() {
			if err := l.sealBefore(next.points[0]); err != nil {
				return err
			}
		}
		l.points, l.end, l.terms = next.points, next.end, next.terms
		l.tail, l.cut = next.tail, next.cut
	}
	if l.blank() {
		return nil
	}
	if l.cut != Intact { // With no saved end, a file that has been cut short looks like a torn write.
		l.cut, l.tail = Damaged, Damaged
	}
	if r.JournalLost || r.journal.spoiled[id] {
		l.tail = Damaged
	}
	r.inherit(l)
	if err := errors.Join(l.cutTail(), r.store.fs.SyncDir()); err != nil {
		return err
	}
	r.store.mu.Lock()
	r.store.logs[id] = l
	r.store.mu.Unlock()
	return l.Flush()
}

// inherit gives a log its Raft state, and what the remains know of it besides its entries.
func (r *rebuild) inherit(l *Log) {
	l.hard = HardState{Term: l.Term(l.end.Index - 1), Commit: l.end.Index - 1}
	if old := r.old.logs[l.id]; old != nil {
		r.Replicas[l.id] = old.Replica()
		if old.tail == Damaged {
			l.tail = Damaged
		}
		if snapshot, ok := old.Snapshot(); ok && l.Term(snapshot.Index) == old.Term(snapshot.Index) {
			l.pending = append(l.pending, newRow(rowKey(appliedKey, uint64(l.id)), snapshot))
		}
	}
	if records := r.journal.records[l.id]; len(records) > 0 {
		r.Replicas[l.id] = records[len(records)-1].replica
	}
}

// scanSegment returns a log that has, as its live segment, the one that follows another log's entries.
func (r *rebuild) scanSegment(before *Log, index uint64) (*Log, error) {
	l := &Log{store: r.store, id: before.id}
	l.restartAt(Point{Index: index})
	if index == before.end.Index {
		l.restartAt(before.end)
		l.terms = slices.Clone(before.terms)
	}
	if err := r.extend(l); err != nil {
		return nil, err
	}
	if r.restoreLost(l) {
		// The lost bytes become zeros, so that the file has the length that the table says.
		if size, err := r.store.files.size(l.liveName()); err != nil {
			return nil, err
		} else if size < l.end.Byte {
			if err := l.cutFile(); err != nil {
				return nil, err
			}
		}
		if err := r.extend(l); err != nil {
			return nil, err
		}
		l.tail = Damaged
	}
	if index != before.end.Index {
		l.terms = slices.Concat(before.terms, l.terms)
	}
	return l, nil
}

// extend adds to a log all that its live segment and the journal have after its end.
func (r *rebuild) extend(l *Log) error {
	for {
		size, err := r.store.files.size(l.liveName())
		if err != nil {
			return err
		}
		if l.cut, err = l.findEnd(size); err != nil {
			return err
		}
		frames, stranded := r.journal.framesFrom(l)
		if len(frames) == 0 || l.end.Byte < l.replayed {
			l.tail = l.cut
			if stranded {
				l.tail = Damaged
			}
			return nil
		}
		if err := l.overwrite(l.liveName(), frames, l.end.Byte); err != nil {
			return err
		}
		l.replayed = l.end.Byte + int64(len(frames))
	}
}

// restoreLost gives a live segment the old table's index if that goes further, and reports whether it did.
func (r *rebuild) restoreLost(l *Log) bool {
	old := r.old.logs[l.id]
	for i := 0; old != nil && !old.blank() && i <= len(old.sealed); i++ {
		segment := old.segment(i)
		replaced := l.end.Byte > 0 && old.Term(l.end.Index-1) != l.Term(l.end.Index-1)
		if segment.Start.Index != l.points[0].Index || segment.End.Index <= l.end.Index || replaced {
			continue
		}
		for _, term := range old.terms[old.termsUpTo(l.end.Index)-1 : old.termsUpTo(segment.End.Index-1)] {
			if l.blank() || term.Term > l.terms[len(l.terms)-1].Term {
				l.terms = append(l.terms, termStart{Index: max(term.Index, l.end.Index), Term: term.Term})
			}
		}
		l.points, l.end = slices.Clone(old.points), segment.End
		if i < len(old.sealed) {
			l.points = old.sealedPoints(segment)
		}
		return true
	}
	return false
}

// sealBefore seals the live segment so that it ends where the next begins. Entries that it lacks are then damage.
func (l *Log) sealBefore(next Point) error {
	if next.Index > l.end.Index {
		size, err := l.store.files.size(l.liveName())
		if err != nil {
			return err
		}
		l.points = append(l.points, l.end)
		next.Byte = max(size, l.end.Byte+frameHeaderBytes)
		l.end = next
		if err := l.cutFile(); err != nil { // The file can only grow.
			return err
		}
	}
	l.store.files.drop(l.liveName(), disk.Write)
	segment := l.segment(len(l.sealed))
	segmentKey, pointsKey := l.segmentKeys(segment)
	l.pending = append(l.pending, newRow(segmentKey, segment), newRow(pointsKey, l.points))
	l.sealed = append(l.sealed, segment)
	return nil
}

func (r *rebuild) setAsideUnused(names []string) error {
	used := map[string]bool{}
	for _, l := range r.store.Logs() {
		for _, name := range l.SegmentNames() {
			used[name] = true
		}
	}
	for _, name := range names {
		if _, _, ok := splitSegmentName(name); ok && !used[name] {
			r.store.files.drop(name, disk.Read, disk.Write)
			r.SetAside = append(r.SetAside, name)
		}
	}
	if len(r.SetAside) == 0 {
		return nil
	}
	_, err := r.store.fs.SetAside(r.SetAside...)
	return err
}
