package engine

import (
	"context"
	"io"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// cursor fetches a log's records in chunks, ahead of a reader that goes in order, and holds its place against trimming.
type cursor struct {
	engine *Engine
	log    ID
	local  bool
	hold   hold
	state  *logstate.State // the latest known

	buffer     *tlog.Buffer  // holds the last chunk
	end        tlog.Position // of the last chunk
	hint       tlog.Point
	chunkBytes int
	ahead      chan chunk // the chunk at end, if it is on its way
}

type chunk struct {
	reply
	buffer *tlog.Buffer
	err    error
}

func (e *Engine) openCursor(ctx context.Context, c Caller, log ID, local bool) (*cursor, error) {
	if !local {
		if _, err := e.logEntry(ctx, log); err != nil {
			return nil, err
		}
	}
	cur := &cursor{engine: e, log: log, local: local}
	// Holding everything before looking leaves no moment in which the start could be trimmed away.
	if err := register(&e.handles, &e.handles.readers, log, &cur.hold); err != nil {
		return nil, err
	}
	err := cur.refresh(ctx)
	if err == nil {
		err = cur.state.Attrs.Allow(c, meta.Read)
	}
	if err != nil {
		cur.close()
		return nil, err
	}
	cur.hold.record.Store(cur.state.First.Record)
	return cur, nil
}

func (c *cursor) close() {
	c.rest()
	unregister(&c.engine.handles, &c.engine.handles.readers, c.log, &c.hold)
}

// rest gives back the memory of the last chunk, so that a reader that waits costs next to nothing.
func (c *cursor) rest() {
	if c.buffer != nil {
		buffers.Put(c.buffer)
	}
	c.buffer, c.ahead, c.chunkBytes = nil, nil, 0
}

// refresh learns of all that has been acknowledged.
func (c *cursor) refresh(ctx context.Context) error {
	var info Info
	var err error
	if !c.local {
		info.Log, err = c.engine.logState(ctx, c.log)
	} else if info, err = c.engine.StatLocal(c.log); err == nil && info.Log == nil {
		err = errcode.Invalid.New("%q is not a log", info.Entry.Name)
	}
	if err == nil {
		c.state = info.Log
	}
	return err
}

// reaches reports whether the log has the record sought, asking the leader before it says no.
func (c *cursor) reaches(ctx context.Context, seek tlog.Seek) (bool, error) {
	if _, gone := c.engine.catalog.Get(c.log); gone {
		return false, logstate.ErrDeleted
	}
	if !c.state.Holds(seek) && c.state.Phase == logstate.Open {
		if err := c.refresh(ctx); err != nil {
			return false, err
		}
	}
	return c.state.Holds(seek), nil
}

// read returns runs from the record sought, which the log has reached. They last until the next call.
func (c *cursor) read(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error) {
	inOrder := c.chunkBytes > 0 && (seek == tlog.AtRecord(c.end.Record) || seek == tlog.AtOffset(c.end.Offset))
	ahead, size := c.ahead, min(4*c.chunkBytes, maxChunkBytes)
	if c.rest(); !inOrder {
		ahead, size = nil, minChunkBytes
	}
	var next chunk
	if ahead != nil {
		select {
		case next = <-ahead:
		case <-ctx.Done():
			return nil, gaveUp(ctx, ctx.Err())
		}
	}
	if len(next.runs) == 0 {
		next = c.engine.fetchChunk(ctx, c.query(seek, size), c.state, c.local)
	}
	if next.err != nil {
		return nil, next.err
	}
	c.buffer, c.chunkBytes, c.hint, c.end = next.buffer, size, next.Hint, next.runs[len(next.runs)-1].End()
	if inOrder && c.state.Next.Offset > c.end.Offset+minChunkBytes && c.engine.readAheads.TryAcquire(1) {
		e, ahead, q, state, local := c.engine, make(chan chunk, 1), c.query(tlog.AtRecord(c.end.Record), size), c.state, c.local
		c.ahead = ahead
		go func() {
			defer e.readAheads.Release(1)
			ahead <- e.fetchChunk(e.ctx, q, state, local)
		}()
	}
	return next.runs, nil
}

func (c *cursor) query(seek tlog.Seek, size int) query {
	return query{Log: c.log, Seek: seek, Hint: c.hint, MaxBytes: size}
}

func (e *Engine) fetchChunk(ctx context.Context, q query, state *logstate.State, local bool) (c chunk) {
	c.buffer = borrowBuffer()
	if !local {
		c.reply, c.err = e.fetch(ctx, q, state, c.buffer)
		return c
	}
	q.Archive = true
	if c.reply, c.err = e.readHere(ctx, q, c.buffer); transient(c.err) {
		c.err = errcode.Trimmed.New("%v", c.err)
	}
	return c
}

// await waits for the record sought, and returns io.EOF if the log closes
// without it. It may return runs from that record, which it shares with others.
func (c *cursor) await(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error) {
	for !c.state.Holds(seek) {
		if c.state.Phase != logstate.Open {
			return nil, io.EOF
		}
		if c.rest(); c.local {
			if err := c.awaitLocal(ctx, seek); err != nil {
				return nil, err
			}
			continue
		}
		r, err := c.engine.await(ctx, c.log, seek, c.hint)
		if err != nil {
			return nil, err
		}
		if r.State.Next.Record >= c.state.Next.Record {
			c.state = r.State
		}
		if len(r.runs) > 0 {
			c.hint = r.Hint
			return r.runs, nil
		}
	}
	return nil, nil
}

func (c *cursor) awaitLocal(ctx context.Context, seek tlog.Seek) error {
	g, err := c.engine.host.Group(c.log)
	if err != nil {
		return errcode.Unavailable.New("%v", err)
	}
	changed := g.Changed()
	if err := c.refresh(ctx); err != nil || c.state.Holds(seek) || c.state.Phase != logstate.Open {
		return err
	}
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
