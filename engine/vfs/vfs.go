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
	ID tlog.ID
	// View is what follows the @ in the name of a view, and is empty for a file.
	View string
	// Local says that the view needs no quorum.
	Local bool
}

// Found is the result of a lookup. For a log it has the attributes that the log began with, and no state.
type Found struct {
	meta.Info
	Ref Ref
}

// Space is what statfs(2) reports.
type Space struct {
	FreeBytes, TotalBytes uint64
	Names, MaxNames       uint64
}

// FileSystem is the tree of files. It is safe for concurrent use.
type FileSystem interface {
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
	Rename(ctx context.Context, c meta.Caller, from, to Name, noReplace bool) error

	// Stat describes a file. For a view it describes the log, with no write bit.
	Stat(ctx context.Context, ref Ref) (meta.Info, error)
	Access(ctx context.Context, c meta.Caller, ref Ref, want meta.Access) error
	SetAttr(ctx context.Context, c meta.Caller, ref Ref, change meta.Change) error
	// Truncate succeeds only where it would change nothing.
	Truncate(ctx context.Context, c meta.Caller, ref Ref, size uint64) error
	GetXattr(ctx context.Context, c meta.Caller, ref Ref, name string) (string, error)
	ListXattrs(ctx context.Context, ref Ref) ([]string, error)
	ChangeXattr(ctx context.Context, c meta.Caller, ref Ref, change meta.XattrChange) error

	// Open opens a log or a view. If a writer finds that the log has been rotated
	// or replaced since it was looked up under a name, it opens the log that has that name now.
	Open(ctx context.Context, c meta.Caller, ref Ref, at Name, flags OpenFlags) (Handle, error)
	// OpenOrCreate is open(2) with O_CREAT. It fails with Deleted if the name turns out not to be a log's.
	OpenOrCreate(ctx context.Context, c meta.Caller, at Name, mode uint32, flags OpenFlags) (Handle, error)

	Space() Space
	// Watch sets the one function that is told of appends that were not Announced. It must not block. Nil removes it.
	Watch(grew func(logs []tlog.ID))
}

// Name is a name in a directory. The zero Name is one that is not known.
type Name struct {
	Dir  tlog.ID
	Name string
}
