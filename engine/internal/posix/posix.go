// Package posix implements vfs.FileSystem on one node: what open(2), access(2), truncate(2) and
// the two kinds of lock mean for a log, and where views fit among the names.
//
// Locks are taken in this order: handle.reading or claim.turn; then owners.mu or handle.saving.
package posix

import (
	"context"
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/attrs"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/internal/names"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

var (
	errReadOnlyView = errcode.NotPermitted.New("a view is read-only; use the log's own name")
	errTruncate     = errcode.NotPermitted.New("a log cannot be truncated or extended; append to it with >>, rotate it, or set retention")
)

// Node is what a file system asks of the node as a whole.
type Node interface {
	// Now is the cluster's clock.
	Now() time.Time
	HasQuorum() bool
	Space() vfs.Space
	Watch(w vfs.Watcher) (stop func())
}

// FileSystem implements vfs.FileSystem, which documents its methods.
type FileSystem struct {
	Node
	Tree     *names.Tree
	Attrs    *attrs.Service
	Appender *appender.Appender
	Fetcher  *fetcher.Fetcher
	Series   *series.Service
	Locks    *locks.Manager
	Refusals *refusals.Book

	owners    owners
	jsonSizes jsonSizes
}

var _ vfs.FileSystem = (*FileSystem)(nil)

func found(entry *catalog.Entry, err error) (vfs.Found, error) {
	if err != nil {
		return vfs.Found{}, err
	}
	return vfs.Found{Info: entry.Info(), Ref: vfs.Ref{ID: entry.ID}}, nil
}

func (f *FileSystem) Root() tlog.ID { return meta.Root }

// Lookup prefers an existing file to a view.
func (f *FileSystem) Lookup(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (vfs.Found, error) {
	entry, err := f.Tree.Lookup(ctx, c, dir, name)
	if errors.Is(err, errcode.NotFound) || errors.Is(err, errcode.NameTooLong) {
		if logName, options, isView := view.Split(name); isView {
			return f.lookupView(ctx, c, meta.Name{Dir: dir, Name: logName}, options, false)
		}
	}
	if errors.Is(err, errcode.Denied) {
		_ = f.Refusals.Note(dir, c.UID, err)
	}
	return found(entry, err)
}

func (f *FileSystem) LookupWithoutQuorum(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (vfs.Found, bool) {
	entry, err := f.Tree.LookupLocal(c, dir, name)
	if err == nil {
		if entry.Kind != meta.Directory || f.HasQuorum() {
			return vfs.Found{}, false
		}
		result, _ := found(entry, nil)
		return result, true
	}
	logName, options, isView := view.Split(name)
	if !isView {
		return vfs.Found{}, false
	}
	if v, err := view.Parse(options, f.Now()); err != nil || !v.Local {
		return vfs.Found{}, false
	}
	result, err := f.lookupView(ctx, c, meta.Name{Dir: dir, Name: logName}, options, true)
	return result, err == nil
}

func (f *FileSystem) Path(id tlog.ID) ([]meta.Entry, bool) { return f.Tree.Catalog.Ancestry(id) }

func (f *FileSystem) List(ctx context.Context, c meta.Caller, dir tlog.ID) ([]meta.Entry, error) {
	return f.Tree.List(ctx, c, dir)
}

func (f *FileSystem) Create(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	return found(f.Tree.Create(ctx, c, dir, name, mode, tlog.Position{}))
}

func (f *FileSystem) Mkdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	return found(f.Tree.Mkdir(ctx, c, dir, name, mode))
}

func (f *FileSystem) Symlink(ctx context.Context, c meta.Caller, dir tlog.ID, name, target string) (vfs.Found, error) {
	return found(f.Tree.Symlink(ctx, c, dir, name, target))
}

func (f *FileSystem) Remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	if gone, err := f.subjectIsGone(ctx, c, meta.Name{Dir: dir, Name: name}); gone || err != nil {
		return err
	}
	if err := f.Tree.RefuseView(ctx, c, dir, name); err != nil {
		return err
	}
	return f.Tree.Remove(ctx, c, dir, name)
}

func (f *FileSystem) Rmdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	if gone, err := f.subjectIsGone(ctx, c, meta.Name{Dir: dir, Name: name}); gone || err != nil {
		return err
	}
	return f.Tree.Rmdir(ctx, c, dir, name)
}

func (f *FileSystem) Rename(ctx context.Context, c meta.Caller, from, to meta.Name, noReplace bool) error {
	if left, err := f.subjectHasLeft(ctx, c, from); err != nil {
		return err
	} else if left {
		return f.confirmRename(ctx, c, to)
	}
	if err := f.Tree.RefuseView(ctx, c, from.Dir, from.Name); err != nil {
		return err
	}
	return f.Tree.Rename(ctx, c, from, to, noReplace)
}

func (f *FileSystem) Stat(ctx context.Context, ref vfs.Ref) (meta.Info, error) {
	if ref.IsView() {
		return f.statView(ctx, ref)
	}
	entry, _ := f.Tree.Catalog.Get(ref.ID)
	if entry == nil || entry.Kind != meta.Log {
		return f.Tree.Stat(ctx, ref.ID)
	}
	state, err := f.Fetcher.Router.LogState(ctx, ref.ID)
	if state == nil {
		return meta.Info{}, err
	}
	return state.Describe(entry.Describe()), err
}

func (f *FileSystem) Access(ctx context.Context, c meta.Caller, ref vfs.Ref, want meta.Access) error {
	info, err := f.Stat(ctx, ref)
	switch {
	case err != nil:
		return err
	case ref.IsView() && want&meta.Write != 0:
		return errcode.Denied.New("a view is read-only, even for root")
	case info.Kind == meta.Log && want&meta.Search != 0 && info.Mode&0o111 == 0:
		return errcode.Denied.New("a file with no execute bit cannot be run, even by root")
	}
	return info.Allow(c, want)
}

func (f *FileSystem) SetAttr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.Change) error {
	switch {
	case ref.IsView():
		return errReadOnlyView
	case change == meta.Change{}:
		return nil
	}
	return f.Attrs.SetAttr(ctx, c, ref.ID, change)
}

func (f *FileSystem) Truncate(ctx context.Context, c meta.Caller, ref vfs.Ref, size uint64) error {
	if ref.IsView() {
		return errReadOnlyView
	}
	info, err := f.Stat(ctx, ref)
	if err != nil || info.Kind != meta.Log {
		return err
	}
	if size != info.Size() {
		return f.Refusals.Note(ref.ID, c.UID, errTruncate)
	}
	return info.Allow(c, meta.Write)
}

func (f *FileSystem) GetXattr(ctx context.Context, c meta.Caller, ref vfs.Ref, name string) (string, error) {
	return f.Attrs.GetXattr(ctx, c, ref.ID, name)
}

func (f *FileSystem) ListXattrs(ctx context.Context, ref vfs.Ref) ([]string, error) {
	if ref.IsView() {
		return nil, nil
	}
	return f.Attrs.ListXattrs(ctx, ref.ID)
}

func (f *FileSystem) ChangeXattr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.XattrChange) error {
	if ref.IsView() {
		return errReadOnlyView
	}
	return doubtRefusal(ctx, f.Attrs.ChangeXattr(ctx, c, ref.ID, change))
}
