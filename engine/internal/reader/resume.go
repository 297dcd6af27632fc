package reader

import (
	"context"
	"math"
	"time"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// Position returns a place, at or before the next byte, from which ResumeStream can carry on.
func (s *Stream) Position() vfs.ViewPosition {
	at := vfs.ViewPosition{Origin: s.origin, Seek: s.reader.sought, Offset: s.offset}
	switch {
	case s.origin == nil:
	case s.offset == math.MaxUint64:
		at.Seek, at.Offset = tlog.AtRecord(s.origin.Record), 0
	case !s.reader.view.JSON:
		at.Seek = tlog.AtOffset(s.origin.Offset + s.offset)
	case len(s.pending) > 0:
		at.Seek = tlog.AtRecord(s.jsonFrom)
		at.Offset -= uint64(len(s.json) - len(s.pending))
	case len(s.runs) > 0:
		at.Seek = tlog.AtRecord(s.runs[0].Start.Record)
	}
	return at
}

// ResumeStream is New and NewStream for a view that another stream has read up to a position.
func ResumeStream(ctx context.Context, cursor Source, v view.View, now func() time.Time, at vfs.ViewPosition) (*Stream, error) {
	from := v.From
	v.From, v.Pointer, v.End = &at.Seek, "", false
	r, err := New(ctx, cursor, v, now)
	if err != nil {
		return nil, err
	}
	r.view.From = from // A view that starts at an offset shows only a part of its first record.
	return &Stream{reader: r, origin: at.Origin, offset: at.Offset}, nil
}
