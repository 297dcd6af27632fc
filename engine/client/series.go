package client

import (
	"cmp"
	"context"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// Newest names whichever log is the newest of a log's series at the time of each call.
// It keeps working through rotations, renames and the deletion of older logs.
func (c *Client) Newest(log *Info) File {
	return c.ID(cmp.Or(log.Series, log.Id)) // A node of the first release gives no series.
}

// LogAfter describes the first log of a series that is newer than another, or fails with NotFound. After 0 comes the oldest.
func (c *Client) LogAfter(ctx context.Context, series, log uint64) (*Info, error) {
	if series == 0 {
		return nil, errcode.NotFound.New("the log is in no series")
	}
	return unescaped(ask(ctx, c, pb.TlogfsClient.Stat, &pb.StatRequest{Id: series, After: &log}))
}

// StatSettled is Stat for a caller that goes by Info.Rotated. The log was not merely rotated while it was being looked up.
func (f File) StatSettled(ctx context.Context) (*Info, error) {
	var last uint64
	for {
		info, err := f.Stat(ctx)
		if err != nil || !info.Rotated || info.Id == last {
			return info, err
		}
		last = info.Id
	}
}
