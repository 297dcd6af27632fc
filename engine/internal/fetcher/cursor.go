package fetcher

import (
	"cmp"
	"context"
	"io"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// A cursor's first chunk has this size, and each that follows in order is four times larger, up to rpc.MaxReadBytes.
const minChunkBytes = 64 << 10

// Cursor fetches a log's records in chunks, ahead of a reader that goes in order, and holds the reader's place against trimming.
type Cursor struct {
	fetcher *Fetcher
	local   bool // read only this node's replica, with no quorum
	unheld  bool
	hold    handles.Reader
	state   *logstate.State

	buffer     *tlog.Buffer  // holds the last chunk
	end        tlog.Position // of the last chunk
	hint       tlog.Point
	chunkBytes int
	ahead      chan chunk // the chunk at end, if it is being fetched
}

type chunk struct {
	rpc.Reply
	buffer *tlog.Buffer
	err    error
}

// Open returns a cursor that holds all that the log has kept, if the caller may read it.
func (f *Fetcher) Open(ctx context.Context, c meta.Caller, log tlog.ID, local bool) (*Cursor, error) {
	cursor, err := f.OpenAllowed(ctx, c, log, local)
	if err != nil {
		return nil, err
	}
	if err := cursor.state.Attrs.Allow(c, meta.Read); err != nil {
		cursor.Close()
		return nil, err
	}
	return cursor, nil
}

// OpenAllowed is Open for a caller whose permission is checked elsewhere.
func (f *Fetcher) OpenAllowed(ctx context.Context, c meta.Caller, log tlog.ID, local bool) (*Cursor, error) {
	if !local {
		if _, err := f.Router.LogEntry(ctx, log); err != nil {
			return nil, err
		}
	}
	cursor, err := f.Reopen(ctx, c, log, local)
	if err != nil {
		return nil, err
	}
	if err := cursor.state.Phase.Allows(logstate.Use); err != nil {
		cursor.Close()
		return nil, err
	}
	return cursor, nil
}

// Reopen is OpenAllowed for a reader that has had the log open, and so may finish reading it after its deletion.
func (f *Fetcher) Reopen(ctx context.Context, c meta.Caller, log tlog.ID, local bool) (_ *Cursor, err error) {
	cursor := &Cursor{fetcher: f, local: local}
	cursor.hold = handles.Reader{Log: log, Holder: meta.Holder{Host: cmp.Or(c.Host, f.NodeName), PID: c.PID, UID: c.UID}}
	// The cursor holds everything before it asks where the log starts, so that the start cannot be trimmed in between.
	if err := f.Handles.AddReader(&cursor.hold); err != nil {
		return nil, err
	}
	if local {
		cursor.state, err = f.LocalState(log)
	} else {
		cursor.state, err = f.Router.StateAtOpen(ctx, log)
	}
	if cursor.state == nil {
		cursor.Close()
		return nil, err
	}
	cursor.Hold(cursor.state.First.Record)
	return cursor, nil
}

// OpenUnheld returns a cursor that holds nothing, for a short look or for a copy job, whose range is held by the log's state.
func (f *Fetcher) OpenUnheld(log tlog.ID, state *logstate.State, local bool) *Cursor {
	return &Cursor{fetcher: f, local: local, unheld: true, hold: handles.Reader{Log: log}, state: state}
}

// OpenOther returns a cursor on another log, if the caller may read that. It is local if this one is, and holds the log if this one does.
// It may be called while another goroutine uses this cursor.
func (c *Cursor) OpenOther(ctx context.Context, caller meta.Caller, log tlog.ID) (_ *Cursor, err error) {
	f := c.fetcher
	if !c.unheld {
		return f.Open(ctx, caller, log, c.local)
	}
	var state *logstate.State
	if c.local {
		state, err = f.LocalState(log)
	} else {
		state, err = f.Router.LogState(ctx, log)
	}
	if err == nil {
		err = state.Attrs.Allow(caller, meta.Read)
	}
	if err != nil {
		return nil, err
	}
	return f.OpenUnheld(log, state, c.local), nil
}

// Fork returns another cursor on the same log, which holds it from a record on.
func (c *Cursor) Fork(record uint64) (*Cursor, error) {
	fork := &Cursor{fetcher: c.fetcher, local: c.local, hold: handles.Reader{Log: c.Log(), Holder: c.hold.Holder}, state: c.state}
	fork.Hold(record)
	return fork, c.fetcher.Handles.AddReader(&fork.hold)
}

// Close releases the cursor's hold and its memory.
func (c *Cursor) Close() {
	c.FreeChunk()
	if !c.unheld {
		c.fetcher.Handles.RemoveReader(&c.hold)
	}
}

// Log is the log that the cursor reads.
func (c *Cursor) Log() tlog.ID { return c.hold.Log }

// Local reports whether the cursor reads only this node's replica.
func (c *Cursor) Local() bool { return c.local }

// CheckStart returns an error if the record sought has been trimmed.
func (c *Cursor) CheckStart(_ context.Context, seek tlog.Seek) error { return c.state.CheckStart(seek) }

// State is the latest state that the cursor has learned.
func (c *Cursor) State() *logstate.State { return c.state }

// Hold keeps retention from removing a record and those after it.
func (c *Cursor) Hold(record uint64) { c.hold.Record.Store(record) }

// Held is the first record that the cursor holds.
func (c *Cursor) Held() uint64 { return c.hold.Record.Load() }

// NoteRead says that the reader has been given records. One that is behind and does not read stops holding the log after a while.
func (c *Cursor) NoteRead() { c.hold.NoteRead() }

// Passed is the place in the local segments that the cursor has read up to.
func (c *Cursor) Passed() tlog.Point { return c.hint }

// FreeChunk gives back the memory of the last chunk, so that a reader that waits costs next to nothing.
func (c *Cursor) FreeChunk() {
	if c.buffer != nil {
		rpc.ReturnBuffer(c.buffer)
	}
	c.buffer, c.ahead, c.chunkBytes = nil, nil, 0
}

// Refresh learns of all that has been acknowledged or, for a local cursor, of all that this node has applied.
// The log may have been deleted since it was opened, and can still be read to its end.
func (c *Cursor) Refresh(ctx context.Context) (err error) {
	var state *logstate.State
	if c.local {
		state, err = c.fetcher.LocalState(c.Log())
	} else {
		state, err = c.fetcher.Router.LogState(ctx, c.Log())
	}
	if state == nil {
		return c.noteRefusal(explainPurge(err))
	}
	c.state = state
	return nil
}

// LocalState is Router.LogState as this node's replica has it, with no quorum needed.
func (f *Fetcher) LocalState(log tlog.ID) (*logstate.State, error) {
	entry, _ := f.Catalog.Get(log)
	if entry == nil {
		return nil, catalog.ErrDeleted
	}
	if entry.Kind != meta.Log {
		return nil, errcode.Invalid.New("%q is not a log", entry.Name)
	}
	_, state, err := f.Replicas.Get(log)
	if err != nil {
		return nil, errcode.Unavailable.New("this node has no usable replica of the log: %v", err)
	}
	return state, state.Phase.Allows(logstate.Use)
}

// Reaches reports whether the log has the record sought. It asks the leader before it says no.
func (c *Cursor) Reaches(ctx context.Context, seek tlog.Seek) (bool, error) {
	if !c.state.Holds(seek) && c.state.Phase == logstate.Open {
		if err := c.Refresh(ctx); err != nil {
			return false, err
		}
	}
	return c.state.Holds(seek), nil
}

// Read returns runs from the record sought, which the log must have reached. They are valid until the next call.
func (c *Cursor) Read(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error) {
	inOrder := c.chunkBytes > 0 && (seek == tlog.AtRecord(c.end.Record) || seek == tlog.AtOffset(c.end.Offset))
	var ahead chan chunk
	size := minChunkBytes
	if inOrder {
		ahead, size = c.ahead, min(4*c.chunkBytes, rpc.MaxReadBytes)
	}
	c.FreeChunk()
	var next chunk
	if ahead != nil {
		select {
		case next = <-ahead:
		case <-ctx.Done():
			return nil, rpc.GaveUp(ctx, ctx.Err())
		}
	}
	if len(next.Runs) == 0 {
		next = c.fetcher.fetchChunk(ctx, c.query(seek, size), c.state, c.local)
	}
	if next.err != nil {
		return nil, c.noteRefusal(next.err)
	}
	c.buffer = next.buffer
	c.chunkBytes = size
	c.hint = next.Hint
	c.end = next.Runs[len(next.Runs)-1].End()
	if inOrder && c.state.Next.Offset > c.end.Offset+minChunkBytes {
		c.readAhead()
	}
	return next.Runs, nil
}

// Locate returns the position of the record sought, or the log's end if the log has not reached it. The cursor does not move.
func (c *Cursor) Locate(ctx context.Context, seek tlog.Seek) (tlog.Position, error) {
	switch err := c.state.CheckStart(seek); {
	case err != nil:
		return tlog.Position{}, err
	case !c.state.Holds(seek):
		return c.state.Next, nil
	case seek == tlog.AtRecord(c.state.First.Record):
		return c.state.First, nil
	}
	found := c.fetcher.fetchChunk(ctx, rpc.Query{Log: c.Log(), Seek: seek, MaxBytes: 1}, c.state, c.local)
	defer rpc.ReturnBuffer(found.buffer)
	if found.err != nil {
		return tlog.Position{}, found.err
	}
	return found.Runs[0].Start, nil
}

// ReadFirstAhead starts to fetch the first chunk at full size, for a reader that comes in order from another log.
func (c *Cursor) ReadFirstAhead() {
	if c.state.First != c.state.Next {
		c.end, c.chunkBytes = c.state.First, rpc.MaxReadBytes
		c.readAhead()
	}
}

func (c *Cursor) readAhead() {
	f := c.fetcher
	if !f.readAheads.TryAcquire(1) {
		return
	}
	c.ahead = make(chan chunk, 1)
	go func(ahead chan<- chunk, q rpc.Query, state *logstate.State) {
		defer f.readAheads.Release(1)
		ahead <- f.fetchChunk(f.life, q, state, c.local)
	}(c.ahead, c.query(tlog.AtRecord(c.end.Record), c.chunkBytes), c.state)
}

func (c *Cursor) noteRefusal(err error) error {
	if c.hold.Holder.Host == "" { // The cursor is the node's own.
		return err
	}
	return c.fetcher.Refusals.Note(c.Log(), c.hold.Holder.UID, err)
}

func (c *Cursor) query(seek tlog.Seek, size int) rpc.Query {
	return rpc.Query{Log: c.Log(), Seek: seek, Hint: c.hint, MaxBytes: size}
}

func (f *Fetcher) fetchChunk(ctx context.Context, q rpc.Query, state *logstate.State, local bool) (c chunk) {
	c.buffer = rpc.BorrowBuffer()
	if !local {
		c.Reply, c.err = f.fetch(ctx, q, state, c.buffer)
		return c
	}
	q.Archive = true
	if c.Reply, c.err = f.readHere(ctx, q, c.buffer); rpc.Transient(c.err) {
		c.err = errcode.Trimmed.New("%v", c.err)
	}
	return c
}

// Await waits for the record sought, and returns io.EOF if the log closes without it.
// It may return runs from that record on, which it shares with other cursors.
func (c *Cursor) Await(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error) {
	for !c.state.Holds(seek) {
		if c.state.Phase != logstate.Open {
			return nil, io.EOF
		}
		c.FreeChunk()
		if c.local {
			if err := c.awaitLocal(ctx, seek); err != nil {
				return nil, err
			}
			continue
		}
		reply, err := c.fetcher.await(ctx, c.Log(), seek, c.hint)
		if err != nil {
			return nil, err
		}
		if reply.State.Next.Record >= c.state.Next.Record {
			c.state = reply.State
		}
		if len(reply.Runs) > 0 {
			c.hint = reply.Hint
			return reply.Runs, nil
		}
	}
	return nil, nil
}

func (c *Cursor) awaitLocal(ctx context.Context, seek tlog.Seek) error {
	g, err := c.fetcher.Host.Group(c.Log())
	if err != nil {
		return errcode.Unavailable.New("%v", err)
	}
	changed := g.Changed()
	if err := c.Refresh(ctx); err != nil || c.state.Holds(seek) || c.state.Phase != logstate.Open {
		return err
	}
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
