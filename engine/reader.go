package engine

import (
	"context"
	"io"
	"math"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

// Reader reads a log's records in order. It is a temporary pointer: while it is
// open, retention removes nothing from its position on, but for the hard cap.
// It is not safe for concurrent use.
type Reader struct {
	cursor *cursor
	view   View
	parent *Reader

	position tlog.Position
	// sought is where the next record is to be found. It is position, unless that lies beyond the log's end.
	sought tlog.Seek
	runs   []tlog.Run // from position on
	ended  bool       // at the view's until
}

// OpenReader opens a log at the place a view names, and stops where it says. The zero View is the whole log.
func (e *Engine) OpenReader(ctx context.Context, c Caller, log ID, view View) (*Reader, error) {
	cur, err := e.openCursor(ctx, c, log, view.Local)
	if err != nil {
		return nil, err
	}
	r := &Reader{cursor: cur, view: view}
	start, err := view.start(cur.state)
	if err == nil {
		err = r.seek(ctx, start)
	}
	if err != nil {
		r.Close()
		return nil, e.refused(log, err)
	}
	return r, nil
}

// Close releases the reader's hold on the log. A child that is closed without Commit has changed nothing.
func (r *Reader) Close() { r.cursor.close() }

// Position is the place before the next record.
func (r *Reader) Position() tlog.Position { return r.position }

// State is the log's state as the reader last learned it.
func (r *Reader) State() *logstate.State { return r.cursor.state }

func (r *Reader) moveTo(position tlog.Position) {
	r.position, r.sought = position, tlog.AtRecord(position.Record)
	r.cursor.hold.record.Store(position.Record)
}

// Seek moves to a record, named by its number, a byte in it, or a time. One
// that has been trimmed is an error, and leaves the reader where it was.
func (r *Reader) Seek(ctx context.Context, seek tlog.Seek) error {
	r.cursor.hold.record.Store(0)
	defer func() { r.cursor.hold.record.Store(r.position.Record) }()
	if err := r.cursor.refresh(ctx); err != nil {
		return err
	}
	return r.seek(ctx, seek)
}

func (r *Reader) seek(ctx context.Context, seek tlog.Seek) (err error) {
	state := r.cursor.state
	switch err := state.CheckStart(seek); {
	case err != nil:
		return err
	case !state.Holds(seek):
		r.moveTo(state.Next)
		r.sought = seek
	case seek == tlog.AtRecord(state.First.Record):
		r.moveTo(state.First)
	default:
		r.sought, r.ended = seek, false
		if err = r.fill(ctx); err != nil {
			r.moveTo(r.position)
		}
		return err
	}
	r.runs, r.ended = nil, false
	return nil
}

func (r *Reader) fill(ctx context.Context) (err error) {
	if r.runs, err = r.cursor.read(ctx, r.sought); err == nil {
		r.take(r.runs)
	}
	return err
}

func (r *Reader) take(runs []tlog.Run) {
	r.runs = slices.Clone(runs) // ours to shorten
	r.moveTo(runs[0].Start)
}

// Back steps back one record.
func (r *Reader) Back(ctx context.Context) error {
	if r.position.Record == 0 {
		return errcode.Trimmed.New("the reader is at the start of the log")
	}
	return r.Seek(ctx, tlog.AtRecord(r.position.Record-1))
}

// Remaining counts the records from the reader's position to the log's end.
func (r *Reader) Remaining(ctx context.Context) (uint64, error) {
	err := r.cursor.refresh(ctx)
	return r.cursor.state.Next.Record - min(r.position.Record, r.cursor.state.Next.Record), err
}

func (r *Reader) stopped() bool {
	return r.ended || r.view.Before != nil && r.position.Record >= *r.view.Before
}

// peek makes runs begin with the next record, or returns io.EOF.
func (r *Reader) peek(ctx context.Context) error {
	if len(r.runs) == 0 && !r.stopped() {
		// A follower need not ask whether there is more: Wait, which it calls next, finds out.
		reached := r.cursor.state.Holds(r.sought)
		var err error
		if reached || !r.view.Follow {
			reached, err = r.cursor.reaches(ctx, r.sought)
		}
		if err == nil && reached {
			err = r.fill(ctx)
		}
		if err != nil {
			return err
		}
	}
	r.ended = r.ended || len(r.runs) > 0 && r.late(&r.runs[0])
	if len(r.runs) == 0 || r.stopped() {
		return io.EOF
	}
	return nil
}

func (r *Reader) late(run *tlog.Run) bool {
	return !r.view.Until.IsZero() && run.Time >= r.view.Until.UnixNano()
}

// Next returns the next record and moves past it, or io.EOF if there is none
// yet. The record's data lasts until the reader is next used.
func (r *Reader) Next(ctx context.Context) (tlog.Record, error) {
	if err := r.peek(ctx); err != nil {
		return tlog.Record{}, err
	}
	record := r.runs[0].Pop()
	if r.moveTo(r.runs[0].Start); r.runs[0].Count == 0 {
		r.runs = r.runs[1:]
	}
	return record, nil
}

// NextRuns is Next for all the records that are at hand, up to about a megabyte.
func (r *Reader) NextRuns(ctx context.Context) ([]tlog.Run, error) {
	if err := r.peek(ctx); err != nil {
		return nil, err
	}
	before := uint64(math.MaxUint64)
	if r.view.Before != nil {
		before = *r.view.Before
	}
	n := 0
	for n < len(r.runs) && r.runs[n].Start.Record < before && !r.late(&r.runs[n]) {
		n++
	}
	runs := r.runs[:n]
	if r.runs = r.runs[n:]; runs[n-1].End().Record > before {
		runs[n-1], _ = runs[n-1].Cut(before - runs[n-1].Start.Record)
		r.runs = nil
	}
	r.moveTo(runs[n-1].End())
	return runs, nil
}

// A record's time is taken before it commits, so one from before a view's until can turn up a little after.
const untilSlack = 2 * time.Second

// Wait blocks until Next has a record. It returns io.EOF if there will be none:
// the log has closed, or the view has reached its end.
func (r *Reader) Wait(ctx context.Context) error {
	if r.stopped() {
		return io.EOF
	}
	if len(r.runs) > 0 {
		return nil
	}
	waiting := ctx
	if until := r.view.Until; !until.IsZero() {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, until.Sub(r.cursor.engine.Now().Add(-untilSlack)))
		defer cancel()
	}
	runs, err := r.cursor.await(waiting, r.sought)
	if len(runs) > 0 {
		r.take(runs)
	}
	if err == nil || waiting.Err() == nil {
		return err
	}
	if ctx.Err() != nil {
		return errcode.Interrupted.New("gave up waiting for a record: %v", ctx.Err())
	}
	if reached, err := r.cursor.reaches(ctx, r.sought); reached || err != nil {
		return err
	}
	r.ended = true
	return io.EOF
}

// Child returns a tentative reader at the same position. The parent goes on holding its place until the child commits.
func (r *Reader) Child() (*Reader, error) {
	c, e := r.cursor, r.cursor.engine
	child := &Reader{cursor: &cursor{engine: e, log: c.log, local: c.local, state: c.state}, view: r.view, parent: r}
	child.moveTo(r.position)
	child.sought = r.sought
	return child, register(&e.handles, &e.handles.readers, c.log, &child.cursor.hold)
}

// Commit moves a child's parent to the child's position. The child stays open.
func (r *Reader) Commit() {
	if p := r.parent; p != nil {
		p.moveTo(r.position)
		p.sought, p.runs, p.ended = r.sought, nil, r.ended
	}
}

// Save sets a named pointer to the reader's position, so that it outlives the reader.
func (r *Reader) Save(ctx context.Context, c Caller, pointer string) error {
	return r.cursor.engine.movePointer(ctx, c, r.cursor.log, logstate.PointerMove{Name: pointer, To: r.position})
}
