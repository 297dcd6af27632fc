// Package vfs is the one interface through which a mount uses tlogfs. It follows the system calls
// on files, and its implementation has every rule, those about permissions included.
//
// engine.Engine.FileSystem returns an implementation. Every error has an errcode.Code.
package vfs

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Ref names a file, or a view of a log.
type Ref struct {
	ID   tlog.ID
	View View
}

// IsView reports whether the reference is to a view.
func (r Ref) IsView() bool { return r.View.Options != "" }

// View is a view as one lookup found it.
type View struct {
	// Options is what follows the @ in its name.
	Options string
	// Sized says that Stat gives its true size. Otherwise it is a stream: it should not be sought in, and Stat gives more than it holds.
	Sized bool

	// The rest is the implementation's. At is the time of the lookup. Start is where the view starts or, unless Started, some place before.
	At      int64
	Start   tlog.Position
	Started bool
	// Series lets a view that follows a series outlive the log that was named.
	Series tlog.ID `cbor:",omitempty"`
}

// Found is the result of a lookup. For a log, unlike a view, it has the attributes that the log began with, and no state.
type Found struct {
	meta.Info
	Ref Ref
}

// Space is what statfs(2) reports.
type Space struct {
	// FreeBytes is the room for records, which is less than what is not used.
	FreeBytes, UsedBytes, TotalBytes uint64
	Names, MaxNames                  uint64
}

// FileSystem is the tree of files. It is safe for concurrent use.
type FileSystem interface {
	// Root is the top directory.
	Root() tlog.ID
	// Lookup finds a file or a view.
	Lookup(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (Found, error)
	// LookupWithoutQuorum finds a local view. While there is no quorum it also finds a directory, which may
	// be on the way to such a view. That answer may be out of date, so a Lookup must confirm it before any other use.
	LookupWithoutQuorum(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (_ Found, ok bool)
	// Path returns the entries that lead from the root to a file, the file's own last. They may be out of date.
	Path(id tlog.ID) (_ []meta.Entry, ok bool)
	List(ctx context.Context, c meta.Caller, dir tlog.ID) ([]meta.Entry, error)

	Create(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (Found, error)
	Mkdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (Found, error)
	Symlink(ctx context.Context, c meta.Caller, dir tlog.ID, name, target string) (Found, error)
	Remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error
	Rmdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error
	Rename(ctx context.Context, c meta.Caller, from, to meta.Name, noReplace bool) error

	// Stat describes a file. For a view it describes the log, with no write bit and with the view's size.
	// For a log that has been deleted it fails, but while the log is kept for its readers it describes it too.
	Stat(ctx context.Context, ref Ref) (meta.Info, error)
	Access(ctx context.Context, c meta.Caller, ref Ref, want meta.Access) error
	SetAttr(ctx context.Context, c meta.Caller, ref Ref, change meta.Change) error
	// Truncate succeeds only where it would change nothing.
	Truncate(ctx context.Context, c meta.Caller, ref Ref, size uint64) error
	GetXattr(ctx context.Context, c meta.Caller, ref Ref, name string) (string, error)
	ListXattrs(ctx context.Context, ref Ref) ([]string, error)
	ChangeXattr(ctx context.Context, c meta.Caller, ref Ref, change meta.XattrChange) error

	// Open opens a log or a view. If the log has been deleted since it was looked up under a name, or for
	// a writer rotated, it opens the log that has that name now, and fails with NotFound if there is none.
	Open(ctx context.Context, c meta.Caller, ref Ref, at meta.Name, flags OpenFlags) (Handle, error)
	// OpenOrCreate is open(2) with O_CREAT. It fails with Deleted if the name turns out not to be a log's.
	OpenOrCreate(ctx context.Context, c meta.Caller, at meta.Name, mode uint32, flags OpenFlags) (Handle, error)
	// Resume makes a handle that carries on from the state of another, which any node may have served. If something
	// that the other had only in memory is lost, such as a pipelined write or a lock, a call on the new handle says so.
	Resume(ctx context.Context, state HandleState) (Handle, error)

	Space() Space
	// Watch adds a watcher, which is not called once stop has returned. The paths of its changes lead from the root.
	Watch(w Watcher) (stop func())
}

// Watcher hears of changes, wherever in the cluster they are made. Its methods must not block, or call the file system.
type Watcher interface {
	// Grew is told of appends that were not Announced.
	Grew(logs []tlog.ID)
	// NameChanged is told of every change of names, in order. For one made through this file system, that is before the call returns.
	NameChanged(change meta.NameChange)
	// Missed is told of logs that may have grown, moved or gone without a report. Only a file system that loses its node calls it.
	Missed(logs []tlog.ID)
}
