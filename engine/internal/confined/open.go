package confined

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

func (f *fileSystem) Open(ctx context.Context, c meta.Caller, ref vfs.Ref, at meta.Name, flags vfs.OpenFlags) (vfs.Handle, error) {
	c = f.caller(c)
	err := f.reachNow(ctx, ref.ID)
	if at != (meta.Name{}) && f.reachLocal(at.Dir) != nil {
		at = meta.Name{}
	}
	// Nobody can tell where a deleted log was, so its id goes no further, and the log that has its name now is opened.
	for errors.Is(err, errcode.Deleted) && !ref.IsView() && at != (meta.Name{}) {
		entry, failure := f.Tree.Lookup(ctx, c, at.Dir, at.Name)
		if failure != nil {
			return nil, failure
		}
		if entry.Kind != meta.Log || entry.ID == ref.ID {
			break
		}
		ref.ID = entry.ID
		err = f.reachLocal(ref.ID)
	}
	if err != nil {
		return nil, err
	}
	if err := f.allowOpen(flags); err != nil {
		return nil, f.Tree.Refusals.Note(ref.ID, c.UID, err)
	}
	h, err := f.Inner.Open(ctx, c, ref, at, readable(flags))
	return f.confine(h, flags, err)
}

func (f *fileSystem) OpenOrCreate(ctx context.Context, c meta.Caller, at meta.Name, mode uint32, flags vfs.OpenFlags) (vfs.Handle, error) {
	if err := f.reach(ctx, at.Dir); err != nil {
		return nil, err
	}
	h, err := f.Inner.OpenOrCreate(ctx, f.caller(c), at, mode, readable(flags))
	return f.confine(h, flags, err)
}

func (f *fileSystem) allowOpen(flags vfs.OpenFlags) error {
	if flags.Write || flags.Truncate {
		return f.Holder.Scope.AllowChange()
	}
	return nil
}

// readable returns the flags with Read set unless they have Write, because a handle that does not write can always read.
func readable(flags vfs.OpenFlags) vfs.OpenFlags {
	flags.Read = flags.Read || !flags.Write
	return flags
}
