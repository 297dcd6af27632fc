package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// Status describes a log in full: its replicas, pointers, readers and copies.
func (f *File) Status(ctx context.Context) (*Status, error) {
	return f.session.node.Reporter.Status(ctx, f.session.caller, f.ID)
}

// CloseLog closes a log for good. It can still be read.
func (f *File) CloseLog(ctx context.Context) error {
	return f.session.node.Attrs.CloseLog(ctx, f.session.caller, f.ID)
}

// Rotate gives a log a new name in its directory, closes it if it is open, and puts an empty successor
// in its place, all in one step. Writer.Append carries on in the successor.
func (f *File) Rotate(ctx context.Context, newName string) error {
	return f.session.node.Tree.Rotate(ctx, f.session.caller, f.ID, newName)
}

// Archive starts moving a closed log to a URL below an archive root, or with "" to the first root.
// The log can be read throughout. Stat shows the state Archived when it is done.
func (f *File) Archive(ctx context.Context, url string) error {
	return f.session.node.Attrs.Archive(ctx, f.session.caller, f.ID, url)
}

// Export starts copying the records that a log has now to a URL, from the first that is kept if from is nil.
// It returns the id under which Status shows the export.
func (f *File) Export(ctx context.Context, url string, from *uint64) (id uint64, err error) {
	return f.session.node.Attrs.Export(ctx, f.session.caller, f.ID, url, from)
}

// CancelExports gives up the exports of a log that have not finished.
func (f *File) CancelExports(ctx context.Context) error {
	return f.session.node.Attrs.CancelExports(ctx, f.session.caller, f.ID)
}

// SetPointer sets a named pointer of the log's series to "start", "end" or a record number. "OLD:NEW" moves it only from OLD, and otherwise
// fails with Conflict. Retention keeps the records from a pointer on, and View.Pointer reads from there.
func (f *File) SetPointer(ctx context.Context, name, value string) error {
	return f.session.node.Attrs.ChangePointer(ctx, f.session.caller, f.ID, meta.XattrChange{Name: name, Value: value})
}

// ReleasePointer removes a named pointer.
func (f *File) ReleasePointer(ctx context.Context, name string) error {
	return f.session.node.Attrs.ChangePointer(ctx, f.session.caller, f.ID, meta.XattrChange{Name: name, Remove: true})
}
