package client

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/api/pb"
)

// TreeExport is the progress of an export of a directory, and in the end its result.
type TreeExport = pb.ExportTreeResponse

// ExportTree copies a directory and all below it to a backup below an archive root, or with "" below the first root.
// It copies only the records that are not there yet, and carries on through another node if its node fails.
// progress, if it is not nil, is called several times a second.
func (f File) ExportTree(ctx context.Context, url string, progress func(*TreeExport)) (*TreeExport, error) {
	r := f.client.newRetrier()
	request := &pb.ExportTreeRequest{Path: f.path, Id: f.id, Url: pb.Escape(url)}
	for {
		result, err := exportTreeOnce(ctx, &r, request, progress)
		if err == nil {
			result.Url = pb.Unescape(result.Url)
			for i, why := range result.Omissions {
				result.Omissions[i] = pb.Unescape(why)
			}
			return result, nil
		}
		if err := r.failed(ctx, err); err != nil {
			return nil, err
		}
	}
}

func exportTreeOnce(ctx context.Context, r *retrier, request *pb.ExportTreeRequest, progress func(*TreeExport)) (*TreeExport, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A node that is alive reports several times a second, however slow its store is.
	patience := max(r.timeout(), attemptTimeout)
	watchdog := time.AfterFunc(patience, cancel)
	defer watchdog.Stop()
	stream, err := r.node.rpc.ExportTree(ctx, request)
	if err != nil {
		return nil, err
	}
	for copied := uint64(0); ; watchdog.Reset(patience) {
		response, err := stream.Recv()
		if err != nil || response.Url != "" {
			return response, err
		}
		if response.CopiedBytes > copied {
			copied = response.CopiedBytes
			r.progressed()
		}
		if progress != nil {
			progress(response)
		}
	}
}

// RotateAt is Rotate with a successor that begins at a record and an offset, to hold a copy of a series that has a gap.
func (f File) RotateAt(ctx context.Context, newName string, first, baseOffset uint64) error {
	_, err := askOnce(ctx, f.client, pb.TlogfsClient.Rotate, &pb.RotateRequest{
		Path: f.path, Id: f.id, NewName: pb.Escape(newName), First: first, BaseOffset: baseOffset,
	})
	return err
}
