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
	err := s.with(ctx, r, func(c engine.Caller, id engine.ID) (err error) {
		value, err = s.engine.GetXattr(ctx, c, id, pb.Unescape(r.Name))
		return err
	})
	return &pb.GetXattrResponse{Value: pb.Escape(value)}, err
}

func (s *service) ListXattrs(ctx context.Context, r *pb.FileRequest) (*pb.ListXattrsResponse, error) {
	var names []string
	err := s.with(ctx, r, func(_ engine.Caller, id engine.ID) (err error) {
		names, err = s.engine.ListXattrs(ctx, id)
		return err
	})
	return &pb.ListXattrsResponse{Names: each(names, pb.Escape)}, err
}

func (s *service) SetXattr(ctx context.Context, r *pb.SetXattrRequest) (*emptypb.Empty, error) {
	return done(s.with(ctx, r, func(c engine.Caller, id engine.ID) error {
		return s.engine.ChangeXattr(ctx, c, id, meta.XattrChange{
			Name: pb.Unescape(r.Name), Value: pb.Unescape(r.Value), Remove: r.Remove, MustBeNew: r.MustBeNew, MustExist: r.MustExist,
		})
	}))
}

func (s *service) Close(ctx context.Context, r *pb.FileRequest) (*emptypb.Empty, error) {
	return done(s.with(ctx, r, func(c engine.Caller, id engine.ID) error { return s.engine.CloseLog(ctx, c, id) }))
}

func (s *service) Export(ctx context.Context, r *pb.ExportRequest) (*pb.ExportResponse, error) {
	var export uint64
	err := s.with(ctx, r, func(c engine.Caller, id engine.ID) (err error) {
		export, err = s.engine.Export(ctx, c, id, pb.Unescape(r.Url), r.From)
		return err
	})
	return &pb.ExportResponse{Export: export}, err
}

func (s *service) Status(ctx context.Context, r *pb.FileRequest) (*pb.LogStatus, error) {
	var status *engine.Status
	err := s.with(ctx, r, func(c engine.Caller, id engine.ID) (err error) {
		status, err = s.engine.Status(ctx, c, id)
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
		Segments: uint64(s.Segments), DiskBytes: uint64(s.DiskBytes), Settings: s.Settings, Exports: each(s.Exports, describeCopy),
		Replicas: each(s.Replicas, func(r engine.ReplicaStatus) *pb.LogStatus_Replica {
			return &pb.LogStatus_Replica{Node: r.Node, Role: r.Role, Up: r.Up, Lag: r.Lag}
		}),
		Pointers: each(s.Pointers, func(p engine.PointerStatus) *pb.LogStatus_Pointer {
			return &pb.LogStatus_Pointer{Name: p.Name, Record: p.Record, Lag: p.Lag, HeldBytes: p.HeldBytes, Overtaken: p.Overtaken}
		}),
	}
	if s.Readers != nil {
		out.Readers = &pb.LogStatus_Readers{Count: uint64(s.Readers.Count), Slowest: s.Readers.Slowest}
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

func (s *service) Cluster(context.Context, *emptypb.Empty) (*pb.ClusterStatus, error) {
	e := s.engine
	free, total := e.Space()
	return &pb.ClusterStatus{
		Cluster: e.Cluster(), Node: e.Name(), FreeBytes: free, TotalBytes: total, Quorum: e.HasQuorum(),
		Nodes: each(e.Nodes(), func(n engine.Node) *pb.Node {
			return &pb.Node{Name: n.Name, Address: n.Address, State: n.State, Health: n.Health, Catalogue: n.Catalogue, Replicas: uint64(n.Replicas)}
		}),
	}, nil
}

func (s *service) ChangeNode(ctx context.Context, r *pb.ChangeNodeRequest) (*emptypb.Empty, error) {
	switch c := callerOf(ctx); r.Action {
	case pb.ChangeNodeRequest_DRAIN:
		return done(s.engine.DrainNode(ctx, c, r.Name))
	case pb.ChangeNodeRequest_REMOVE:
		return done(s.engine.RemoveNode(ctx, c, r.Name))
	case pb.ChangeNodeRequest_RESUME:
		return done(s.engine.ResumeNode(ctx, c, r.Name))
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
