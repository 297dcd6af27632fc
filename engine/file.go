package engine

import (
	"context"
	"io"
	"sort"

	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

// File reads a log as bytes, at any offset. It is a temporary pointer at the place it last read.
// It is not safe for concurrent use.
type File struct {
	cursor *cursor
	opened *logstate.State
	runs   []tlog.Run
}

// OpenFile opens a log for reading by offset.
func (e *Engine) OpenFile(ctx context.Context, c Caller, log ID) (*File, error) {
	cur, err := e.openCursor(ctx, c, log, false)
	if err != nil {
		return nil, err
	}
	return &File{cursor: cur, opened: cur.state}, nil
}

// Opened is the log's state when it was opened.
func (f *File) Opened() *logstate.State { return f.opened }

// ReadAt fills p from an offset in bytes since the log began. It sees every
// write that returned before it was called, and gives io.EOF only at the log's end.
func (f *File) ReadAt(ctx context.Context, p []byte, offset uint64) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	c := f.cursor
	if _, err := c.reaches(ctx, tlog.AtOffset(offset+uint64(len(p))-1)); err != nil {
		return 0, err
	}
	for n < len(p) && c.state.Holds(tlog.AtOffset(offset)) {
		i := sort.Search(len(f.runs), func(i int) bool { return f.runs[i].End().Offset > offset })
		if i == len(f.runs) || offset < f.runs[i].Start.Offset {
			if f.runs, err = c.read(ctx, tlog.AtOffset(offset)); err != nil {
				return n, err
			}
			c.hold.record.Store(f.runs[0].Start.Record)
			continue
		}
		for ; i < len(f.runs) && n < len(p); i++ {
			copied := copy(p[n:], f.runs[i].Data[offset-f.runs[i].Start.Offset:])
			n, offset = n+copied, offset+uint64(copied)
		}
	}
	if n == len(p) {
		return n, nil
	}
	if c.hold.record.Store(c.state.Next.Record); n == 0 {
		f.runs = nil
		c.rest()
	}
	return n, io.EOF
}

// Close releases the file's hold on the log.
func (f *File) Close() { f.cursor.close() }
