package tlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
)

// Gap is a segment whose file is missing, or is not the one that was written.
type Gap struct {
	Log     *Log
	Segment Segment
	live    bool
	problem gapProblem
}

type gapProblem string

const (
	noProblem   gapProblem = ""
	fileMissing gapProblem = "is missing"
	fileShort   gapProblem = "is cut short"
	fileBlank   gapProblem = "has been zeroed or is an older copy"
	fileForeign gapProblem = "is another node's"
)

func (g Gap) name() string { return segmentName(g.Log.id, g.Segment.Start.Index) }

func (g Gap) String() string {
	what := fmt.Sprintf("records %d to %d", g.Segment.Start.Record, g.Segment.End.Record-1)
	if g.Segment.End.Record == g.Segment.Start.Record {
		what = fmt.Sprintf("entries %d to %d", g.Segment.Start.Index, g.Segment.End.Index-1)
	}
	return fmt.Sprintf("%s %s, and had %s of log %d", filePath(g.name()), g.problem, what, g.Log.id)
}

func lostSegments(first Gap, others int, tailToo bool) *LossError {
	loss := &LossError{Reason: first.String(), inSegments: true}
	if tailToo {
		loss.Reason += ", and perhaps later ones"
	}
	if others > 0 {
		loss.Reason += fmt.Sprintf("; %d more segments are affected", others)
	}
	return loss
}

// Gaps returns what Open found and left to be repaired. See Options.CanRepair.
func (s *Store) Gaps() []Gap { return s.gaps }

// findGaps checks the size of every segment, and reads the two ends of those that have changed since some time.
func (s *Store) findGaps(changedSince int64) (gaps []Gap, err error) {
	var mu sync.Mutex
	err = forEach(s.Logs(), func(l *Log) error {
		sealed, live := l.Segments()
		for i, segment := range append(sealed, live) {
			gap := Gap{Log: l, Segment: segment, live: i == len(sealed)}
			if err := gap.inspect(changedSince); err != nil {
				return err
			}
			if gap.problem != noProblem {
				mu.Lock()
				gaps = append(gaps, gap)
				mu.Unlock()
			}
		}
		return nil
	})
	slices.SortFunc(gaps, func(a, b Gap) int { return cmp.Compare(a.name(), b.name()) })
	return gaps, err
}

// inspect sets the problem, if there is one. Flipped bits are none: they cost only their records, which a read names.
func (g *Gap) inspect(changedSince int64) error {
	l, end := g.Log, g.Segment.End
	if end.Byte == 0 {
		return nil
	}
	info, err := l.store.fs.Stat(g.name())
	if errors.Is(err, fs.ErrNotExist) {
		g.problem = fileMissing
		return nil
	}
	if err != nil || info.Size >= end.Byte && info.Changed < changedSince {
		return err
	}
	points := l.points
	if !g.live {
		points = l.sealedPoints(g.Segment)
	}
	points = append(slices.DeleteFunc(slices.Clone(points), func(p Point) bool { return p.Byte >= end.Byte }), end)
	last := len(points) - 1
	g.problem = g.inspectStretch(points[0], points[1])
	// Zeros that good frames follow are damage like any other, so only the last stretch can show a blank file.
	if last > 1 && g.problem != fileForeign {
		g.problem = g.inspectStretch(points[last-1], points[last])
	}
	if info.Size < end.Byte && g.problem != fileForeign {
		g.problem = fileShort
	}
	return nil
}

// inspectStretch compares the frames between two index points with what the table says of them.
func (g *Gap) inspectStretch(from, to Point) gapProblem {
	s := scanner{log: g.Log.id, at: from, data: make([]byte, to.Byte-from.Byte)}
	if g.Log.store.files.read(g.name(), s.data, from.Byte, true) != nil {
		return noProblem // A device that cannot read has damage like any other.
	}
	for s.at.Byte < to.Byte {
		err := s.next(nil)
		switch {
		case err != nil && len(bytes.TrimLeft(s.data, "\x00")) == 0:
			return fileBlank
		case errors.Is(err, errShortFrame): // A frame with a good header lies across the point.
			return fileForeign
		case err != nil:
			return noProblem
		case s.entry.Term != g.Log.Term(s.entry.Index),
			s.entry.beginsSegment() && (s.at.Position() != from.Position() || s.at.Time != from.Time):
			return fileForeign
		}
	}
	if s.at != to {
		return fileForeign
	}
	return noProblem
}

// keepGaps sets aside the segments of other nodes, whose frames would pass for this node's.
func (s *Store) keepGaps(gaps []Gap) error {
	s.gaps = gaps
	var foreign []string
	for _, gap := range gaps {
		if gap.problem == fileForeign {
			foreign = append(foreign, gap.name())
		}
	}
	return s.setAside("segments that are another node's", foreign)
}

// gapFiller ends a segment whose loss has been accepted, so that it looks like any other damage from then on.
const gapFiller = "tlogfs: these records were lost."

func (s *Store) fillGaps() error {
	gaps, err := s.findGaps(0)
	for _, gap := range gaps {
		if err == nil && gap.problem != fileForeign {
			err = gap.fill()
		}
	}
	return err
}

func (g Gap) fill() error {
	g.Log.writing.lock()
	defer g.Log.writing.unlock()
	// The table's end of a segment is always that of a frame, and no frame is shorter than the filler.
	return g.Log.overwrite(g.name(), []byte(gapFiller), g.Segment.End.Byte-int64(len(gapFiller)))
}
