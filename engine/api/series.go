package api

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// seriesBit tells the id of a series from that of its first log, so that any request can name either.
const seriesBit engine.ID = 1 << 62

func seriesID(e meta.Entry) uint64 {
	if e.Kind != meta.Log {
		return 0
	}
	return uint64(e.Series | seriesBit)
}

func findToStat(ctx context.Context, r *pb.StatRequest) (*engine.File, error) {
	options := engine.FindOptions{NoFollow: r.NoFollow, Local: r.Local}
	switch id := engine.ID(r.Id); {
	case r.After == nil:
		return find(ctx, r, options)
	case id&seriesBit == 0 || r.Path != "":
		return nil, errcode.Invalid.New("after needs the id of a series, and no path")
	default:
		return sessionOf(ctx).FindAfter(ctx, id&^seriesBit, engine.ID(*r.After), options)
	}
}

func describeSeries(s *engine.SeriesStatus) *pb.LogStatus_Series {
	if s == nil {
		return nil
	}
	return &pb.LogStatus_Series{
		Newest: pb.Escape(s.Newest), Logs: uint64(s.Logs), Missing: uint64(s.Missing), Unlisted: uint64(s.Unlisted),
		Parts: each(s.Parts, func(p engine.PartStatus) *pb.LogStatus_Part {
			return &pb.LogStatus_Part{
				Id: uint64(p.ID), Path: pb.Escape(p.Path), State: p.State, First: p.First, Next: p.Next, Size: p.Size,
				FirstTime: optionalTime(p.FirstTime), LastTime: optionalTime(p.LastTime), Nodes: p.Nodes, ArchivedTo: pb.Escape(p.ArchivedTo),
			}
		}),
	}
}

func optionalTime(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
