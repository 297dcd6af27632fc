package reader

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// Source has the records of a view. It is a fetcher.Cursor, where the methods are documented, or a series.Cursor.
type Source interface {
	Log() tlog.ID
	State() *logstate.State
	Refresh(ctx context.Context) error
	CheckStart(ctx context.Context, seek tlog.Seek) error
	Reaches(ctx context.Context, seek tlog.Seek) (bool, error)
	Locate(ctx context.Context, seek tlog.Seek) (tlog.Position, error)
	Read(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error)
	Await(ctx context.Context, seek tlog.Seek) ([]tlog.Run, error)
	Hold(record uint64)
	NoteRead()
	Close()
}

// SourceFor returns the source of a view, given a cursor on its log. It owns the cursor, and closes it on an error.
// If that is a series, it changes an offset in the view to the series' own.
func SourceFor(ctx context.Context, s *series.Service, c meta.Caller, log *fetcher.Cursor, v *view.View) (Source, error) {
	if !v.SpansSeries() {
		return log, nil
	}
	wide, err := s.Widen(ctx, c, log, v.Follow)
	if err != nil {
		return nil, err
	}
	if v.From != nil {
		v.From = new(wide.Widened(*v.From))
	}
	return wide, nil
}

// StartOf returns the record at which a view starts.
func StartOf(ctx context.Context, v *view.View, source Source) (_ tlog.Seek, err error) {
	state := source.State()
	first, pointers := state.First.Record, state.Pointers
	wide, spansSeries := source.(*series.Cursor)
	switch err = v.Check(); {
	case err != nil:
		return tlog.Seek{}, err
	case v.From != nil:
		return *v.From, nil
	case v.End:
		return tlog.AtRecord(state.Next.Record), nil
	case v.Pointer == "" && spansSeries:
		first, err = wide.First(ctx)
	case spansSeries:
		pointers, err = wide.Pointers(ctx)
	}
	if v.Pointer == "" || err != nil {
		return tlog.AtRecord(first), err
	}
	at, exists := pointers[v.Pointer]
	if !exists {
		return tlog.Seek{}, errcode.Invalid.New("there is no pointer %s", v.Pointer)
	}
	return tlog.AtRecord(at.Record), nil
}

// Earliest is a place that is not after the first record of a source.
func Earliest(source Source) tlog.Position {
	if wide, ok := source.(*series.Cursor); ok {
		return wide.Earliest()
	}
	return source.State().First
}

func fork(source Source, record uint64) (Source, error) {
	if wide, ok := source.(*series.Cursor); ok {
		return wide.Fork(record)
	}
	return source.(*fetcher.Cursor).Fork(record) //nolint:forcetypeassert // There are two kinds of source.
}

// Series returns the reader's source if that is a series, and otherwise nil.
func (r *Reader) Series() *series.Cursor {
	wide, _ := r.cursor.(*series.Cursor)
	return wide
}
