package tlog

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// chooseSegment seals or unseals a segment as needed, so that e belongs in the live segment.
func (l *Log) chooseSegment(e *Entry) error {
	switch begins := e.beginsSegment(); {
	case begins && l.end.Byte > 0:
		return l.seal()
	case begins && l.blank():
		l.restartAt(Point{Index: e.Index})
	case !begins && l.end.Byte == 0:
		return l.unseal()
	}
	return nil
}

// restartAt begins an empty live segment.
func (l *Log) restartAt(start Point) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.restartLocked(start)
}

func (l *Log) restartLocked(start Point) {
	start.Byte = 0
	l.points, l.end = []Point{start}, start
	l.unsaved = nil
	l.lastBlock = nil
	l.linked = false
}

func (l *Log) segmentKeys(s Segment) (segment, points []byte) {
	return rowKey(segmentKey, uint64(l.id), s.Start.Index), rowKey(pointsKey, uint64(l.id), s.Start.Index)
}

func (l *Log) seal() error {
	if err := l.writeSegment(nil); err != nil {
		return err
	}
	l.store.files.drop(l.liveName(), disk.Write)
	segment := l.segment(len(l.sealed))
	segmentKey, pointsKey := l.segmentKeys(segment)
	l.pending = append(l.pending, newRow(segmentKey, segment), newRow(pointsKey, l.points))
	l.mu.Lock()
	l.sealed = append(l.sealed, segment)
	l.sealing = l.points
	l.restartLocked(l.end)
	l.mu.Unlock()
	err := l.save()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sealing = nil
	return err
}

// unseal makes the last sealed segment live again, because the checkpoint entry after it was never committed.
func (l *Log) unseal() error {
	if len(l.sealed) == 0 {
		return errors.New("a log must begin with a checkpoint")
	}
	empty := l.liveName()
	last := l.sealed[len(l.sealed)-1]
	points := l.sealedPoints(last)
	l.forgetRows(last)
	l.mu.Lock()
	l.sealed = slices.Clip(l.sealed[:len(l.sealed)-1])
	l.points, l.end = points, last.End
	l.lastBlock = nil
	l.linked = true
	l.mu.Unlock()
	if err := l.save(); err != nil {
		return err
	}
	return l.store.failIf(l.store.files.remove(empty))
}

// sealedPoints returns a sealed segment's index points. If their row is missing or damaged it returns only
// the segment's start, from which the whole segment can still be scanned.
func (l *Log) sealedPoints(s Segment) (points []Point) {
	l.mu.Lock()
	sealing := l.sealing
	l.mu.Unlock()
	if len(sealing) > 0 && sealing[0] == s.Start {
		return sealing
	}
	_, key := l.segmentKeys(s)
	if _, err := l.store.getRow(key, &points); err != nil || len(points) == 0 || points[0] != s.Start {
		return []Point{s.Start}
	}
	return points
}

func (l *Log) forgetRows(segments ...Segment) {
	for _, s := range segments {
		segmentKey, pointsKey := l.segmentKeys(s)
		l.pending = append(l.pending, disk.Row{Key: segmentKey}, disk.Row{Key: pointsKey})
	}
}

func (l *Log) removeFiles(segments []Segment) error {
	for _, s := range segments {
		if err := l.store.files.remove(segmentName(l.id, s.Start.Index)); err != nil {
			return l.store.failIf(err)
		}
	}
	return nil
}

// truncate durably removes the entries from index on. They are all in the live segment, because a leader
// proposes a checkpoint only when every earlier entry is committed.
func (l *Log) truncate(index uint64) error {
	if index < l.points[0].Index {
		return fmt.Errorf("entry %d is in a sealed segment and cannot be replaced", index)
	}
	if err := l.writeSegment(nil); err != nil {
		return err
	}
	end, err := l.pointBefore(index)
	if err != nil {
		return err
	}
	l.mu.Lock()
	kept := sort.Search(len(l.points), func(i int) bool { return l.points[i].Index > index })
	l.points = slices.Clip(l.points[:kept])
	l.end = end
	l.terms = l.terms[:l.termsUpTo(index-1)]
	l.lastBlock = nil
	l.mu.Unlock()
	// The row is saved before the file is truncated, because the row makes recovery ignore the journal's
	// copies of the old entries. After a crash in between, recovery finds them in the file, which is
	// harmless.
	if err := l.save(); err != nil {
		return err
	}
	return l.cutFile()
}

// cutFile truncates the live file at the log's end.
func (l *Log) cutFile() error {
	return l.store.durably(func() error {
		return l.store.files.with(l.liveName(), disk.Write, func(file disk.File) error {
			if err := file.Truncate(l.end.Byte); err != nil {
				return err
			}
			return l.store.failIf(file.Sync())
		})
	})
}

// Reset replaces all the log's entries with one checkpoint entry, atomically.
func (l *Log) Reset(hard HardState, checkpoint Entry) error {
	if _, end := l.Bounds(); end.Index == 0 {
		return l.Write(hard, []Entry{checkpoint})
	}
	l.writing.lock()
	defer l.writing.unlock()
	if l.removed || l.store.shut.Load() {
		return ErrClosed
	}
	if !checkpoint.beginsSegment() {
		return ErrMalformed
	}
	if checkpoint.Index == l.points[0].Index && l.end.Byte > 0 { // the new file takes the live one's name
		if err := l.truncate(checkpoint.Index); err != nil {
			return err
		}
	}
	// The order is: sync the new file, save the row, remove the old files. The row thus never names a missing
	// file.
	defer l.store.endPromise(l)
	fresh := Log{store: l.store, id: l.id}
	fresh.restartAt(Point{Index: checkpoint.Index})
	if err := fresh.writeSegment([]Entry{checkpoint}); err != nil {
		return err
	}
	if err := fresh.indexEntry(&checkpoint, &Run{}); err != nil {
		return err
	}
	old := slices.Clone(l.sealed)
	l.forgetRows(old...)
	if checkpoint.Index != l.points[0].Index {
		old = append(old, l.segment(len(l.sealed)))
	}
	l.mu.Lock()
	l.sealed = nil
	l.unsaved = nil
	l.lastBlock = nil
	l.linked = true
	l.points, l.end, l.terms = fresh.points, fresh.end, fresh.terms
	l.hard = hard
	l.mu.Unlock()
	if err := l.save(); err != nil {
		return err
	}
	return l.removeFiles(old)
}

// DropBefore deletes the sealed segments that end at or before the checkpoint entry at index.
func (l *Log) DropBefore(index uint64) error {
	l.writing.lock()
	defer l.writing.unlock()
	n := sort.Search(len(l.sealed), func(i int) bool { return l.sealed[i].End.Index > index })
	if n == 0 || l.removed {
		return nil
	}
	old := l.sealed[:n]
	l.forgetRows(old...)
	l.mu.Lock()
	l.sealed = l.sealed[n:]
	l.terms = l.terms[l.termsUpTo(old[n-1].End.Index)-1:]
	l.mu.Unlock()
	if err := l.save(); err != nil {
		return err
	}
	return l.removeFiles(old)
}

// Remove deletes the log from its store. It fails, changing nothing, while the journal is full.
func (l *Log) Remove() error {
	l.writing.lock()
	defer l.writing.unlock()
	if l.removed {
		return nil
	}
	if l.store.shut.Load() {
		return ErrClosed
	}
	// The removal goes in the journal, or recovery would rebuild the log from its earlier journal records.
	l.store.markDirty(l, 0)
	err := l.store.journal.await(func(done func(error)) error {
		return l.store.journal.add(&journalRecord{log: l.id, removed: true}, func(_ uint64, err error) { done(err) })
	})
	if err != nil {
		return err
	}
	return l.erase()
}

func (l *Log) erase() error {
	defer l.store.endPromise(l)
	segments := slices.Clone(l.sealed)
	l.forgetRows(segments...)
	if len(l.points) > 0 {
		segments = append(segments, l.segment(len(l.sealed)))
	}
	l.mu.Lock()
	l.removed = true
	l.unsaved = nil
	l.snapshotter = nil
	l.staged = append(append(l.staged, l.pending...), disk.Row{Key: rowKey(logKey, uint64(l.id))}, disk.Row{Key: rowKey(appliedKey, uint64(l.id))})
	l.mu.Unlock()
	// The tombstone lets a start delete the files that a crash leaves here.
	tombstone := rowKey(erasedKey, uint64(l.id))
	if err := l.store.commit([]*Log{l}, newRow(tombstone, true)); err != nil {
		return err
	}
	if err := l.removeFiles(segments); err != nil {
		return err
	}
	for _, name := range l.cutFiles {
		if err := l.store.failIf(l.store.files.remove(name)); err != nil {
			return err
		}
	}
	// The removals must be durable, because a later replica of this log will use the same file names.
	if err := l.store.failIf(l.store.fs.SyncDir()); err != nil {
		return err
	}
	l.store.committing.lock()
	if l.store.journal != nil { // A recovery that repeats the erasure no longer knows the files, and leaves them to clearOrphans.
		l.store.tombstones = append(l.store.tombstones, disk.Row{Key: tombstone})
	}
	l.store.committing.unlock()
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	delete(l.store.logs, l.id)
	return nil
}
