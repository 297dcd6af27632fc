package reader

import (
	"context"
	"math"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// JSON is rendered about this much at a time.
	renderBytes = 64 << 10
	// Up to this much is read and dropped, rather than sought past.
	maxSkipBytes = 64 << 10
)

// Stream is a view as bytes: the records end to end, or a line of JSON for each.
type Stream struct {
	reader   *Reader
	runs     []tlog.Run // fetched and not yet rendered
	pending  []byte     // rendered and not yet read
	json     []byte     // backs pending
	encoder  view.JSON
	jsonFrom uint64 // the first record in json
	// offset counts the bytes from the view's start to the next that will be read.
	offset uint64
	// origin is where the view starts, once it has a record. Without JSON its offset is that of the first byte shown.
	origin *tlog.Position
}

// NewStream returns a stream that owns a reader.
func NewStream(r *Reader) *Stream { return &Stream{reader: r} }

// Close releases the stream's hold on the log.
func (s *Stream) Close() { s.reader.Close() }

// ReadAt fills p from an offset in the view's own bytes, and returns io.EOF at the view's end.
// If the view follows an open log it returns what there is, and waits for the first byte until waiting ends.
// JSON has no index, so there going forwards renders all that lies between, and going back begins again at the start.
func (s *Stream) ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	if s.origin == nil && offset > 0 { // The first byte shows where the view starts.
		if _, err := s.read(ctx, waiting, p[:1]); err != nil {
			return 0, err
		}
	}
	if offset < s.offset || offset > s.offset+maxSkipBytes && !s.reader.view.JSON {
		if err := s.seek(ctx, offset); err != nil {
			return 0, err
		}
	}
	for s.offset < offset {
		if _, err := s.read(ctx, waiting, p[:min(uint64(len(p)), offset-s.offset)]); err != nil {
			return 0, err
		}
	}
	return s.read(ctx, waiting, p)
}

// seek moves to an offset, or to some place before it.
func (s *Stream) seek(ctx context.Context, offset uint64) error {
	seek := tlog.AtOffset(s.origin.Offset + offset)
	if s.reader.view.JSON {
		seek, offset = tlog.AtRecord(s.origin.Record), 0
	}
	s.runs, s.pending = nil, nil
	s.offset = math.MaxUint64 // If the seek fails, the next read seeks too.
	if err := s.reader.Seek(ctx, seek); err != nil {
		return err
	}
	s.offset = offset
	return nil
}

func (s *Stream) read(ctx, waiting context.Context, p []byte) (n int, err error) {
	for n < len(p) {
		switch {
		case len(s.pending) > 0:
			copied := copy(p[n:], s.pending)
			n += copied
			s.pending = s.pending[copied:]
			s.offset += uint64(copied)
			s.reader.cursor.NoteRead()
		case len(s.runs) > 0:
			s.render()
		case n > 0 && s.reader.view.Follow && s.reader.State().Phase == logstate.Open:
			return n, nil
		default:
			s.json = nil
			if err := s.reader.AwaitIfFollowing(waiting); err != nil {
				return n, err
			}
			if s.runs, err = s.reader.NextRuns(ctx); err != nil {
				return n, err
			}
		}
	}
	return n, nil
}

// render turns the first run, or some of it, into pending bytes.
func (s *Stream) render() {
	run, v := &s.runs[0], &s.reader.view
	if s.origin == nil {
		s.origin = new(run.Start)
		if v.From != nil && v.From.By == tlog.ByOffset {
			s.origin.Offset = v.From.Value
		}
	}
	if v.JSON {
		s.json, s.jsonFrom = s.json[:0], run.Start.Record
		for run.Count > 0 && len(s.json) < renderBytes {
			s.json = s.encoder.Append(s.json, run.Pop())
		}
		s.pending = s.json
	} else {
		s.pending = run.Data
		run.Count = 0
		if wanted := s.origin.Offset + s.offset; wanted > run.Start.Offset {
			s.pending = s.pending[min(wanted-run.Start.Offset, uint64(len(s.pending))):]
		}
	}
	if run.Count == 0 {
		s.runs = s.runs[1:]
	}
}
