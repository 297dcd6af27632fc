package confined

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// Stat is too frequent to wait for the catalogue, so a file that is moved out can be described until the node's lease is next renewed.
func (f *fileSystem) Stat(ctx context.Context, ref vfs.Ref) (meta.Info, error) {
	ref, subject := f.vouchForRef(ref)
	if err := f.reach(ctx, subject); err != nil {
		return meta.Info{}, err
	}
	// Only a lookup by a user who may read the log gives a view that is sized.
	if f.OneUser && ref.View.Sized {
		if log, _ := f.Inner.Stat(ctx, vfs.Ref{ID: subject}); log.Allow(f.Holder, meta.Read) != nil {
			ref.View.Sized = false
		}
	}
	return f.Inner.Stat(ctx, ref)
}

func (f *fileSystem) Access(ctx context.Context, c meta.Caller, ref vfs.Ref, want meta.Access) error {
	ref, subject := f.vouchForRef(ref)
	if err := f.reachNow(ctx, subject); err != nil {
		return err
	}
	return f.Inner.Access(ctx, f.caller(c), ref, want)
}

func (f *fileSystem) SetAttr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.Change) error {
	if err := f.reach(ctx, ref.ID); err != nil {
		return err
	}
	// Settings and extended attributes have checks of their own, in ChangeXattr.
	change = meta.Change{Mode: change.Mode, UID: change.UID, GID: change.GID, Atime: change.Atime, Mtime: change.Mtime}
	return f.Inner.SetAttr(ctx, f.caller(c), ref, change)
}

func (f *fileSystem) Truncate(ctx context.Context, c meta.Caller, ref vfs.Ref, size uint64) error {
	if err := f.reachNow(ctx, ref.ID); err != nil {
		return err
	}
	if err := f.Holder.Scope.AllowChange(); err != nil {
		return err
	}
	return f.Inner.Truncate(ctx, f.caller(c), ref, size)
}

func (f *fileSystem) GetXattr(ctx context.Context, c meta.Caller, ref vfs.Ref, name string) (string, error) {
	if err := f.reachNow(ctx, ref.ID); err != nil {
		return "", err
	}
	return f.Inner.GetXattr(ctx, f.caller(c), ref, name)
}

func (f *fileSystem) ListXattrs(ctx context.Context, ref vfs.Ref) ([]string, error) {
	if err := f.reachNow(ctx, ref.ID); err != nil {
		return nil, err
	}
	return f.Inner.ListXattrs(ctx, ref)
}

func (f *fileSystem) ChangeXattr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.XattrChange) error {
	if err := f.reach(ctx, ref.ID); err != nil {
		return err
	}
	return f.Inner.ChangeXattr(ctx, f.caller(c), ref, change)
}
