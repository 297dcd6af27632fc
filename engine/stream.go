package engine

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/tlog"
)

// Stream is a view as bytes: the records end to end, or a line of JSON for each.
type Stream struct {
	*Reader
	runs    []tlog.Run
	pending []byte
	encoded []byte
	// offset counts the bytes from the view's start to the next that Read gives.
	offset uint64
	// origin is where the view starts, once it has a record. Without JSON its offset is that of the first byte shown.
	origin *tlog.Position
}

// OpenStream opens a view.
func (e *Engine) OpenStream(ctx context.Context, c Caller, log ID, view View) (*Stream, error) {
	reader, err := e.OpenReader(ctx, c, log, view)
	if err != nil {
		return nil, err
	}
	return &Stream{Reader: reader}, nil
}

// Read fills p with what there is, and returns io.EOF at the view's end. If the
// view follows and there is nothing yet, it waits until waiting ends.
func (s *Stream) Read(ctx, waiting context.Context, p []byte) (n int, err error) {
	for n < len(p) {
		switch {
		case len(s.pending) > 0:
			copied := copy(p[n:], s.pending)
			n, s.pending, s.offset = n+copied, s.pending[copied:], s.offset+uint64(copied)
		case len(s.runs) > 0:
			s.render()
		case n > 0:
			return n, nil
		default:
			s.encoded = nil
			if s.runs, err = s.NextRuns(ctx); errors.Is(err, io.EOF) && s.view.Follow {
				err = s.Wait(waiting)
			}
			if err != nil {
				return 0, err
			}
		}
	}
	return n, nil
}

// ReadAt is Read from an offset in the view's own bytes. Going forwards reads
// what lies between, and so does going back in JSON, from the start.
func (s *Stream) ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (n int, err error) {
	if offset < s.offset {
		seek, reached := tlog.AtOffset(s.origin.Offset+offset), offset
		if s.view.JSON {
			seek, reached = tlog.AtRecord(s.origin.Record), 0
		}
		s.runs, s.pending, s.offset = nil, nil, math.MaxUint64 // if the seek fails, the next read seeks too
		if err := s.Seek(ctx, seek); err != nil {
			return 0, err
		}
		s.offset = reached
	}
	for s.offset < offset && len(p) > 0 {
		if _, err := s.Read(ctx, waiting, p[:min(uint64(len(p)), offset-s.offset)]); err != nil {
			return 0, err
		}
	}
	return s.Read(ctx, waiting, p)
}

// render turns the first run, or some of it, into pending bytes.
func (s *Stream) render() {
	run := &s.runs[0]
	if s.origin == nil {
		s.origin = new(run.Start)
		if from := s.view.From; from != nil && from.By == tlog.ByOffset {
			s.origin.Offset = from.Value
		}
	}
	if s.view.JSON {
		for s.encoded = s.encoded[:0]; run.Count > 0 && len(s.encoded) < minChunkBytes; {
			s.encoded = AppendJSON(s.encoded, run.Pop())
		}
		s.pending = s.encoded
	} else {
		s.pending, run.Count = run.Data, 0
		if wanted := s.origin.Offset + s.offset; wanted > run.Start.Offset {
			s.pending = s.pending[min(wanted-run.Start.Offset, uint64(len(s.pending))):]
		}
	}
	if run.Count == 0 {
		s.runs = s.runs[1:]
	}
}

// AppendJSON appends a record as the json view shows it: one object, and a newline.
func AppendJSON(dst []byte, r tlog.Record) []byte {
	dst = strconv.AppendUint(append(dst, `{"record":`...), r.Record, 10)
	dst = time.Unix(0, r.Time).UTC().AppendFormat(append(dst, `,"time":"`...), "2006-01-02T15:04:05.000000000Z")
	dst = appendJSONString(append(dst, `","node":`...), []byte(r.Node))
	dst = strconv.AppendUint(append(dst, `,"uid":`...), uint64(r.UID), 10)
	if utf8.Valid(r.Data) {
		return append(appendJSONString(append(dst, `,"text":`...), r.Data), "}\n"...)
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `,"base64":"`...), r.Data), "\"}\n"...)
}

// appendJSONString copies the usual line of plain ASCII, and leaves anything else to the library.
func appendJSONString(dst, text []byte) []byte {
	line, end := text, `"`
	if n := len(line) - 1; n >= 0 && line[n] == '\n' {
		line, end = line[:n], `\n"`
	}
	for _, b := range line {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			quoted, _ := json.Marshal(string(text)) // a string always encodes
			return append(dst, quoted...)
		}
	}
	return append(append(append(dst, '"'), line...), end...)
}
