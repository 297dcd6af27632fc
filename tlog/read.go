package tlog

import (
	"errors"
	"fmt"
	"slices"
	"sort"
)

// ErrTrimmed reports a read of records or entries whose segment has been dropped.
var ErrTrimmed = errors.New("the segment has been dropped")

// DamageError reports stored bytes that cannot be read or fail their checksum.
type DamageError struct {
	File       string
	At         Point  // before the first entry that is unreadable
	NextRecord uint64 // from here on the index can find records again
	Cause      error
}

func (e *DamageError) Error() string {
	what := fmt.Sprintf("records %d to %d", e.At.Record, e.NextRecord-1)
	if e.NextRecord <= e.At.Record {
		what = fmt.Sprintf("the commands before record %d", e.At.Record)
	}
	return fmt.Sprintf("%s are unreadable: %s, byte %d: %v", what, e.File, e.At.Byte, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }

// Buffer is memory that one reader uses again and again.
type Buffer struct {
	Runs []Run
	// Next is where the read ended. Given the same buffer, a read that carries
	// on from there need not scan from the index's nearest point.
	Next  Point
	bytes []byte
}

// extent is consecutive frames of one segment.
type extent struct {
	segment uint64
	from    Point
	points  []Point // after from, up to and including the end
	unsaved []byte  // the last bytes, if the file may lack them
}

// pointAfter is the first place after at from which a scan can start.
func (x extent) pointAfter(at Point) Point {
	return x.points[sort.Search(len(x.points)-1, func(i int) bool { return x.points[i].Byte > at.Byte })]
}

// locate uses both index levels to find about maxBytes of frames, starting at
// the last point that the target lies beyond, or at hint if that is closer.
func (l *Log) locate(beyond func(Point) bool, hint Point, maxBytes int) (extent, error) {
	l.mu.Lock()
	if l.removed || l.blank() || !beyond(l.segment(0).Start) {
		l.mu.Unlock()
		return extent{}, ErrTrimmed
	}
	i := sort.Search(len(l.sealed), func(i int) bool { return !beyond(l.sealed[i].End) })
	segment, live, points, unsaved := l.segment(i), i == len(l.sealed), l.points, l.unsaved
	l.mu.Unlock()
	if !live {
		points, unsaved = l.sealedPoints(segment), nil
	}

	next := sort.Search(len(points), func(i int) bool { return !beyond(points[i]) })
	x := extent{segment: segment.Start.Index, from: points[max(next, 1)-1]}
	if hint.Index > x.from.Index && hint.Index < segment.End.Index && beyond(hint) {
		x.from = hint
	}
	end := segment.End
	for _, p := range points[max(next, 1):] {
		if p.Byte-x.from.Byte >= int64(maxBytes) {
			end = p
			break
		}
		x.points = append(x.points, p)
	}
	x.points = append(x.points, end)
	saved := segment.End.Byte - int64(len(unsaved))
	if end.Byte > saved {
		x.unsaved = unsaved[max(x.from.Byte-saved, 0) : end.Byte-saved]
	}
	return x, nil
}

// scan reads an extent into memory and calls step, which takes one frame from
// the scanner, until it says it has enough or the extent ends.
func (l *Log) scan(x extent, memory *[]byte, fresh bool, step func(*scanner) (enough bool, err error)) (Point, error) {
	name, size := segmentName(l.id, x.segment), int(x.points[len(x.points)-1].Byte-x.from.Byte)
	*memory = slices.Grow((*memory)[:0], size)[:size]
	inFile := size - len(x.unsaved)
	copy((*memory)[inFile:], x.unsaved)
	s := scanner{log: l.id, at: x.from, data: *memory}
	for {
		var err error
		if done := int(s.at.Byte - x.from.Byte); done < inFile {
			err = l.store.files.read(name, (*memory)[done:inFile], s.at.Byte, fresh)
		}
		for enough := false; err == nil && !enough && len(s.data) > 0; {
			enough, err = step(&s)
		}
		if err == nil {
			return s.at, nil
		}
		if start, _ := l.Bounds(); start.Index > x.segment || l.store.Log(l.id) != l {
			return s.at, ErrTrimmed
		}
		if fresh {
			return s.at, &DamageError{name, s.at, x.pointAfter(s.at).Record, err}
		}
		fresh = true // a read that raced with a direct write can leave an old block in the page cache
	}
}

// Read fills b with about maxBytes of runs, from the record sought to at most
// the one before limit, which must be where a committed entry ends. No runs
// means that there is no such record.
func (l *Log) Read(seek Seek, limit uint64, maxBytes int, b *Buffer) error {
	b.Runs = b.Runs[:0]
	beyond := func(p Point) bool { return seek.Beyond(p.Position(), p.Time) }
	if start, _ := l.Bounds(); seek.By == ByTime && !beyond(start) {
		seek = AtRecord(start.Record)
	}
	x, err := l.locate(beyond, b.Next, maxBytes)
	if err != nil || x.from.Record >= limit {
		return err
	}
	keep := func(run *Run) {
		if len(b.Runs) > 0 {
			b.Runs = append(b.Runs, *run)
		} else if !seek.Beyond(run.End(), run.Time) {
			b.Runs = append(b.Runs, *run)
			seek.Skip(&b.Runs[0])
		}
	}
	b.Next, err = l.scan(x, &b.bytes, false, func(s *scanner) (bool, error) {
		err := s.next(keep)
		return s.at.Record >= limit, err
	})
	if len(b.Runs) > 0 {
		return nil // the next read will meet any damage that this one stopped at
	}
	return err
}

func (l *Log) locateEntry(index uint64, maxBytes int) (extent, error) {
	return l.locate(func(p Point) bool { return index >= p.Index }, Point{}, maxBytes)
}

// Entries returns entries from lo and before hi: at least one, and about maxBytes.
func (l *Log) Entries(lo, hi uint64, maxBytes int) ([]Entry, error) {
	x, err := l.locateEntry(lo, maxBytes)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	_, err = l.scan(x, new([]byte), false, func(s *scanner) (bool, error) {
		err := s.next(nil)
		if err == nil && s.entry.Index >= lo {
			entries = append(entries, s.entry)
		}
		return s.at.Index >= hi, err
	})
	if len(entries) > 0 {
		return entries, nil
	}
	if err == nil {
		err = fmt.Errorf("entry %d is past the end of the log", lo)
	}
	return nil, err
}

func (l *Log) pointBefore(index uint64) (Point, error) {
	x, err := l.locateEntry(index, 0)
	if err != nil || x.from.Index == index {
		return x.from, err
	}
	return l.scan(x, new([]byte), false, func(s *scanner) (bool, error) {
		err := s.next(nil)
		return s.at.Index >= index, err
	})
}
