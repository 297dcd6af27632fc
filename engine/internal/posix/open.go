package posix

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

func (f *FileSystem) Open(ctx context.Context, c meta.Caller, ref vfs.Ref, at vfs.Name, flags vfs.OpenFlags) (vfs.Handle, error) {
	if ref.View != "" {
		return f.openView(ctx, c, ref, flags)
	}
	log := meta.Entry{ID: ref.ID, Kind: meta.Log}
	for {
		h, err := f.openLog(ctx, c, log, flags, false)
		ended := errors.Is(err, errcode.Closed) || errors.Is(err, errcode.Deleted)
		if !ended || !flags.Write || at == (vfs.Name{}) {
			return h, err
		}
		entry, failure := f.Tree.Lookup(ctx, c, at.Dir, at.Name)
		if failure != nil || entry.ID == log.ID || entry.Kind != meta.Log {
			return nil, err
		}
		log = entry.Describe()
	}
}

func (f *FileSystem) OpenOrCreate(ctx context.Context, c meta.Caller, at vfs.Name, mode uint32, flags vfs.OpenFlags) (vfs.Handle, error) {
	entry, created, err := f.findOrCreate(ctx, c, at, mode, flags.Exclusive)
	if err != nil {
		return nil, err
	}
	if entry.Kind != meta.Log {
		return nil, errcode.Deleted.New("the name has changed")
	}
	return f.openLog(ctx, c, entry.Describe(), flags, created)
}

func (f *FileSystem) findOrCreate(ctx context.Context, c meta.Caller, at vfs.Name, mode uint32, exclusive bool) (_ *catalog.Entry, created bool, _ error) {
	for {
		entry, err := f.Tree.Create(ctx, c, at.Dir, at.Name, mode, tlog.Position{})
		if !errors.Is(err, errcode.Exists) || exclusive {
			return entry, true, err
		}
		if entry, err = f.Tree.Lookup(ctx, c, at.Dir, at.Name); !errors.Is(err, errcode.NotFound) {
			return entry, false, err
		}
	}
}

// openLog opens a writer or a reader. A handle for both opens its reader at the first read, so that until then it holds back no trimming.
// Whoever has created a log may use it whatever its mode.
func (f *FileSystem) openLog(ctx context.Context, c meta.Caller, log meta.Entry, flags vfs.OpenFlags, created bool) (_ vfs.Handle, err error) {
	h := &handle{fs: f}
	var state *logstate.State
	if flags.Write {
		if h.writer, err = f.Appender.Open(ctx, c, log.ID, appender.Options{AtOffsets: !flags.Append, Created: created}); err != nil {
			return nil, err
		}
		state = h.writer.Opened()
		h.appending.Store(flags.Append)
		h.closesLog = created && !flags.Append && state.Attrs.Mode&meta.WriteBits == 0
	} else {
		cursor, err := f.Fetcher.Open(ctx, meta.System, log.ID, false)
		if err != nil {
			return nil, err
		}
		state = cursor.State()
		h.file = reader.NewFile(cursor)
	}
	h.opened = state.Describe(log)
	if !created {
		err = f.checkOpen(c, &h.opened, flags)
	}
	if err != nil {
		_ = h.Close(ctx) // Nothing has been written.
		return nil, err
	}
	return h, nil
}

// checkOpen makes the checks that opening a writer has not made.
func (f *FileSystem) checkOpen(c meta.Caller, log *meta.Info, flags vfs.OpenFlags) error {
	var want meta.Access
	if flags.Read {
		want |= meta.Read
	}
	if flags.Execute {
		want |= meta.Search
	}
	if err := log.Allow(c, want); err != nil {
		return err
	}
	if flags.Truncate && log.Size() != 0 {
		return f.Refusals.Note(log.ID, errTruncate)
	}
	return nil
}

func (f *FileSystem) openView(ctx context.Context, c meta.Caller, ref vfs.Ref, flags vfs.OpenFlags) (vfs.Handle, error) {
	if flags.Write || flags.Truncate {
		return nil, errReadOnlyView
	}
	v, err := view.Parse(ref.View, f.Now())
	if err != nil {
		return nil, f.Refusals.Note(ref.ID, err)
	}
	cursor, err := f.Fetcher.Open(ctx, c, ref.ID, v.Local)
	if err != nil {
		return nil, err
	}
	r, err := reader.New(ctx, cursor, v, f.Now)
	if err != nil {
		return nil, f.Refusals.Note(ref.ID, err)
	}
	return &handle{fs: f, stream: reader.NewStream(r), opened: r.State().Describe(meta.Entry{ID: ref.ID, Kind: meta.Log})}, nil
}
