package server

import (
	"cmp"
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

func errUnknown(op wire.Op) error {
	return errcode.Unsupported.New("this node does not know method %d", op)
}

// apply serves a method of the file system that makes no handle.
func (c *session) apply(ctx context.Context, r *wire.Request, reply *wire.Reply) (err error) {
	fs, who, dir, name := c.fs, r.Caller, r.At.Dir, r.At.Name
	describe := func(found vfs.Found, err error) error {
		if err == nil {
			reply.Info, reply.Ref = &found.Info, found.Ref
			reply.Location = c.locate(found.Ref.ID)
		}
		return err
	}
	switch r.Op {
	case wire.Lookup:
		return describe(fs.Lookup(ctx, who, dir, name))
	case wire.LookupWithoutQuorum:
		var found vfs.Found
		if found, reply.OK = fs.LookupWithoutQuorum(ctx, who, dir, name); reply.OK {
			return describe(found, nil)
		}
	case wire.Path:
		reply.Entries, reply.OK = fs.Path(r.Ref.ID)
	case wire.List:
		reply.Entries, err = fs.List(ctx, who, dir)
	case wire.Create:
		return describe(fs.Create(ctx, who, dir, name, r.Mode))
	case wire.Mkdir:
		return describe(fs.Mkdir(ctx, who, dir, name, r.Mode))
	case wire.Symlink:
		return describe(fs.Symlink(ctx, who, dir, name, r.Target))
	case wire.Remove:
		return fs.Remove(ctx, who, dir, name)
	case wire.Rmdir:
		return fs.Rmdir(ctx, who, dir, name)
	case wire.Rename:
		return fs.Rename(ctx, who, r.At, r.To, r.NoReplace)
	case wire.Stat:
		reply.Info = &meta.Info{}
		*reply.Info, err = fs.Stat(ctx, r.Ref)
	case wire.Access:
		return fs.Access(ctx, who, r.Ref, r.Want)
	case wire.SetAttr:
		return fs.SetAttr(ctx, who, r.Ref, *cmp.Or(r.Change, &meta.Change{}))
	case wire.Truncate:
		return fs.Truncate(ctx, who, r.Ref, r.Offset)
	case wire.GetXattr:
		reply.Value, err = fs.GetXattr(ctx, who, r.Ref, r.Xattr.Name)
	case wire.ListXattrs:
		reply.Names, err = fs.ListXattrs(ctx, r.Ref)
	case wire.ChangeXattr:
		return fs.ChangeXattr(ctx, who, r.Ref, r.Xattr)
	case wire.Space:
		reply.Space = fs.Space()
	default:
		return errUnknown(r.Op)
	}
	return err
}

// locate returns nil for a file that is no log.
func (c *session) locate(log tlog.ID) *wire.Location {
	leader, replicas := c.server.engine.Locate(log)
	if len(replicas) == 0 {
		return nil
	}
	return &wire.Location{Leader: leader, Replicas: replicas}
}
