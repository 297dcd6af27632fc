package fetcher

import (
	"context"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// New records up to this size are sent with the news of them, which saves a follower one call.
const awaitRunsBytes = 64 << 10

// await returns a log's state once the log has reached the record sought, or has closed, or
// rpc.AwaitTimeout has passed. All who wait for one record share one call to the leader.
func (f *Fetcher) await(ctx context.Context, log tlog.ID, seek tlog.Seek, hint tlog.Point) (rpc.Reply, error) {
	answer := f.awaits.DoChan(fmt.Sprint(log, seek), func() (any, error) {
		ctx := f.life
		if f.Timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, f.Timeout+rpc.AwaitTimeout)
			defer cancel()
		}
		var reply rpc.Reply
		err := f.Router.Route(ctx, log, func(node raftnode.NodeID) (err error) {
			// The readers share the runs for as long as they like, so the buffer cannot be a pooled one.
			reply, err = f.Calls.Ask(ctx, node, rpc.Await, rpc.Query{Log: log, Seek: seek, Hint: hint}, &tlog.Buffer{})
			return err
		})
		return reply, err
	})
	select {
	case <-ctx.Done():
		return rpc.Reply{}, ctx.Err()
	case result := <-answer:
		return result.Val.(rpc.Reply), result.Err
	}
}

// awaitHere serves await. A wait that times out ends with a read barrier, which shows up a leader that has been deposed.
func (f *Fetcher) awaitHere(ctx context.Context, q rpc.Query, buffer *tlog.Buffer) (reply rpc.Reply, err error) {
	timeout := time.NewTimer(rpc.AwaitTimeout)
	defer timeout.Stop()
	for {
		g, err := f.Host.Group(q.Log)
		if err != nil {
			return reply, err
		}
		changed := g.Changed()
		_, state, err := f.Replicas.Get(q.Log)
		if err == nil && state.Holds(q.Seek) {
			return f.withNewRecords(ctx, q, state, buffer), nil
		}
		if err == nil && state.Phase == logstate.Open && g.Leader() == f.Self {
			select {
			case <-changed:
				continue
			case <-ctx.Done():
				return reply, raftnode.ErrUncertain
			case <-timeout.C:
			}
		}
		reply.State, err = f.Replicas.Current(ctx, q.Log)
		return reply, err
	}
}

func (f *Fetcher) withNewRecords(ctx context.Context, q rpc.Query, state *logstate.State, buffer *tlog.Buffer) rpc.Reply {
	q.MaxBytes = awaitRunsBytes
	read, err := f.readHere(ctx, q, buffer)
	size := 0
	for i := range read.Runs {
		size += len(read.Runs[i].Data)
	}
	if err != nil || size > awaitRunsBytes {
		return rpc.Reply{State: state}
	}
	return rpc.Reply{State: state, Runs: read.Runs, Hint: read.Hint}
}
