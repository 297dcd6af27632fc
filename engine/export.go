package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/exporter"
)

type (
	// TreeProgress counts the bytes that an export of a directory has Copied, of a Total. Both may be loaded while it runs.
	TreeProgress = exporter.Progress
	// TreeExport has the URL of a directory's backup, the number of its latest Snapshot and of the Logs in that,
	// and the reason for each file that is Omitted.
	TreeExport = exporter.Result
)

// ExportTree copies a directory and all below it to a backup below an archive root, or with "" below the first root.
// It copies only the records that earlier calls with that URL have not, and returns when it has finished.
// The user must own the directory. A log that the user does not own is omitted, as is a damaged one.
func (f *File) ExportTree(ctx context.Context, url string, progress *TreeProgress) (TreeExport, error) {
	if progress == nil {
		progress = &TreeProgress{}
	}
	return f.session.node.Exporter.Export(ctx, f.session.caller, f.ID, url, progress)
}

// RotateAt is Rotate with a successor that begins at start, to hold a copy of a series that has a gap.
// If the log has gone past that record, the successor begins where the log ends.
func (f *File) RotateAt(ctx context.Context, newName string, start Position) error {
	return f.session.node.Tree.RotateAt(ctx, f.session.caller, f.ID, newName, start)
}
