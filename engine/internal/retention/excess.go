package retention

import (
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/tlog"
)

// This file trims inside a segment, so that a setting takes effect however large the segments are and however slowly they fill.

// A log's start moves inside a segment at most this often.
const minTrimInterval = 500 * time.Millisecond

var errNotHere = errors.New("the replica does not have the record")

// oldest is a log's first record.
type oldest struct {
	end tlog.Point
	// trimmedAt is when this node saw the trim that made it the first, by the agreed clock.
	trimmedAt int64
}

// excessDueAt is when a log is to be trimmed inside a segment. It reads a log's first record once.
func (t *Trimmer) excessDueAt(log *tlog.Log, state *logstate.State, agreed int64) int64 {
	if !state.HasExcess() {
		return logstate.Never
	}
	first, known := t.oldest.Get(log.ID())
	if !known || first.end.Record != state.First.Record+1 {
		end, err := endOf(log, state, tlog.AtRecord(state.First.Record))
		if err != nil { // Whole segments can still go.
			return logstate.Never
		}
		first = oldest{end: end}
		if known {
			first.trimmedAt = agreed
		}
		t.oldest.Add(log.ID(), first)
	}
	due := state.ExcessDueAt(first.end)
	if first.trimmedAt != 0 && first.trimmedAt <= agreed {
		due = max(due, first.trimmedAt+int64(minTrimInterval))
	}
	return due
}

// excessEnd returns the point before the first record that the settings keep, or that someone needs.
func excessEnd(log *tlog.Log, state *logstate.State, agreed int64, needed uint64) (tlog.Point, error) {
	for _, seek := range state.Kept(agreed) {
		if !state.Holds(seek) {
			continue
		}
		end, err := endOf(log, state, seek)
		if err != nil {
			return end, err
		}
		needed = min(needed, end.Record-1)
	}
	if needed <= state.First.Record {
		return tlog.Point{}, nil
	}
	return endOf(log, state, tlog.AtRecord(needed-1))
}

// endOf returns the position after a record, with the record's time.
func endOf(log *tlog.Log, state *logstate.State, seek tlog.Seek) (tlog.Point, error) {
	buffer := rpc.BorrowBuffer()
	defer rpc.ReturnBuffer(buffer)
	buffer.Next = tlog.Point{}
	if err := log.Read(seek, state.Next.Record, 1, buffer); err != nil {
		return tlog.Point{}, err
	}
	if len(buffer.Runs) == 0 {
		return tlog.Point{}, errNotHere
	}
	run := buffer.Runs[0]
	run.Pop()
	return tlog.Point{Record: run.Start.Record, Offset: run.Start.Offset, Time: run.Time}, nil
}
