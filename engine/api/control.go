package api

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

func (s *service) GetXattr(ctx context.Context, r *pb.GetXattrRequest) (*pb.GetXattrResponse, error) {
	var value string
	err := with(ctx, r, func(f *engine.File) (err error) {
		value, err = f.GetXattr(ctx, pb.Unescape(r.Name))
		return err
	})
	return &pb.GetXattrResponse{Value: pb.Escape(value)}, err
}

func (s *service) ListXattrs(ctx context.Context, r *pb.FileRequest) (*pb.ListXattrsResponse, error) {
	var names []string
	err := with(ctx, r, func(f *engine.File) (err error) {
		names, err = f.ListXattrs(ctx)
		return err
	})
	return &pb.ListXattrsResponse{Names: each(names, pb.Escape)}, err
}

func (s *service) SetXattr(ctx context.Context, r *pb.SetXattrRequest) (*emptypb.Empty, error) {
	return done(with(ctx, r, func(f *engine.File) error {
		return f.ChangeXattr(ctx, meta.XattrChange{
			Name: pb.Unescape(r.Name), Value: pb.Unescape(r.Value), Remove: r.Remove, MustBeNew: r.MustBeNew, MustExist: r.MustExist,
		})
	}))
}

func (s *service) Close(ctx context.Context, r *pb.FileRequest) (*emptypb.Empty, error) {
	return done(with(ctx, r, func(f *engine.File) error { return f.CloseLog(ctx) }))
}

func (s *service) Export(ctx context.Context, r *pb.ExportRequest) (*pb.ExportResponse, error) {
	var export uint64
	err := with(ctx, r, func(f *engine.File) (err error) {
		export, err = f.Export(ctx, pb.Unescape(r.Url), r.From)
		return err
	})
	return &pb.ExportResponse{Export: export}, err
}

func (s *service) Status(ctx context.Context, r *pb.FileRequest) (*pb.LogStatus, error) {
	var status *engine.Status
	err := with(ctx, r, func(f *engine.File) (err error) {
		status, err = f.Status(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return describeStatus(status), nil
}

func describeStatus(s *engine.Status) *pb.LogStatus {
	out := &pb.LogStatus{
		Id: uint64(s.ID), State: s.State, First: s.First, Next: s.Next, BaseOffset: s.BaseOffset, Size: s.Size,
		Leader: s.Leader, Nodes: s.Nodes, CloseReason: s.CloseReason, ArchivedTo: pb.Escape(s.ArchivedTo), Error: pb.Escape(s.Error),
		Digest: s.Digest, Seal: s.Seal,
		Segments: uint64(s.Segments), DiskBytes: uint64(s.DiskBytes), Settings: s.Settings, Exports: each(s.Exports, describeCopy),
		Series: describeSeries(s.Series),
		Replicas: each(s.Replicas, func(r engine.ReplicaStatus) *pb.LogStatus_Replica {
			return &pb.LogStatus_Replica{Node: r.Node, Role: r.Role, Up: r.Up, Lag: r.Lag}
		}),
		Pointers: each(s.Pointers, func(p engine.PointerStatus) *pb.LogStatus_Pointer {
			return &pb.LogStatus_Pointer{Name: p.Name, Record: p.Record, Lag: p.Lag, HeldBytes: p.HeldBytes, Overtaken: p.Overtaken}
		}),
	}
	if s.Readers != nil {
		out.Readers = &pb.LogStatus_Readers{Count: uint64(s.Readers.Count), Slowest: s.Readers.Slowest}
		out.Readers.Holding = each(s.Readers.Holding, func(h engine.Holder) *pb.LogStatus_Holder {
			return &pb.LogStatus_Holder{Host: pb.Escape(h.Host), Pid: h.PID, Uid: h.UID, Record: h.Record}
		})
	}
	if s.Archive != nil {
		out.Archive = describeCopy(*s.Archive)
	}
	return out
}

func describeCopy(c engine.CopyStatus) *pb.LogStatus_Copy {
	return &pb.LogStatus_Copy{
		Id: c.ID, State: c.State, Destination: pb.Escape(c.Destination), Url: pb.Escape(c.URL), First: c.First, Next: c.Next,
		CopiedBytes: c.CopiedBytes, TotalBytes: c.TotalBytes, Error: pb.Escape(c.Error),
	}
}

func (s *service) Cluster(ctx context.Context, _ *emptypb.Empty) (*pb.ClusterStatus, error) {
	c, subtree := s.engine.Cluster(), identityOf(ctx).subtree()
	if subtree != "" {
		c.TotalBytes = c.FreeBytes
		for i := range c.Nodes {
			c.Nodes[i].Replicas = 0
		}
	}
	return &pb.ClusterStatus{
		Cluster: c.ID, Node: c.Node, FreeBytes: c.FreeBytes, TotalBytes: c.TotalBytes, Quorum: c.Quorum, Version: c.Version,
		Subtree: pb.Escape(subtree), Incidents: each(c.Incidents, pb.Escape),
		Nodes: each(c.Nodes, func(n engine.Node) *pb.Node {
			return &pb.Node{
				Name: n.Name, Address: n.Address, State: n.State, Health: n.Health, Catalogue: n.Catalogue, Replicas: uint64(n.Replicas),
				Version: n.Version, Build: n.Build,
			}
		}),
	}, nil
}

func (s *service) ChangeNode(ctx context.Context, r *pb.ChangeNodeRequest) (*emptypb.Empty, error) {
	switch r.Action {
	case pb.ChangeNodeRequest_DRAIN:
		return done(sessionOf(ctx).DrainNode(ctx, r.Name))
	case pb.ChangeNodeRequest_REMOVE:
		return done(sessionOf(ctx).RemoveNode(ctx, r.Name))
	case pb.ChangeNodeRequest_RESUME:
		return done(sessionOf(ctx).ResumeNode(ctx, r.Name))
	}
	return nil, errcode.Invalid.New("the action must be DRAIN, REMOVE or RESUME")
}

func each[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i := range from {
		to[i] = convert(from[i])
	}
	return to
}
