package engine

import (
	"context"
	"strconv"

	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/tlog"
)

// Reader reads a log's records in order, from a replica or from the archive. It is not safe for concurrent use.
//
// It is a temporary pointer: retention removes nothing from its position on, and it can finish a log that is deleted.
// That ends at retain.max-bytes, or when it is behind and has not read for retain.idle-reader. It may then get Trimmed.
type Reader struct {
	reader *reader.Reader
	file   *File
}

// OpenReader opens a log at the start of a view. The reader stops at the view's end.
func (f *File) OpenReader(ctx context.Context, v View) (*Reader, error) {
	n := f.session.node
	cursor, err := n.Fetcher.Open(ctx, f.session.caller, f.ID, v.Local)
	if err != nil {
		return nil, err
	}
	source, err := reader.SourceFor(ctx, n.Series, f.session.caller, cursor, &v)
	if err != nil {
		return nil, err
	}
	r, err := reader.New(ctx, source, v, n.Host.Now)
	if err != nil {
		return nil, n.Refusals.Note(f.ID, f.session.UID(), err)
	}
	return &Reader{r, f}, nil
}

// Next returns the next record and moves past it. The record's data is valid until the reader is next used.
// At the end it returns io.EOF or, if the view follows, waits for a record and returns io.EOF once the log has closed.
func (r *Reader) Next(ctx context.Context) (Record, error) {
	if err := r.reader.AwaitIfFollowing(ctx); err != nil {
		return Record{}, err
	}
	record, err := r.reader.Next(ctx)
	if err == nil {
		record.Position = r.inOwnLog(record.Position)
	}
	return record, err
}

// NextRuns is Next for all the records that have been fetched, up to about a megabyte. It costs nothing for each record.
func (r *Reader) NextRuns(ctx context.Context) ([]tlog.Run, error) {
	if err := r.reader.AwaitIfFollowing(ctx); err != nil {
		return nil, err
	}
	runs, err := r.reader.NextRuns(ctx)
	for i := range runs {
		runs[i].Start = r.inOwnLog(runs[i].Start)
	}
	return runs, err
}

// inOwnLog gives a position the offset that it has in its log, which in a series is not the reader's.
func (r *Reader) inOwnLog(at Position) Position {
	if series := r.reader.Series(); series != nil {
		return series.Narrowed(at)
	}
	return at
}

// last returns the log that the reader ends in. It is the one that was opened, unless the reader has followed a rotation.
func (r *Reader) last() *File {
	if series := r.reader.Series(); series != nil && series.Last().ID != r.file.ID {
		if entry, _ := r.file.session.node.Catalog.Get(series.Last().ID); entry != nil {
			return &File{entry.Describe(), r.file.session}
		}
	}
	return r.file
}

// Position is the place before the next record.
func (r *Reader) Position() Position { return r.inOwnLog(r.reader.Position()) }

// Log describes the log as the reader last learned of it. For a reader that follows a series it is the newest log.
func (r *Reader) Log() Info {
	state := r.reader.State()
	if series := r.reader.Series(); series != nil {
		state = series.Last().State
	}
	return state.Describe(r.last().Entry)
}

// Remaining counts the records from the reader's position to the log's end.
func (r *Reader) Remaining(ctx context.Context) (uint64, error) { return r.reader.Remaining(ctx) }

// Seek moves to a record, named by tlog.AtRecord, tlog.AtOffset or tlog.AtTime.
// If that has been trimmed it fails with Trimmed, and the reader stays where it was.
// An offset is one in the log that was opened.
func (r *Reader) Seek(ctx context.Context, to tlog.Seek) error {
	if series := r.reader.Series(); series != nil {
		to = series.Widened(to)
	}
	return r.reader.Seek(ctx, to)
}

// Back steps back one record.
func (r *Reader) Back(ctx context.Context) error { return r.reader.Back(ctx) }

// Child returns a tentative reader at the same position. The parent goes on holding its place until the child commits.
func (r *Reader) Child() (*Reader, error) {
	child, err := r.reader.Child()
	if err != nil {
		return nil, err
	}
	return &Reader{child, r.file}, nil
}

// Commit moves a child's parent to the child's position. The child stays open.
func (r *Reader) Commit() { r.reader.Commit() }

// Save sets a named pointer to the reader's position, so that the position outlives the reader.
func (r *Reader) Save(ctx context.Context, pointer string) error {
	return r.last().SetPointer(ctx, pointer, strconv.FormatUint(r.Position().Record, 10))
}

// Close releases the reader's hold on the log.
func (r *Reader) Close() { r.reader.Close() }
