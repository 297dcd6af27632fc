package tlog

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Write makes Raft's state and entries durable. Entries replace any the log has from the same index on.
func (l *Log) Write(hard HardState, entries []Entry) error {
	if _, end := l.Bounds(); end.Index == 0 && len(entries) > 0 {
		if err := l.store.awaitInode(l); err != nil {
			return err
		}
	}
	l.writing.lock()
	defer l.writing.unlock()
	if err := l.prepare(entries); err != nil {
		l.store.endPromise(l)
		return err
	}
	for {
		n := min(1, len(entries))
		for n < len(entries) && !entries[n].beginsSegment() {
			n++
		}
		if err := l.append(hard, entries[:n]); err != nil {
			return err
		}
		entries = entries[n:]
		if len(entries) == 0 {
			return nil
		}
	}
}

// prepare validates entries before anything reaches the disk, and truncates the entries that they replace.
func (l *Log) prepare(entries []Entry) error {
	if l.removed || l.store.shut.Load() {
		return ErrClosed
	}
	if len(entries) == 0 {
		return nil
	}
	if err := checkEntries(entries); err != nil {
		return err
	}
	switch first := &entries[0]; {
	case l.blank() && first.beginsSegment(), first.Index == l.end.Index:
		return nil
	case !l.blank() && first.Index < l.end.Index:
		return l.truncate(first.Index)
	default:
		return fmt.Errorf("entry %d does not follow the log, which ends before entry %d", first.Index, l.end.Index)
	}
}

func checkEntries(entries []Entry) error {
	var run Run
	at := Point{Index: entries[0].Index}
	for i := range entries {
		if entries[i].Index != at.Index || entries[i].Term == 0 || at.pass(&entries[i], &run, nil) != nil {
			return fmt.Errorf("entry %d: %w", entries[i].Index, ErrMalformed)
		}
	}
	return nil
}

// append writes entries that belong to one segment.
func (l *Log) append(hard HardState, entries []Entry) error {
	if len(entries) > 0 {
		if err := l.chooseSegment(&entries[0]); err != nil {
			return err
		}
	}
	if len(entries) > 0 && !l.linked {
		l.store.promiseInode(l)
	}
	size := framesBytes(entries)
	l.store.markDirty(l, size)
	if l.store.journal.suits(size) {
		err := l.store.journal.await(func(done func(error)) error { return l.addToJournal(hard, entries, done) })
		if !errors.Is(err, errJournalFull) {
			return err
		}
	}
	// The log's row is saved before the entries are written in three cases. A new term or vote must be
	// durable before its entries. The commit index must be durable before a configuration change, or a
	// restart could go back by two configurations. And a blank log has no row yet to tell recovery that its
	// segment exists.
	old := l.HardState()
	if hard.Term != old.Term || hard.Vote != old.Vote || l.blank() || slices.ContainsFunc(entries, func(e Entry) bool { return e.Config }) {
		_ = l.publish(hard, nil, nil)
		if err := l.save(); err != nil {
			return err
		}
	}
	creates := !l.linked && len(entries) > 0
	if err := l.writeSegment(entries); err != nil {
		return err
	}
	if err := l.publish(hard, entries, nil); err != nil || !creates {
		return err
	}
	// Only the table can tell a start that this file should be there. That costs one commit for each segment.
	return l.save()
}

// addToJournal queues entries in the journal. Unless it returns an error, done is called once their batch has
// been written, and Log.writing must be held until then.
func (l *Log) addToJournal(hard HardState, entries []Entry, done func(error)) error {
	// Readers see no further than len(l.unsaved), so appending into its unused capacity is safe.
	unsaved := appendFrames(l.unsaved, l.id, l.end.Byte, entries)
	record := journalRecord{log: l.id, replica: l.Replica(), hard: hard, byte: l.end.Byte, frames: unsaved[len(l.unsaved):]}
	if len(entries) > 0 {
		record.segment = l.points[0].Index
	}
	return l.store.journal.add(&record, func(batch uint64, err error) {
		if err == nil {
			l.batch = batch
			err = l.publish(hard, entries, unsaved)
		}
		done(err)
	})
}

// publish makes durable state and entries visible to readers.
func (l *Log) publish(hard HardState, entries []Entry, unsaved []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	hard.Commit = max(hard.Commit, l.hard.Commit)
	l.hard = hard
	if unsaved != nil {
		l.unsaved = unsaved
	}
	var run Run
	for i := range entries {
		if err := l.indexEntry(&entries[i], &run); err != nil {
			return err
		}
	}
	return nil
}

// writeSegment writes to the live file the bytes that only the journal holds, followed by entries, and syncs
// it.
func (l *Log) writeSegment(entries []Entry) error {
	if len(l.unsaved) == 0 && len(entries) == 0 {
		return nil
	}
	// The first write after a flush would otherwise make a file that has been deleted again, with a hole in it.
	if l.lastBlock == nil && l.store.options.Watch {
		if err := l.store.failIf(l.checkLive()); err != nil {
			return err
		}
	}
	saved := l.end.Byte - int64(len(l.unsaved))
	start := disk.RoundDown(saved)
	blocks := disk.Borrow(int(l.end.Byte - start + framesBytes(entries)))
	defer blocks.Return()
	data := blocks.Bytes[:saved-start]
	if copy(data, l.lastBlock) < len(data) {
		if err := l.readForRewrite(l.liveName(), data, start); err != nil {
			return err
		}
	}
	data = appendFrames(append(data, l.unsaved...), l.id, l.end.Byte, entries)
	if err := l.writeBlocks(l.liveName(), padToBlock(data), start); err != nil {
		return err
	}
	if !l.linked {
		l.store.endPromise(l)
		if err := l.store.failIf(l.store.fs.SyncDir()); err != nil {
			return err
		}
	}
	l.linked = true
	l.lastBlock = append(l.lastBlock[:0], data[disk.RoundDown(len(data)):]...)
	l.mu.Lock()
	l.unsaved = nil
	l.mu.Unlock()
	return nil
}

// readForRewrite reads the part of a block that a write must preserve. Missing bytes read as zeros, which the
// frame checksums later report as damage.
func (l *Log) readForRewrite(name string, p []byte, offset int64) error {
	if err := l.store.files.read(name, p, offset, true); !errors.Is(err, fs.ErrNotExist) {
		return l.store.failIf(err)
	}
	return nil
}

func (l *Log) writeBlocks(name string, blocks []byte, offset int64) error {
	return l.store.durably(func() error {
		return l.store.files.with(name, disk.Write, func(file disk.File) error {
			return l.store.writeAndSync(file, blocks, offset)
		})
	})
}

// overwrite durably writes bytes at any offset of a segment's file, aligned or not.
func (l *Log) overwrite(name string, data []byte, offset int64) error {
	start, end := disk.RoundDown(offset), offset+int64(len(data))
	blocks := disk.Aligned(int(disk.RoundUp(end) - start))
	for _, edge := range []int{0, len(blocks) - disk.BlockBytes} {
		if err := l.readForRewrite(name, blocks[edge:edge+disk.BlockBytes], start+int64(edge)); err != nil {
			return err
		}
	}
	copy(blocks[offset-start:], data)
	l.lastBlock = nil
	return l.writeBlocks(name, blocks, start)
}

// stage syncs the live file and queues the log's rows for the table's next commit.
func (l *Log) stage() error {
	if l.removed {
		return nil
	}
	if err := l.writeSegment(nil); err != nil {
		return err
	}
	l.mu.Lock()
	snapshotter := l.snapshotter
	l.mu.Unlock()
	if snapshotter != nil {
		if snapshot := snapshotter(); snapshot != nil {
			l.pending = append(l.pending, newRow(rowKey(appliedKey, uint64(l.id)), snapshot))
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	row := newRow(rowKey(logKey, uint64(l.id)), logRow{l.Replica(), l.hard, l.tail, l.batch, l.points, l.end, l.terms, l.reach})
	l.staged = append(append(l.staged, l.pending...), row)
	l.pending = nil
	return nil
}

// save commits the log's present state to the table, so that recovery starts from it.
func (l *Log) save() error {
	if err := l.stage(); err != nil {
		return err
	}
	return l.store.commit([]*Log{l})
}

// Flush saves the log and its owner's state now.
func (l *Log) Flush() error {
	l.writing.lock()
	defer l.writing.unlock()
	return l.save()
}
