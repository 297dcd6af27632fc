package series

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Cursor is a fetcher.Cursor for a log and its predecessors, laid end to end: its offsets count through the whole series.
// It opens a predecessor only to read it. It holds the log that it is reading, and the last. It is not safe for concurrent use.
type Cursor struct {
	service *Service
	visitor visitor
	// follow makes the last log the series' newest, whatever that is at the time.
	follow bool
	// named is the log that was opened, as it was then.
	named Part

	last *fetcher.Cursor
	// current has the chunk that was read last. It may be last.
	current *fetcher.Cursor
	// ahead is the log after current, if it is being opened.
	ahead *opening
	// orphaned says that last has been rotated, and that no successor is left.
	orphaned bool
	// state is that of last, with the offsets and times of the series.
	state *logstate.State
}

// Widen returns a cursor over the series that ends with a cursor's log, or with follow goes on after it.
// It owns that cursor, and closes it on an error. The caller must be allowed to read each other log that it opens.
func (s *Service) Widen(ctx context.Context, caller meta.Caller, log *fetcher.Cursor, follow bool) (*Cursor, error) {
	c := &Cursor{service: s, visitor: s.visit(caller.Resolved(), log.Log()), follow: follow, named: partOf(log), last: log, current: log}
	if err := c.catchUp(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func partOf(log *fetcher.Cursor) Part { return Part{log.Log(), log.State()} }

// catchUp moves last on past rotations if the cursor follows, and derives the state from it.
func (c *Cursor) catchUp(ctx context.Context) error {
	defer c.derive()
	for c.follow && !c.orphaned && c.last.State().Rotated() {
		if !c.last.Local() {
			if err := c.service.Sync(ctx, partOf(c.last)); err != nil {
				return err
			}
		} else if err := c.service.awaitResolved(ctx, partOf(c.last)); err != nil {
			return err
		}
		newest := c.service.Catalog.NewestPart(c.named.Series())
		if c.orphaned = newest == nil || newest.ID <= c.last.Log(); c.orphaned {
			break
		}
		opened, err := c.visitor.open(ctx, c.last, newest.ID)
		if errors.Is(err, errcode.Deleted) {
			err = c.service.awaitGone(ctx, newest.ID)
		}
		if err != nil {
			return err
		}
		if opened != nil {
			if c.last != c.current {
				c.last.Close()
			}
			c.last = opened
		}
	}
	return nil
}

func (c *Cursor) derive() {
	state := *c.last.State()
	state.First.Offset, state.Next.Offset = state.SeriesOffset(state.First.Offset), state.SeriesOffset(state.Next.Offset)
	if state.Origin != nil {
		state.LastTime = max(state.LastTime, state.Origin.Time)
	}
	if c.follow && !c.orphaned && state.Rotated() { // The successor could not be opened just now.
		state.Phase = logstate.Open
	}
	c.state = &state
}

// State says where the series ends for this cursor. Its First is only that of the last log.
func (c *Cursor) State() *logstate.State { return c.state }

// Log is the log that was opened.
func (c *Cursor) Log() tlog.ID { return c.named.ID }

// Last is the newest log that the cursor knows of and will read.
func (c *Cursor) Last() Part { return partOf(c.last) }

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

// Read returns runs from the record sought, which the series must have reached. They all lie in one log, and are valid until the next call.
func (c *Cursor) Read(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error) {
	from := c.current.State()
	moved, err := c.enter(ctx, seek)
	if err != nil {
		return nil, c.note(err)
	}
	state := c.current.State()
	if moved && state.CheckStart(within(state, seek)) != nil {
		return nil, c.note(errcode.Trimmed.New("the series has a gap: retention has removed the records before %d", state.First.Record))
	}
	if moved && seek == tlog.AtRecord(from.Next.Record) {
		c.openAhead()
	}
	runs, err := c.current.Read(ctx, within(state, seek))
	return widen(runs, state), c.note(err)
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

// Refresh learns of all that has been acknowledged.
func (c *Cursor) Refresh(ctx context.Context) error {
	if err := c.last.Refresh(ctx); err != nil {
		return err
	}
	return c.note(c.catchUp(ctx))
}

// Reaches reports whether the series has the record sought. It asks the leader before it says no.
func (c *Cursor) Reaches(ctx context.Context, seek tlog.Seek) (bool, error) {
	if !c.state.Holds(seek) && c.state.Phase == logstate.Open {
		if err := c.Refresh(ctx); err != nil {
			return false, err
		}
	}
	return c.state.Holds(seek), nil
}

// Await waits for the record sought, and returns io.EOF if a log closes without it and is not rotated. It may return runs from that record on.
func (c *Cursor) Await(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error) {
	for !c.state.Holds(seek) {
		if c.orphaned {
			return nil, c.note(errcode.Trimmed.New("the series has a gap: the log that began at record %d has been deleted", c.state.Next.Record))
		}
		c.setCurrent(c.last)
		runs, err := c.last.Await(ctx, within(c.last.State(), seek))
		if len(runs) > 0 || !c.follow || !c.last.State().Rotated() {
			c.derive()
			return widen(runs, c.last.State()), err
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if err := c.catchUp(ctx); err != nil {
			return nil, c.note(err)
		}
	}
	return nil, nil
}

// Hold keeps retention from removing a record and those after it, in the logs that the cursor has open.
func (c *Cursor) Hold(record uint64) {
	c.current.Hold(record)
	c.last.Hold(record)
}

// NoteRead says that the reader has been given records.
func (c *Cursor) NoteRead() {
	c.current.NoteRead()
	c.last.NoteRead()
}

// Fork returns another cursor on the same logs, which holds them from a record on.
func (c *Cursor) Fork(record uint64) (*Cursor, error) {
	fork, err := *c, error(nil)
	fork.ahead = nil
	if fork.last, err = c.last.Fork(record); err != nil {
		return nil, err
	}
	fork.current = fork.last
	if c.current != c.last {
		if fork.current, err = c.current.Fork(record); err != nil {
			fork.last.Close()
			return nil, err
		}
	}
	return &fork, nil
}

// Close releases the cursor's holds and its memory.
func (c *Cursor) Close() {
	c.dropAhead()
	c.setCurrent(c.last)
	c.last.Close()
}
