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
	At         Point  // just before the first unreadable entry
	NextRecord uint64 // the first record after the damage that can be located
	Cause      error
	nextIndex  uint64 // the entry that has NextRecord
}

func (e *DamageError) Error() string {
	what := fmt.Sprintf("records %d to %d", e.At.Record, e.NextRecord-1)
	if e.NextRecord <= e.At.Record {
		what = fmt.Sprintf("the commands before record %d", e.At.Record)
	}
	return fmt.Sprintf("%s are unreadable: %s, byte %d: %v", what, e.File, e.At.Byte, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }

// Buffer holds the result of a read. A reader reuses one Buffer, so that reads do not allocate.
type Buffer struct {
	Runs []Run
	// Next is where the read ended. A read that continues from there with the same buffer does not have to
	// scan from the nearest index point.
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

// pointAfter returns the first index point after at, which is where a scan can resume.
func (x extent) pointAfter(at Point) Point {
	return x.points[sort.Search(len(x.points)-1, func(i int) bool { return x.points[i].Byte > at.Byte })]
}

// locate uses both index levels to find about maxBytes of frames. beyond reports whether the target lies at
// or after a point. The extent starts at the last such index point, or at hint if that is closer.
func (l *Log) locate(beyond func(Point) bool, hint Point, maxBytes int) (extent, error) {
	l.mu.Lock()
	if l.removed || l.blank() || !beyond(l.segment(0).Start) {
		l.mu.Unlock()
		return extent{}, ErrTrimmed
	}
	i := sort.Search(len(l.sealed), func(i int) bool { return !beyond(l.sealed[i].End) })
	segment := l.segment(i)
	live := i == len(l.sealed)
	points, unsaved := l.points, l.unsaved
	l.mu.Unlock()
	if !live {
		points = l.sealedPoints(segment)
		unsaved = nil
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

// scan reads an extent into memory and calls step, which consumes one frame, until step reports that it has
// enough or the extent ends. After an error it retries once from the device before it reports damage.
func (l *Log) scan(x extent, memory *[]byte, fresh bool, step func(*scanner) (enough bool, err error)) (Point, error) {
	name := segmentName(l.id, x.segment)
	size := int(x.points[len(x.points)-1].Byte - x.from.Byte)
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
		if err == nil || errors.Is(err, ErrGaveUp) {
			return s.at, err
		}
		if start, _ := l.Bounds(); start.Index > x.segment || l.store.Log(l.id) != l {
			return s.at, ErrTrimmed
		}
		if fresh {
			next := x.pointAfter(s.at)
			if r, ok := s.remnant(); ok && errors.Is(err, errChecksum) {
				next = r.after
			}
			return s.at, &DamageError{name, s.at, next.Record, err, next.Index}
		}
		fresh = true // a read that raced with a direct write can leave an old block in the page cache
	}
}

// Read fills b with about maxBytes of runs, starting at the record sought and stopping before record limit,
// which must be the end of a committed entry. b has no runs if there is no such record.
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
		if errors.Is(err, errChecksum) && len(b.Runs) == 0 {
			if r, ok := s.remnant(); ok && (r.Whole || beyond(r.after)) {
				before := s.at
				s.stepOver(&r)
				err = before.pass(&r.Entry, &s.run, keep) // Unless the entry is whole, its runs lie before the one sought.
			}
		}
		return s.at.Record >= limit, err
	})
	if len(b.Runs) > 0 {
		return nil // if damage stopped this read, the next read reports it
	}
	return err
}

func (l *Log) locateEntry(index uint64, maxBytes int) (extent, error) {
	return l.locate(func(p Point) bool { return index >= p.Index }, Point{}, maxBytes)
}

// Entries returns about maxBytes of the entries in [lo, hi), and always at least one.
func (l *Log) Entries(lo, hi uint64, maxBytes int) ([]Entry, error) {
	x, err := l.locateEntry(lo, maxBytes)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	_, err = l.scan(x, new([]byte), false, func(s *scanner) (bool, error) {
		err := s.nextFrom(lo)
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
		err := s.nextFrom(index)
		return s.at.Index >= index, err
	})
}
