package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// File is a log, a directory or a symlink. It goes on meaning that file whatever becomes of the name
// that it was found under. It holds nothing, and is safe for concurrent use.
type File struct {
	// Entry is the file's id and kind, and its name when it was found.
	meta.Entry
	session *Session
}

// Stat describes the file.
func (f *File) Stat(ctx context.Context) (Info, error) { return f.session.node.Tree.Stat(ctx, f.ID) }

// StatLocal describes the file as this node last knew it, with no quorum needed. For a log the node must have a replica.
func (f *File) StatLocal() (Info, error) { return f.session.node.Tree.StatLocal(f.ID) }

// List returns a directory's entries in order of name.
func (f *File) List(ctx context.Context) ([]meta.Entry, error) {
	return f.session.node.Tree.List(ctx, f.session.caller, f.ID)
}

// Listed returns the file of an entry that List has just given. It checks, with no quorum
// needed, that the user may search the directory and that the name is still there.
func (f *File) Listed(entry meta.Entry) (*File, error) {
	return f.session.file(f.session.node.Tree.LookupLocal(f.session.caller, f.ID, entry.Name))
}

// Change is the attributes that SetAttr alters. Those that are nil stay as they are.
type Change struct {
	Mode, UID, GID *uint32
	Atime, Mtime   *meta.TimeChange
}

// SetAttr changes the file's mode, owner or times. Taking away a log's last write bit closes it.
func (f *File) SetAttr(ctx context.Context, c Change) error {
	return f.session.node.Attrs.SetAttr(ctx, f.session.caller, f.ID, meta.Change{Mode: c.Mode, UID: c.UID, GID: c.GID, Atime: c.Atime, Mtime: c.Mtime})
}

// Set changes a setting, such as "retain.age" to "7d". A directory's settings are copied to what is made in it afterwards.
func (f *File) Set(ctx context.Context, setting, value string) error {
	return f.ChangeXattr(ctx, meta.XattrChange{Name: meta.ControlPrefix + setting, Value: value})
}

// GetXattr returns an extended attribute, as getxattr(2) does on a mount.
func (f *File) GetXattr(ctx context.Context, name string) (string, error) {
	return f.session.node.Attrs.GetXattr(ctx, f.session.caller, f.ID, name)
}

// ListXattrs names the file's extended attributes, as listxattr(2) does on a mount.
func (f *File) ListXattrs(ctx context.Context) ([]string, error) {
	return f.session.node.Attrs.ListXattrs(ctx, f.ID)
}

// ChangeXattr sets or removes an extended attribute, which may be a setting or an action.
func (f *File) ChangeXattr(ctx context.Context, change meta.XattrChange) error {
	return f.session.node.Attrs.ChangeXattr(ctx, f.session.caller, f.ID, change)
}
