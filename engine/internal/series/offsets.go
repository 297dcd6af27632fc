package series

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

// This file converts between the offsets in one log and those of a Cursor, which count through the series.

// Widened returns the seek in the series for a seek in the log that was opened.
func (c *Cursor) Widened(seek tlog.Seek) tlog.Seek {
	if seek.By == tlog.ByOffset {
		seek.Value = max(seek.Value, c.named.State.SeriesOffset(seek.Value)) // The sum may overflow.
	}
	return seek
}

// Narrowed returns a position that the cursor has just given, with the offset that it has in its own log.
func (c *Cursor) Narrowed(at tlog.Position) tlog.Position {
	switch current := c.current.State(); {
	case !current.BeginsAfter(at.Record) && at.Record <= current.Next.Record && at.Offset <= current.SeriesOffset(current.Next.Offset):
		at.Offset -= current.SeriesOffset(0)
	case !c.state.BeginsAfter(at.Record):
		at.Offset -= c.state.SeriesOffset(0)
	default:
		if entry := c.service.Catalog.PartWith(c.named.Series(), tlog.AtRecord(at.Record)); entry != nil {
			at.Offset -= min(at.Offset, entry.SeriesOffset(0))
		}
	}
	return at
}

// within returns the seek in one log for a seek in the series.
func within(log *logstate.State, seek tlog.Seek) tlog.Seek {
	if seek.By == tlog.ByOffset {
		seek.Value -= log.SeriesOffset(0)
	}
	return seek
}

// widen gives some runs of a log their offsets in the series.
func widen(runs []tlog.Run, log *logstate.State) []tlog.Run {
	if log.SeriesOffset(0) == 0 {
		return runs
	}
	runs = slices.Clone(runs) // Other readers may share the originals.
	for i := range runs {
		runs[i].Start.Offset = log.SeriesOffset(runs[i].Start.Offset)
	}
	return runs
}
