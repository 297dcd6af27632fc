package api

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// target is a request that names a file.
type target interface {
	GetPath() string
	GetId() uint64
}

func find(ctx context.Context, t target, options engine.FindOptions) (*engine.File, error) {
	file, err := lookUp(ctx, t, options)
	if err != nil {
		return nil, err
	}
	return file, chargeTo(ctx, file.ID)
}

func lookUp(ctx context.Context, t target, options engine.FindOptions) (*engine.File, error) {
	switch id := engine.ID(t.GetId()); {
	case id == 0:
		return sessionOf(ctx).Find(ctx, pb.Unescape(t.GetPath()), options)
	case t.GetPath() != "":
		return nil, errcode.Invalid.New("give a path or an id, not both")
	case id&seriesBit != 0:
		return sessionOf(ctx).FindNewest(ctx, id&^seriesBit, options)
	default:
		return sessionOf(ctx).FindID(ctx, id, options)
	}
}

// with calls use on the file that a request names.
func with(ctx context.Context, t target, use func(*engine.File) error) error {
	file, err := find(ctx, t, engine.FindOptions{})
	if err != nil {
		return err
	}
	return use(file)
}

var kinds = map[meta.Kind]pb.Kind{meta.Log: pb.Kind_LOG, meta.Directory: pb.Kind_DIRECTORY, meta.Symlink: pb.Kind_SYMLINK}

func describeEntry(e meta.Entry) *pb.File {
	return &pb.File{
		Id: uint64(e.ID), Name: pb.Escape(e.Name), Kind: new(kinds[e.Kind]), Target: pb.Escape(e.Target),
		Lineage: uint64(e.Lineage), Series: seriesID(e), Start: e.Start,
	}
}

func timestamp(unixNano int64) *timestamppb.Timestamp { return timestamppb.New(time.Unix(0, unixNano)) }

func describe(info engine.Info, err error) (*pb.File, error) {
	if err != nil {
		return nil, err
	}
	f := describeEntry(info.Entry)
	f.Mode, f.Uid, f.Gid = info.Mode, info.UID, info.GID
	f.Atime, f.Mtime, f.Ctime = timestamp(info.Atime), timestamp(info.Mtime), timestamp(info.Ctime)
	f.State, f.Rotated = string(info.State), info.Rotated
	f.First, f.Next = info.First.Record, info.Next.Record
	f.BaseOffset, f.Size = info.First.Offset, info.Size()
	return f, nil
}

func (s *service) Stat(ctx context.Context, r *pb.StatRequest) (*pb.File, error) {
	file, err := findToStat(ctx, r)
	if err != nil {
		return nil, err
	}
	if r.Local {
		return describe(file.StatLocal())
	}
	return describe(file.Stat(ctx))
}

const (
	listPageFiles = 256
	// A log with no quorum holds up its page of a listing for this long, and is then listed with the error.
	listTimeout = 3 * time.Second
)

func (s *service) List(r *pb.ListRequest, stream pb.Tlogfs_ListServer) error {
	ctx := stream.Context()
	return with(ctx, r, func(dir *engine.File) error {
		entries, err := dir.List(ctx)
		if err != nil {
			return err
		}
		for page := range slices.Chunk(entries, listPageFiles) {
			files := each(page, describeEntry)
			if !r.NamesOnly {
				files = statAll(ctx, dir, page)
			}
			if err := stream.Send(&pb.ListResponse{Files: files}); err != nil {
				return err
			}
		}
		return nil
	})
}

// statAll leaves out the files that have gone since they were listed.
func statAll(ctx context.Context, dir *engine.File, entries []meta.Entry) []*pb.File {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	files := make([]*pb.File, len(entries))
	var asking sync.WaitGroup
	for i, entry := range entries {
		asking.Go(func() {
			file, err := dir.Listed(entry)
			if err == nil {
				files[i], err = describe(file.Stat(ctx))
			}
			if err != nil && !errors.Is(err, errcode.NotFound) && !errors.Is(err, errcode.Deleted) {
				files[i] = describeEntry(entry)
				files[i].Error = pb.Escape(err.Error())
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(files, func(f *pb.File) bool { return f == nil })
}

func (s *service) Create(ctx context.Context, r *pb.CreateRequest) (*pb.File, error) {
	file, err := create(ctx, r)
	if err != nil {
		return nil, err
	}
	if file.Kind != meta.Log {
		return describe(file.StatLocal()) // This node's catalogue has just been brought up to date.
	}
	return describe(file.Stat(ctx))
}

func create(ctx context.Context, r *pb.CreateRequest) (*engine.File, error) {
	session, path := sessionOf(ctx), pb.Unescape(r.Path)
	mode := func(usual uint32) uint32 {
		if r.Mode == nil {
			return usual
		}
		return *r.Mode & 0o7777
	}
	switch r.Kind {
	case pb.Kind_LOG:
		return session.CreateAt(ctx, path, mode(0o644), engine.Position{Record: r.First, Offset: r.BaseOffset})
	case pb.Kind_DIRECTORY:
		return session.Mkdir(ctx, path, mode(0o755))
	case pb.Kind_SYMLINK:
		return session.Symlink(ctx, pb.Unescape(r.Target), path)
	}
	return nil, errcode.Invalid.New("there is no kind of file numbered %d", r.Kind)
}

func (s *service) Remove(ctx context.Context, r *pb.RemoveRequest) (*emptypb.Empty, error) {
	if r.Directory {
		return done(sessionOf(ctx).Rmdir(ctx, pb.Unescape(r.Path)))
	}
	return done(sessionOf(ctx).Remove(ctx, pb.Unescape(r.Path)))
}

func (s *service) Rename(ctx context.Context, r *pb.RenameRequest) (*emptypb.Empty, error) {
	return done(sessionOf(ctx).Rename(ctx, pb.Unescape(r.Path), pb.Unescape(r.NewPath), engine.RenameOptions{NoReplace: r.NoReplace}))
}

func timeChange(t *timestamppb.Timestamp) *meta.TimeChange {
	if t == nil {
		return nil
	}
	return &meta.TimeChange{UnixNano: meta.UnixNano(t.AsTime())}
}

func (s *service) SetAttr(ctx context.Context, r *pb.SetAttrRequest) (*emptypb.Empty, error) {
	return done(with(ctx, r, func(f *engine.File) error {
		return f.SetAttr(ctx, engine.Change{Mode: r.Mode, UID: r.Uid, GID: r.Gid, Atime: timeChange(r.Atime), Mtime: timeChange(r.Mtime)})
	}))
}
