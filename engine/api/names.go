package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// target is a request that names a file.
type target interface {
	GetPath() string
	GetId() uint64
}

func (s *service) find(ctx context.Context, t target, options engine.PathOptions) (*engine.Entry, error) {
	c, id := callerOf(ctx), engine.ID(t.GetId())
	switch {
	case id == 0:
		return s.engine.Resolve(ctx, c, pb.Unescape(t.GetPath()), options)
	case t.GetPath() != "":
		return nil, errcode.Invalid.New("give a path or an id, not both")
	case !options.Local:
		return s.engine.Reach(ctx, c, id)
	}
	path, _, _ := s.engine.Path(id)
	entry, err := s.engine.Resolve(ctx, c, path, engine.PathOptions{Local: true, NoFollow: true})
	if err == nil && entry.ID != id {
		return nil, errcode.Deleted.New("this node does not know the file")
	}
	return entry, err
}

// with calls use on the file that a request names.
func (s *service) with(ctx context.Context, t target, use func(c engine.Caller, id engine.ID) error) error {
	entry, err := s.find(ctx, t, engine.PathOptions{})
	if err != nil {
		return err
	}
	return use(callerOf(ctx), entry.ID)
}

var kinds = map[catalog.Kind]pb.Kind{catalog.Log: pb.Kind_LOG, catalog.Directory: pb.Kind_DIRECTORY, catalog.Symlink: pb.Kind_SYMLINK}

func describeEntry(e *engine.Entry) *pb.File {
	return &pb.File{Id: uint64(e.ID), Name: pb.Escape(e.Name), Kind: new(kinds[e.Kind]), Target: pb.Escape(e.Target), Lineage: uint64(e.Lineage)}
}

func timestamp(unixNano int64) *timestamppb.Timestamp { return timestamppb.New(time.Unix(0, unixNano)) }

func describe(info engine.Info, err error) (*pb.File, error) {
	if err != nil {
		return nil, err
	}
	f, a := describeEntry(info.Entry), info.Attrs
	f.Mode, f.Uid, f.Gid, f.Size = a.Mode, a.UID, a.GID, info.Size()
	f.Atime, f.Mtime, f.Ctime = timestamp(a.Atime), timestamp(a.Mtime), timestamp(a.Ctime)
	if log := info.Log; log != nil {
		f.State, f.First, f.Next, f.BaseOffset = log.Phase.String(), log.First.Record, log.Next.Record, log.First.Offset
	}
	return f, nil
}

func (s *service) Stat(ctx context.Context, r *pb.StatRequest) (*pb.File, error) {
	entry, err := s.find(ctx, r, engine.PathOptions{NoFollow: r.NoFollow, Local: r.Local})
	if err != nil {
		return nil, err
	}
	if r.Local {
		return describe(s.engine.StatLocal(entry.ID))
	}
	return describe(s.engine.Stat(ctx, entry.ID))
}

const (
	listPageFiles = 256
	// A log with no quorum holds up its page of a listing for this long, and is then listed with the error.
	listPatience = 3 * time.Second
)

func (s *service) List(r *pb.ListRequest, stream pb.Tlogfs_ListServer) error {
	ctx := stream.Context()
	return s.with(ctx, r, func(c engine.Caller, dir engine.ID) error {
		entries, err := s.engine.List(ctx, c, dir)
		if err != nil {
			return err
		}
		for page := range slices.Chunk(entries, listPageFiles) {
			if err := stream.Send(&pb.ListResponse{Files: s.describeAll(ctx, dir, page, r.NamesOnly)}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *service) describeAll(ctx context.Context, dir engine.ID, entries []*engine.Entry, namesOnly bool) []*pb.File {
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	files := make([]*pb.File, len(entries))
	var asking errgroup.Group
	for i, entry := range entries {
		if files[i] = describeEntry(entry); namesOnly {
			continue
		}
		asking.Go(func() error {
			_, err := s.engine.LookupLocal(callerOf(ctx), dir, entry.Name) // as on the mount, this needs the right to search
			var file *pb.File
			if err == nil {
				file, err = describe(s.engine.Stat(ctx, entry.ID))
			}
			if err == nil || errors.Is(err, errcode.NotFound) || errors.Is(err, errcode.Deleted) {
				files[i] = file
			} else {
				files[i].Error = pb.Escape(err.Error())
			}
			return nil
		})
	}
	_ = asking.Wait() // none fails
	return slices.DeleteFunc(files, func(f *pb.File) bool { return f == nil })
}

func (s *service) Create(ctx context.Context, r *pb.CreateRequest) (*pb.File, error) {
	entry, err := s.create(ctx, r)
	if err != nil {
		return nil, err
	}
	if entry.Kind != catalog.Log {
		return describe(engine.Info{Entry: entry, Attrs: &entry.Attrs}, nil)
	}
	return describe(s.engine.Stat(ctx, entry.ID))
}

func (s *service) create(ctx context.Context, r *pb.CreateRequest) (*engine.Entry, error) {
	c := callerOf(ctx)
	dir, name, err := s.engine.ResolveParent(ctx, c, pb.Unescape(r.Path))
	if err != nil {
		return nil, err
	}
	mode := func(usual uint32) uint32 {
		if r.Mode == nil {
			return usual
		}
		return *r.Mode & 0o7777
	}
	switch r.Kind {
	case pb.Kind_LOG:
		return s.engine.CreateAt(ctx, c, dir, name, mode(0o644), tlog.Position{Record: r.First, Offset: r.BaseOffset})
	case pb.Kind_DIRECTORY:
		return s.engine.Mkdir(ctx, c, dir, name, mode(0o755))
	case pb.Kind_SYMLINK:
		return s.engine.Symlink(ctx, c, dir, name, pb.Unescape(r.Target))
	}
	return nil, errcode.Invalid.New("there is no kind of file numbered %d", r.Kind)
}

func (s *service) Remove(ctx context.Context, r *pb.RemoveRequest) (*emptypb.Empty, error) {
	c := callerOf(ctx)
	dir, name, err := s.engine.ResolveParent(ctx, c, pb.Unescape(r.Path))
	if err != nil {
		return nil, err
	}
	if r.Directory {
		return done(s.engine.Rmdir(ctx, c, dir, name))
	}
	return done(s.engine.Remove(ctx, c, dir, name))
}

func (s *service) Rename(ctx context.Context, r *pb.RenameRequest) (*emptypb.Empty, error) {
	c := callerOf(ctx)
	fromDir, fromName, err := s.engine.ResolveParent(ctx, c, pb.Unescape(r.Path))
	if err != nil {
		return nil, err
	}
	toDir, toName, err := s.engine.ResolveParent(ctx, c, pb.Unescape(r.NewPath))
	if err != nil {
		return nil, err
	}
	return done(s.engine.Rename(ctx, c, fromDir, fromName, toDir, toName, engine.RenameOptions{NoReplace: r.NoReplace}))
}

func timeChange(t *timestamppb.Timestamp) *meta.TimeChange {
	if t == nil {
		return nil
	}
	// Sub saturates, where UnixNano would wrap around.
	return &meta.TimeChange{UnixNano: int64(t.AsTime().Sub(time.Unix(0, 0)))}
}

func (s *service) SetAttr(ctx context.Context, r *pb.SetAttrRequest) (*emptypb.Empty, error) {
	return done(s.with(ctx, r, func(c engine.Caller, id engine.ID) error {
		return s.engine.SetAttr(ctx, c, id, meta.Change{Mode: r.Mode, UID: r.Uid, GID: r.Gid, Atime: timeChange(r.Atime), Mtime: timeChange(r.Mtime)})
	}))
}
