package confined

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

func (f *fileSystem) Lookup(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (vfs.Found, error) {
	if err := f.reach(ctx, dir); err != nil {
		return vfs.Found{}, err
	}
	return f.Inner.Lookup(ctx, f.caller(c), dir, name)
}

func (f *fileSystem) LookupWithoutQuorum(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (vfs.Found, bool) {
	if f.reachLocal(dir) != nil {
		return vfs.Found{}, false
	}
	return f.Inner.LookupWithoutQuorum(ctx, f.caller(c), dir, name)
}

func (f *fileSystem) List(ctx context.Context, c meta.Caller, dir tlog.ID) ([]meta.Entry, error) {
	if err := f.reach(ctx, dir); err != nil {
		return nil, err
	}
	return f.Inner.List(ctx, f.caller(c), dir)
}

func (f *fileSystem) Create(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	if err := f.reach(ctx, dir); err != nil {
		return vfs.Found{}, err
	}
	return f.Inner.Create(ctx, f.caller(c), dir, name, mode)
}

func (f *fileSystem) Mkdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	if err := f.reach(ctx, dir); err != nil {
		return vfs.Found{}, err
	}
	return f.Inner.Mkdir(ctx, f.caller(c), dir, name, mode)
}

func (f *fileSystem) Symlink(ctx context.Context, c meta.Caller, dir tlog.ID, name, target string) (vfs.Found, error) {
	if err := f.reach(ctx, dir); err != nil {
		return vfs.Found{}, err
	}
	return f.Inner.Symlink(ctx, f.caller(c), dir, name, target)
}

func (f *fileSystem) Remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	if err := f.reach(ctx, dir); err != nil {
		return err
	}
	return f.Inner.Remove(ctx, f.caller(c), dir, name)
}

func (f *fileSystem) Rmdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	if err := f.reach(ctx, dir); err != nil {
		return err
	}
	return f.Inner.Rmdir(ctx, f.caller(c), dir, name)
}

func (f *fileSystem) Rename(ctx context.Context, c meta.Caller, from, to meta.Name, noReplace bool) error {
	if err := f.reach(ctx, from.Dir, to.Dir); err != nil {
		return err
	}
	return f.Inner.Rename(ctx, f.caller(c), from, to, noReplace)
}
