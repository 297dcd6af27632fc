package reader

import (
	"context"
	"io"
	"sort"

	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/tlog"
)

// File reads a log as bytes, at any offset. It holds the log from the place that it last read.
type File struct {
	cursor *fetcher.Cursor
	runs   []tlog.Run // the last chunk
}

// NewFile returns a file that owns a cursor.
func NewFile(cursor *fetcher.Cursor) *File { return &File{cursor: cursor} }

// ReadAt fills p from an offset, counted from the log's first byte ever. It sees every
// write that returned before it was called, and gives io.EOF only at the log's end.
func (f *File) ReadAt(ctx context.Context, p []byte, offset uint64) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	c := f.cursor
	if _, err := c.Reaches(ctx, tlog.AtOffset(offset+uint64(len(p))-1)); err != nil {
		return 0, err
	}
	for n < len(p) && c.State().Holds(tlog.AtOffset(offset+uint64(n))) {
		at := offset + uint64(n)
		if copied := f.copyFetched(p[n:], at); copied > 0 {
			n += copied
			continue
		}
		if f.runs, err = c.Read(ctx, tlog.AtOffset(at)); err != nil {
			return n, err
		}
		c.Hold(f.runs[0].Start.Record)
	}
	if n > 0 {
		c.NoteRead()
	}
	if !c.State().Holds(tlog.AtOffset(offset + uint64(n))) {
		c.Hold(c.State().Next.Record)
	}
	if n == len(p) {
		return n, nil
	}
	if n == 0 {
		f.runs = nil
		c.FreeChunk()
	}
	return n, io.EOF
}

// copyFetched copies what the last chunk has from an offset on, which may be nothing.
func (f *File) copyFetched(p []byte, offset uint64) (n int) {
	i := sort.Search(len(f.runs), func(i int) bool { return f.runs[i].End().Offset > offset })
	if i == len(f.runs) || offset < f.runs[i].Start.Offset {
		return 0
	}
	for ; i < len(f.runs) && n < len(p); i++ {
		n += copy(p[n:], f.runs[i].Data[offset+uint64(n)-f.runs[i].Start.Offset:])
	}
	return n
}

// Held is the first record that the file holds.
func (f *File) Held() uint64 { return f.cursor.Held() }

// Close releases the file's hold on the log.
func (f *File) Close() { f.cursor.Close() }
