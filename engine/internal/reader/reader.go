// Package reader has the three ways to read a log through a cursor: by record (Reader), as the
// bytes of a view (Stream), and by offset (File). None of them is safe for concurrent use.
package reader

import (
	"context"
	"io"
	"math"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// A record's time is taken before it commits, so a record from before a view's until can appear this long after.
const untilSlack = 2 * time.Second

// Reader reads a log's records in order. Its methods are documented at engine.Reader.
type Reader struct {
	cursor Source
	view   view.View
	now    func() time.Time
	parent *Reader

	position tlog.Position
	// sought is where the next record is to be found. It is position, unless that lies beyond the log's end.
	sought tlog.Seek
	runs   []tlog.Run // from position on
	ended  bool       // the reader has reached the view's until
}

// New moves a cursor to the start of a view. The reader owns the cursor, and closes it on an error. now is the cluster's clock.
func New(ctx context.Context, cursor Source, v view.View, now func() time.Time) (*Reader, error) {
	r := &Reader{cursor: cursor, view: v, now: now}
	start, err := StartOf(ctx, &v, cursor)
	if err == nil {
		err = r.seek(ctx, start)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close releases the reader's hold on the log.
func (r *Reader) Close() { r.cursor.Close() }

// Position is the place before the next record.
func (r *Reader) Position() tlog.Position { return r.position }

// State is the log's state as the reader last learned it.
func (r *Reader) State() *logstate.State { return r.cursor.State() }

func (r *Reader) moveTo(position tlog.Position) {
	r.position = position
	r.sought = tlog.AtRecord(position.Record)
	r.cursor.Hold(position.Record)
	r.cursor.NoteRead()
}

// Seek moves to a record. It holds the whole log meanwhile, because the record may lie before the reader.
func (r *Reader) Seek(ctx context.Context, seek tlog.Seek) error {
	r.cursor.Hold(0)
	defer func() { r.cursor.Hold(r.position.Record) }()
	if err := r.cursor.Refresh(ctx); err != nil {
		return err
	}
	return r.seek(ctx, seek)
}

func (r *Reader) seek(ctx context.Context, seek tlog.Seek) error {
	state := r.State()
	if r.Series() != nil {
		r.runs = nil // The check may close the log that they are from.
	}
	if err := r.cursor.CheckStart(ctx, seek); err != nil {
		return err
	}
	r.runs, r.ended = nil, false
	switch {
	case !state.Holds(seek):
		r.moveTo(state.Next)
		r.sought = seek
	case seek == tlog.AtRecord(state.First.Record):
		r.moveTo(state.First)
	default:
		r.sought = seek
		if err := r.fill(ctx); err != nil {
			r.moveTo(r.position)
			return err
		}
	}
	return nil
}

func (r *Reader) fill(ctx context.Context) error {
	runs, err := r.cursor.Read(ctx, r.sought)
	if err == nil {
		r.take(runs)
	}
	return err
}

func (r *Reader) take(runs []tlog.Run) {
	r.runs = slices.Clone(runs) // The reader shortens them as it goes, and other readers may share the originals.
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
	err := r.cursor.Refresh(ctx)
	next := r.State().Next.Record
	return next - min(r.position.Record, next), err
}

func (r *Reader) stopped() bool {
	return r.ended || r.view.Before != nil && r.position.Record >= *r.view.Before
}

// peek makes runs begin with the next record, or returns io.EOF.
func (r *Reader) peek(ctx context.Context) error {
	if len(r.runs) == 0 && !r.stopped() {
		if err := r.fillIfReached(ctx); err != nil {
			return err
		}
	}
	r.ended = r.ended || len(r.runs) > 0 && r.pastUntil(&r.runs[0])
	if len(r.runs) == 0 || r.stopped() {
		return io.EOF
	}
	return nil
}

func (r *Reader) fillIfReached(ctx context.Context) error {
	if reached, err := r.cursor.Reaches(ctx, r.sought); !reached {
		return err
	}
	return r.fill(ctx)
}

func (r *Reader) pastUntil(run *tlog.Run) bool {
	return !r.view.Until.IsZero() && run.Time >= r.view.Until.UnixNano()
}

// Next returns the next record and moves past it.
func (r *Reader) Next(ctx context.Context) (tlog.Record, error) {
	if err := r.peek(ctx); err != nil {
		return tlog.Record{}, err
	}
	record := r.runs[0].Pop()
	r.moveTo(r.runs[0].Start)
	if r.runs[0].Count == 0 {
		r.runs = r.runs[1:]
	}
	return record, nil
}

// NextRuns is Next for all the records that have been fetched.
func (r *Reader) NextRuns(ctx context.Context) ([]tlog.Run, error) {
	if err := r.peek(ctx); err != nil {
		return nil, err
	}
	before := uint64(math.MaxUint64)
	if r.view.Before != nil {
		before = *r.view.Before
	}
	n := 0
	for n < len(r.runs) && r.runs[n].Start.Record < before && !r.pastUntil(&r.runs[n]) {
		n++
	}
	runs, last := r.runs[:n], &r.runs[n-1]
	r.runs = r.runs[n:]
	if last.End().Record > before {
		*last, _ = last.Cut(before - last.Start.Record)
		r.runs = nil
	}
	r.moveTo(last.End())
	return runs, nil
}

// AwaitIfFollowing blocks, if the view follows, until Next has a record. It returns io.EOF if there will be none.
func (r *Reader) AwaitIfFollowing(ctx context.Context) error {
	if !r.view.Follow || len(r.runs) > 0 || r.stopped() {
		return nil
	}
	waiting := ctx
	if until := r.view.Until; !until.IsZero() {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, until.Sub(r.now().Add(-untilSlack)))
		defer cancel()
	}
	runs, err := r.cursor.Await(waiting, r.sought)
	if len(runs) > 0 {
		r.take(runs)
	}
	if err == nil || waiting.Err() == nil {
		return err
	}
	if ctx.Err() != nil {
		return errcode.Interrupted.New("gave up waiting for a record: %v", ctx.Err())
	}
	if reached, err := r.cursor.Reaches(ctx, r.sought); reached || err != nil {
		return err
	}
	r.ended = true
	return io.EOF
}

// Child returns a tentative reader at the same position.
func (r *Reader) Child() (*Reader, error) {
	cursor, err := fork(r.cursor, r.position.Record)
	if err != nil {
		return nil, err
	}
	return &Reader{cursor: cursor, view: r.view, now: r.now, parent: r, position: r.position, sought: r.sought}, nil
}

// Commit moves a child's parent to the child's position.
func (r *Reader) Commit() {
	if p := r.parent; p != nil {
		p.moveTo(r.position)
		p.sought = r.sought
		p.ended = r.ended
		p.runs = nil
	}
}
