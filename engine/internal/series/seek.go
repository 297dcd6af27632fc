package series

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

// This file finds the log in which a Cursor is to read.

// precedes reports whether the record sought belongs to a predecessor of a log.
func precedes(seek tlog.Seek, origin *logstate.Origin) bool {
	if origin == nil || seek.By == tlog.ByTime && origin.Time == 0 {
		return false
	}
	return !seek.Beyond(tlog.Position{Record: origin.Record, Offset: origin.Offset}, origin.Time)
}

func has(log *logstate.State, seek tlog.Seek) bool {
	return !precedes(seek, log.Origin) && log.Holds(within(log, seek))
}

// enter makes the log with the record sought the current one. It reports whether that is another than before.
func (c *Cursor) enter(ctx context.Context, seek tlog.Seek) (moved bool, err error) {
	if seek.By == tlog.ByTime {
		seek.Value = max(seek.Value, 1) // A log with no records seems to end at time 0.
	}
	next := c.last
	switch {
	case has(c.current.State(), seek):
		return false, nil
	case precedes(seek, c.state.Origin):
		if next, err = c.openPredecessor(ctx, seek); err != nil {
			return false, err
		}
	}
	moved = next != c.current
	c.setCurrent(next)
	return moved, nil
}

func (c *Cursor) setCurrent(log *fetcher.Cursor) {
	switch c.current {
	case log:
	case c.last:
		c.current.FreeChunk()
	default:
		c.current.Close()
	}
	c.current = log
}

func (c *Cursor) openPredecessor(ctx context.Context, seek tlog.Seek) (*fetcher.Cursor, error) {
	entry := c.service.Catalog.PartWith(c.named.Series(), seek)
	if entry == nil || entry.ID >= c.last.Log() {
		return nil, c.gapBefore(c.state.Origin.Record)
	}
	if precedes(seek, entry.Origin) {
		return nil, c.gapBefore(entry.Start.Record)
	}
	log, err := c.take(ctx, entry.ID)
	if errors.Is(err, errcode.Deleted) {
		return nil, c.gapBefore(entry.Ending.Next.Record)
	}
	if err == nil && !has(log.State(), seek) { // Only recover shortens a log.
		log.Close()
		return nil, c.gapBefore(entry.Ending.Next.Record)
	}
	return log, err
}

func (c *Cursor) gapBefore(record uint64) error {
	return c.note(errcode.Trimmed.New("the series has a gap: the log with that record has been deleted, and the next begins at record %d", record))
}

// note keeps the reason for a refusal under the log that the user named.
func (c *Cursor) note(err error) error {
	return c.service.Refusals.Note(c.named.ID, c.visitor.caller.UID, err)
}

// CheckStart returns an error if the record sought has been trimmed or deleted. It may end the life of the last runs read.
func (c *Cursor) CheckStart(ctx context.Context, seek tlog.Seek) error {
	if !c.state.Holds(seek) {
		return nil
	}
	if _, err := c.enter(ctx, seek); err != nil {
		return c.note(err)
	}
	return c.note(c.current.State().CheckStart(within(c.current.State(), seek)))
}

// Locate returns the position of the record sought, or the end if the series has not reached it. It may end the life of the last runs read.
func (c *Cursor) Locate(ctx context.Context, seek tlog.Seek) (tlog.Position, error) {
	if !c.state.Holds(seek) {
		return c.state.Next, nil
	}
	if seek.By == tlog.ByRecord && seek.Value > 0 { // The end of a log is known whatever has become of the next.
		before := c.service.Catalog.PartWith(c.named.Series(), tlog.AtRecord(seek.Value-1))
		if before != nil && before.Ending != nil && before.Ending.Next.Record == seek.Value {
			return tlog.Position{Record: seek.Value, Offset: before.SeriesOffset(before.Ending.Next.Offset)}, nil
		}
	}
	if _, err := c.enter(ctx, seek); err != nil {
		return tlog.Position{}, err
	}
	state := c.current.State()
	at, err := c.current.Locate(ctx, within(state, seek))
	at.Offset = state.SeriesOffset(at.Offset)
	return at, err
}

// Earliest is a place that is not after the first record kept. It opens no log.
func (c *Cursor) Earliest() tlog.Position {
	if oldest := c.service.Catalog.PartAfter(c.named.Series(), 0); oldest != nil && oldest.ID < c.last.Log() {
		return tlog.Position{Record: oldest.Start.Record, Offset: oldest.SeriesOffset(oldest.Start.Offset)}
	}
	return c.state.First
}

// First returns the number of the first record that any of the logs has kept, or of the next to be written.
func (c *Cursor) First(ctx context.Context) (uint64, error) {
	catalog, series := c.service.Catalog, c.named.Series()
	for entry := catalog.PartAfter(series, 0); entry != nil && entry.ID < c.last.Log(); entry = catalog.PartAfter(series, entry.ID) {
		if entry.Ending == nil || entry.Ending.Next.Record == entry.Start.Record {
			continue
		}
		log, err := c.take(ctx, entry.ID)
		if errors.Is(err, errcode.Deleted) {
			continue
		}
		if err != nil {
			return 0, c.note(err)
		}
		c.setCurrent(log)
		if state := log.State(); state.First.Record < state.Next.Record {
			return state.First.Record, nil
		}
	}
	return c.state.First.Record, nil
}

// Pointers returns those of the series.
func (c *Cursor) Pointers(ctx context.Context) (map[string]tlog.Position, error) {
	keeper := c.Last()
	if !keeper.State.Rotated() {
		return keeper.State.Pointers, nil
	}
	var err error
	if !c.last.Local() {
		keeper, err = c.service.Keeper(ctx, keeper)
	} else if newest := c.service.Catalog.NewestPart(keeper.Series()); newest != nil {
		keeper.ID = newest.ID
		keeper.State, err = c.service.Fetcher.LocalState(newest.ID)
	}
	if err == nil {
		err = c.visitor.reach(keeper.ID)
	}
	if err != nil {
		return nil, err
	}
	return keeper.State.Pointers, nil
}
