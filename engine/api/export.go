package api

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
)

const (
	progressInterval = 200 * time.Millisecond
	// The snapshot lists all the omissions, and a response must fit in a message.
	maxOmissionsSent = 100
)

func (s *service) ExportTree(r *pb.ExportTreeRequest, stream pb.Tlogfs_ExportTreeServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	var progress engine.TreeProgress
	var result engine.TreeExport
	ended := make(chan error, 1)
	go func() {
		ended <- with(ctx, r, func(dir *engine.File) (err error) {
			result, err = dir.ExportTree(ctx, pb.Unescape(r.Url), &progress)
			return err
		})
	}()
	describe := func() *pb.ExportTreeResponse {
		return &pb.ExportTreeResponse{CopiedBytes: progress.Copied.Load(), TotalBytes: progress.Total.Load()}
	}
	for ticks := time.Tick(progressInterval); ; {
		select {
		case <-ticks:
			if stream.Send(describe()) != nil {
				cancel()
			}
		case err := <-ended:
			if err != nil {
				return err
			}
			last := describe()
			last.Url, last.Snapshot, last.Logs = pb.Escape(result.URL), result.Snapshot, uint64(result.Logs)
			last.Omitted = uint64(len(result.Omitted))
			last.Omissions = each(result.Omitted[:min(len(result.Omitted), maxOmissionsSent)], pb.Escape)
			return stream.Send(last)
		}
	}
}

func (s *service) Rotate(ctx context.Context, r *pb.RotateRequest) (*emptypb.Empty, error) {
	return done(with(ctx, r, func(f *engine.File) error {
		return f.RotateAt(ctx, pb.Unescape(r.NewName), engine.Position{Record: r.First, Offset: r.BaseOffset})
	}))
}
