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
	"github.com/tlogfs/tlogfs/tlog"
)

func (f *FileSystem) Open(ctx context.Context, c meta.Caller, ref vfs.Ref, at meta.Name, flags vfs.OpenFlags) (vfs.Handle, error) {
	if ref.IsView() {
		h, err := f.openView(ctx, c, ref, flags)
		return h, f.Refusals.Note(ref.ID, c.UID, err)
	}
	log := meta.Entry{ID: ref.ID, Kind: meta.Log}
	for {
		h, err := f.openLog(ctx, c, log, at, flags, false)
		deleted := errors.Is(err, errcode.Deleted)
		if !deleted && !errors.Is(err, errcode.Closed) || at == (meta.Name{}) {
			return h, err
		}
		entry, failure := f.Tree.Lookup(ctx, c, at.Dir, at.Name)
		if deleted && failure != nil {
			return nil, failure
		}
		if failure != nil || entry.ID == log.ID || entry.Kind != meta.Log {
			return nil, err
		}
		log = entry.Describe()
	}
}

func (f *FileSystem) OpenOrCreate(ctx context.Context, c meta.Caller, at meta.Name, mode uint32, flags vfs.OpenFlags) (vfs.Handle, error) {
	for {
		entry, created, err := f.findOrCreate(ctx, c, at, mode, flags.Exclusive)
		if err != nil {
			return nil, f.Refusals.Note(at.Dir, c.UID, err)
		}
		if entry.Kind != meta.Log {
			return nil, errcode.Deleted.New("the name has changed")
		}
		h, err := f.openLog(ctx, c, entry.Describe(), at, flags, created)
		if !errors.Is(err, errcode.Deleted) && !f.rotatedAway(ctx, c, at, entry, err) {
			return h, err
		}
	}
}

// rotatedAway reports whether an open failed because the log was rotated after it had been found.
func (f *FileSystem) rotatedAway(ctx context.Context, c meta.Caller, at meta.Name, log *catalog.Entry, err error) bool {
	if !errors.Is(err, errcode.Closed) {
		return false
	}
	now, err := f.Tree.Lookup(ctx, c, at.Dir, at.Name)
	return err == nil && now.ID != log.ID
}

func (f *FileSystem) findOrCreate(ctx context.Context, c meta.Caller, at meta.Name, mode uint32, exclusive bool) (_ *catalog.Entry, created bool, _ error) {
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
func (f *FileSystem) openLog(ctx context.Context, c meta.Caller, log meta.Entry, at meta.Name, flags vfs.OpenFlags, created bool) (_ vfs.Handle, err error) {
	h := &handle{fs: f, caller: c.Resolved(), ref: vfs.Ref{ID: log.ID}, flags: flags}
	c = h.caller
	var state *logstate.State
	if flags.Write {
		if h.writer, err = f.Appender.Open(ctx, c, log.ID, appender.Options{Name: at, Created: created, OnChange: h.save}); err != nil {
			return nil, err
		}
		state = h.writer.Opened()
		h.closesLog = created && !flags.Append && state.Attrs.Mode&meta.WriteBits == 0
		h.continueAt.Store(nowhere)
		if created || state.Size() == 0 {
			h.continueAt.Store(state.First.Offset)
		}
	} else {
		cursor, err := f.Fetcher.OpenAllowed(ctx, c, log.ID, false)
		if err != nil {
			return nil, err
		}
		state = cursor.State()
		h.file = reader.NewFile(cursor)
	}
	h.opened = state.Describe(log)
	if !created {
		err = checkOpen(c, &h.opened, flags)
	}
	if err != nil {
		_ = h.Close(ctx) // Nothing has been written.
		return nil, f.Refusals.Note(log.ID, c.UID, err)
	}
	return h, nil
}

// checkOpen makes the checks that opening a writer has not made.
func checkOpen(c meta.Caller, log *meta.Info, flags vfs.OpenFlags) error {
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
		return errTruncate
	}
	return nil
}
