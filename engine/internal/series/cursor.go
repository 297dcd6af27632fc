package series

import (
	"context"
	"errors"
	"io"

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
func (c *Cursor) Fork(record uint64) (_ *Cursor, err error) {
	fork := *c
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
