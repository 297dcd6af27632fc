package posix

import (
	"context"
	"errors"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// A retry must neither repeat what its first attempt did, nor be refused because of it. Creations are recognised by
// their token, in the catalogue. These functions are for the other changes.

// subjectHasLeft reports whether a call is a retry whose file no longer has the name that it was to lose.
func (f *FileSystem) subjectHasLeft(ctx context.Context, c meta.Caller, name meta.Name) (bool, error) {
	attempt := vfs.AttemptOf(ctx)
	if !attempt.Retry {
		return false, nil
	}
	entry, err := f.Tree.Lookup(ctx, c, name.Dir, name.Name)
	if errors.Is(err, errcode.NotFound) {
		return true, nil
	}
	if err == nil && attempt.Subject == 0 {
		return false, errcode.Unavailable.New("the call was cut off, and it is not known which file it meant")
	}
	return err == nil && entry.ID != attempt.Subject, err
}

// subjectIsGone is subjectHasLeft for a removal. A file that has been renamed or rotated instead has not been removed.
func (f *FileSystem) subjectIsGone(ctx context.Context, c meta.Caller, name meta.Name) (bool, error) {
	left, err := f.subjectHasLeft(ctx, c, name)
	if !left {
		return false, err
	}
	entry, _ := f.Tree.Catalog.Get(vfs.AttemptOf(ctx).Subject)
	return entry == nil || entry.Unlinked, err
}

// confirmRename answers a retry whose file has left its old name. Another caller may have moved it instead.
func (f *FileSystem) confirmRename(ctx context.Context, c meta.Caller, to meta.Name) error {
	entry, err := f.Tree.Lookup(ctx, c, to.Dir, to.Name)
	if err == nil && entry.ID == vfs.AttemptOf(ctx).Subject {
		return nil
	}
	return errcode.Unavailable.New("the rename was cut off, and the file has since been moved or removed")
}

// echoes are the refusals of a change of an attribute that an earlier attempt at the same change can cause.
var echoes = []errcode.Code{errcode.Exists, errcode.NoAttribute, errcode.Conflict, errcode.Already, errcode.Closed, errcode.NotPermitted, errcode.Deleted}

// doubtRefusal keeps a retry from claiming that a change was not made.
func doubtRefusal(ctx context.Context, err error) error {
	if err != nil && vfs.AttemptOf(ctx).Retry && slices.Contains(echoes, errcode.From(err).Code) {
		return errcode.Unavailable.New("the change was cut off and may have been made; a second attempt was refused: %v", err)
	}
	return err
}
