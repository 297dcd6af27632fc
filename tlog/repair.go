package tlog

import (
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Verify reads about maxBytes of entries from the device and checks them, starting at index or a little
// before. It returns the index to continue from and the number of bytes read.
func (l *Log) Verify(index uint64, maxBytes int, b *Buffer) (next uint64, bytes int, err error) {
	x, err := l.locateEntry(index, maxBytes)
	if err != nil {
		return index, 0, err
	}
	at, err := l.scan(x, &b.bytes, true, func(s *scanner) (bool, error) { return false, s.nextFrom(index) })
	if damage, ok := errors.AsType[*DamageError](err); ok {
		at.Index = damage.nextIndex
	}
	return at.Index, len(b.bytes), err
}

// Repair overwrites damaged entries with another replica's, starting at a DamageError's point. Entries with
// the same index and term have the same bytes at the same file offset, so no readable data changes.
func (l *Log) Repair(at Point, entries []Entry) error {
	l.writing.lock()
	defer l.writing.unlock()
	if err := l.writeSegment(nil); err != nil {
		return err
	}
	x, err := l.locateEntry(at.Index, int(framesBytes(entries))+2*l.store.options.IndexBytes)
	if err != nil {
		return err
	}
	n, end := 0, at.Byte
	for ; n < len(entries) && entries[n].Index == at.Index+uint64(n) && entries[n].Term == l.Term(entries[n].Index); n++ {
		end += frameBytes(&entries[n])
		if end > x.points[len(x.points)-1].Byte {
			break
		}
	}
	if n == 0 {
		return fmt.Errorf("the other replica does not have entry %d of term %d", at.Index, l.Term(at.Index))
	}
	name := segmentName(l.id, x.segment)
	l.store.files.drop(name, disk.Read, disk.Write) // another program may have deleted the file
	defer l.store.files.drop(name, disk.Write)
	if err := l.overwrite(name, appendFrames(nil, l.id, at.Byte, entries[:n]), at.Byte); err != nil {
		return err
	}
	return l.store.failIf(l.store.fs.SyncDir())
}

// CutAt removes the entries from a DamageError's point on, which must not be known to be committed. As after
// recovery, their bytes are saved and the tail is Damaged.
func (l *Log) CutAt(at Point) error {
	l.writing.lock()
	defer l.writing.unlock()
	if l.removed || l.store.shut.Load() {
		return ErrClosed
	}
	if at.Index <= l.HardState().Commit || at.Index < l.points[0].Index || at.Index >= l.end.Index {
		return fmt.Errorf("entry %d cannot be cut", at.Index)
	}
	if err := l.writeSegment(nil); err != nil {
		return err
	}
	name, err := l.saveFrom(at.Byte)
	if err != nil {
		return err
	}
	l.cutFiles = append(l.cutFiles, name)
	l.suspectTail(Damaged, nil)
	return l.truncate(at.Index)
}
