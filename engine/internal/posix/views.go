package posix

import (
	"context"
	"errors"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// Tools such as tar and rsync read as many bytes as stat(2) says, and no more. So a view has its true size where
// that is cheap to find. Any other is a stream: it cannot seek, and its size is more than it holds, so that such a tool fails.
const (
	// JSON is rendered to find its size only if the records and their usual overhead come to no more than this.
	maxMeasuredJSONBytes = 16 << 20
	usualJSONOverhead    = 100
	// At most, JSON takes this much for each record, and for each of its bytes.
	maxJSONOverhead, maxJSONBytesPerByte = 256, 6
	// A view that follows an open log claims this much beyond the log's end.
	followHeadroom = 256 << 20
	// A stream's size is a multiple of any page size, which wc(1) and others know from /sys not to trust.
	largestPage = 64 << 10
)

// lookupView fixes where a view starts and what its ages count back from, so that its size and its bytes agree.
func (f *FileSystem) lookupView(ctx context.Context, c meta.Caller, log meta.Name, options string, local bool) (vfs.Found, error) {
	entry, err := f.Tree.ViewedLog(ctx, c, log.Dir, log.Name, local)
	if err != nil {
		return vfs.Found{}, err
	}
	ref := vfs.Ref{ID: entry.ID, View: vfs.View{Options: options, At: f.Now().UnixNano(), Series: entry.Series()}}
	v, err := parse(ref.View)
	if err != nil {
		return vfs.Found{}, f.Refusals.Note(entry.ID, c.UID, err)
	}
	state, err := f.stateFor(ctx, entry.ID, &v)
	if err != nil {
		return vfs.Found{}, err
	}
	source, err := reader.SourceFor(ctx, f.Series, c, f.Fetcher.OpenUnheld(entry.ID, state, v.Local), &v)
	if err != nil {
		return vfs.Found{}, f.Refusals.Note(entry.ID, c.UID, err)
	}
	defer source.Close()
	ref.View.Start = reader.Earliest(source)
	if v.End {
		ref.View.Start = source.State().Next
	}
	size := streamSize(&v, ref.View.Start, source.State())
	// The size of a range says something about its records, so it is only for those who may read them.
	if ends := !v.Follow || source.State().Phase != logstate.Open; ends && state.Attrs.Allow(c, meta.Read) == nil {
		sized := ref.View
		sized.Sized = true
		// Whatever keeps the view from being measured is reported by the open or the read that meets it.
		if measured, err := f.measure(ctx, source, &sized, &v, maxMeasuredJSONBytes); err == nil {
			ref.View, size = sized, measured
		}
	}
	return vfs.Found{Info: describeView(entry.Describe(), state, size), Ref: ref}, nil
}

func parse(v vfs.View) (view.View, error) { return view.Parse(v.Options, time.Unix(0, v.At)) }

// stateFor is like router.LogState in that it may return the last state of a deleted log beside the error.
func (f *FileSystem) stateFor(ctx context.Context, log tlog.ID, v *view.View) (*logstate.State, error) {
	if v.Local {
		return f.Fetcher.LocalState(log)
	}
	return f.Fetcher.Router.LogState(ctx, log)
}

func describeView(log meta.Entry, state *logstate.State, size uint64) meta.Info {
	info := state.Describe(log)
	info.Mode &^= meta.WriteBits
	info.First, info.Next = tlog.Position{}, tlog.Position{Offset: size}
	return info
}

func (f *FileSystem) statView(ctx context.Context, ref vfs.Ref) (meta.Info, error) {
	v, err := parse(ref.View)
	if err != nil {
		return meta.Info{}, err
	}
	log := f.viewedLog(ref, &v)
	state, deleted := f.stateFor(ctx, log, &v)
	if state == nil {
		return meta.Info{}, deleted
	}
	// The lookup has decided whether its caller may know the size.
	source, err := reader.SourceFor(ctx, f.Series, meta.System, f.Fetcher.OpenUnheld(log, state, v.Local), &v)
	if err != nil {
		return meta.Info{}, err
	}
	defer source.Close()
	size := streamSize(&v, ref.View.Start, source.State())
	if ref.View.Sized {
		if size, err = f.measure(ctx, source, &ref.View, &v, ^uint64(0)); err != nil {
			return meta.Info{}, err
		}
	}
	return describeView(meta.Entry{ID: ref.ID, Kind: meta.Log}, state, size), deleted
}

// viewedLog returns the log that a view was looked up on or, if that has been deleted and the view follows its series, the newest.
func (f *FileSystem) viewedLog(ref vfs.Ref, v *view.View) tlog.ID {
	if entry, _ := f.Fetcher.Catalog.Get(ref.ID); (entry == nil || entry.Unlinked) && v.Follow && v.SpansSeries() {
		if newest := f.Tree.Catalog.NewestPart(ref.View.Series); newest != nil && newest.ID > ref.ID {
			return newest.ID
		}
	}
	return ref.ID
}

// Subject returns the file that Stat describes for a reference, and that Resume reads.
func (f *FileSystem) Subject(ref vfs.Ref) tlog.ID {
	if v, err := parse(ref.View); ref.IsView() && err == nil {
		return f.viewedLog(ref, &v)
	}
	return ref.ID
}

// streamSize is more than a view can hold, given a place that is not after its start.
func streamSize(v *view.View, from tlog.Position, state *logstate.State) uint64 {
	size := state.Next.Offset - from.Offset
	if v.JSON {
		size = size*maxJSONBytesPerByte + (state.Next.Record-from.Record)*maxJSONOverhead
	}
	if v.Follow && state.Phase == logstate.Open {
		size += followHeadroom
	}
	return (size/largestPage + 1) * largestPage
}

var errTooLargeToMeasure = errors.New("the view is too large to measure")

// measure returns a view's true size. It also fixes the view's start, as soon as the log has reached that.
func (f *FileSystem) measure(ctx context.Context, cursor reader.Source, fixed *vfs.View, v *view.View, maxJSONBytes uint64) (uint64, error) {
	if !fixed.Started {
		seek, err := reader.StartOf(ctx, v, cursor)
		if err != nil {
			return 0, err
		}
		if v.From != nil && !cursor.State().Holds(seek) {
			return 0, nil
		}
		if fixed.Start, err = cursor.Locate(ctx, seek); err != nil {
			return 0, err
		}
		fixed.Started = true
	}
	start := fixed.Start
	end, err := endOf(ctx, cursor, v, start)
	switch {
	case err != nil || end.Record <= start.Record:
		return 0, err
	case !v.JSON && v.From != nil && v.From.By == tlog.ByOffset:
		return end.Offset - v.From.Value, nil
	case !v.JSON:
		return end.Offset - start.Offset, nil
	case end.Offset-start.Offset+(end.Record-start.Record)*usualJSONOverhead > maxJSONBytes:
		return 0, errTooLargeToMeasure
	}
	return f.jsonSizes.measure(ctx, cursor, start.Record, end.Record)
}

// endOf returns where a view ends for now, which may be before its start.
func endOf(ctx context.Context, cursor reader.Source, v *view.View, start tlog.Position) (tlog.Position, error) {
	var limits []tlog.Seek
	if v.Before != nil {
		limits = append(limits, tlog.AtRecord(max(*v.Before, start.Record)))
	}
	if !v.Until.IsZero() {
		limits = append(limits, tlog.AtTime(v.Until.UnixNano()))
	}
	end := cursor.State().Next
	for _, limit := range limits {
		at, err := cursor.Locate(ctx, limit)
		if errors.Is(err, errcode.Trimmed) && endsBefore(ctx, cursor, limit, start) {
			return start, nil
		}
		if err != nil {
			return end, err
		}
		if at.Record < end.Record {
			end = at
		}
	}
	return end, nil
}

// endsBefore reports whether a limit that cannot be found lies before a record that is kept, and not in a gap after it.
func endsBefore(ctx context.Context, cursor reader.Source, limit tlog.Seek, start tlog.Position) bool {
	seek := tlog.AtRecord(start.Record)
	if !cursor.State().Holds(seek) {
		return true
	}
	if cursor.CheckStart(ctx, seek) != nil {
		return false
	}
	runs, err := cursor.Read(ctx, seek)
	return err == nil && limit.By == tlog.ByTime && runs[0].Time >= int64(limit.Value)
}

// jsonSizes remembers how long the JSON of some ranges is, because a program asks several
// times for each open, and a follower asks again whenever the range has grown. The zero value is ready to use.
type jsonSizes struct {
	once   sync.Once
	ranges *lru.Cache[rangeStart, rangeSize]
}

type rangeStart struct {
	log    tlog.ID
	record uint64
}

type rangeSize struct{ endRecord, bytes uint64 }

func (j *jsonSizes) measure(ctx context.Context, cursor reader.Source, first, end uint64) (uint64, error) {
	j.once.Do(func() { j.ranges, _ = lru.New[rangeStart, rangeSize](1024) }) // It fails only for a size below 1.
	key := rangeStart{cursor.Log(), first}
	size, known := j.ranges.Get(key)
	if !known || size.endRecord > end {
		size = rangeSize{endRecord: first}
	}
	var encoder view.JSON
	var line []byte
	for size.endRecord < end {
		runs, err := cursor.Read(ctx, tlog.AtRecord(size.endRecord))
		if err != nil {
			return 0, err
		}
		for _, run := range runs {
			for ; run.Count > 0 && size.endRecord < end; size.endRecord++ {
				line = encoder.Append(line[:0], run.Pop())
				size.bytes += uint64(len(line))
			}
		}
	}
	j.ranges.Add(key, size)
	return size.bytes, nil
}

func (f *FileSystem) openView(ctx context.Context, c meta.Caller, ref vfs.Ref, flags vfs.OpenFlags) (vfs.Handle, error) {
	if flags.Write || flags.Truncate {
		return nil, errReadOnlyView
	}
	v, err := parse(ref.View)
	if err != nil {
		return nil, err
	}
	startMoves := v.From == nil && ref.View.Started
	if startMoves {
		v.Series = v.SpansSeries()
		v.From, v.Pointer, v.End = new(tlog.AtRecord(ref.View.Start.Record)), "", false
	}
	cursor, err := f.Fetcher.Open(ctx, c, ref.ID, v.Local)
	if err != nil {
		return nil, err
	}
	opened := cursor.State().Describe(meta.Entry{ID: ref.ID, Kind: meta.Log})
	source, err := reader.SourceFor(ctx, f.Series, c, cursor, &v)
	if err != nil {
		return nil, err
	}
	r, err := reader.New(ctx, source, v, f.Now)
	if startMoves && errors.Is(err, errcode.Trimmed) {
		return nil, errcode.Deleted.New("the log has been trimmed since the view was looked up")
	}
	if err != nil {
		return nil, err
	}
	h := &handle{fs: f, caller: c.Resolved(), ref: ref, flags: flags, stream: reader.NewStream(r), opened: opened}
	h.savePosition()
	return h, nil
}
