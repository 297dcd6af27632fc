package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// A wait for records ends this often with a barrier, which shows up a leader that has been deposed.
	awaitTimeout = 4 * time.Second
	// New records up to this size travel with the news of them.
	awaitRunsBytes = 64 << 10
)

// awaitHere waits for a log to reach the record sought or to close.
func (e *Engine) awaitHere(ctx context.Context, q query, buffer *tlog.Buffer) (r reply, err error) {
	timeout := time.NewTimer(awaitTimeout)
	defer timeout.Stop()
	for {
		g, err := e.host.Group(q.Log)
		if err != nil {
			return r, err
		}
		changed := g.Changed()
		if _, r.State, err = e.replica(q.Log); err == nil && r.State.Holds(q.Seek) {
			q.MaxBytes = awaitRunsBytes
			if read, err := e.readHere(ctx, q, buffer); err == nil && runsBytes(read.runs) <= awaitRunsBytes {
				r.runs, r.Hint = read.runs, read.Hint
			}
			return r, nil
		}
		if err == nil && r.State.Phase == logstate.Open && g.Leader() == e.identity.Node {
			select {
			case <-changed:
				continue
			case <-ctx.Done():
				return r, raftnode.ErrUncertain
			case <-timeout.C:
			}
		}
		r.State, err = e.statHere(ctx, q.Log)
		return r, err
	}
}

func runsBytes(runs []tlog.Run) (total int) {
	for i := range runs {
		total += len(runs[i].Data)
	}
	return total
}

// await returns a log's state once it has reached the record sought, or has
// closed, or a while has passed. All who wait for one record share one query.
func (e *Engine) await(ctx context.Context, log ID, seek tlog.Seek, hint tlog.Point) (reply, error) {
	answer := e.polls.DoChan(fmt.Sprint(log, seek), func() (any, error) {
		ctx := e.ctx
		if e.config.WriteTimeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, e.config.WriteTimeout+awaitTimeout)
			defer cancel()
		}
		var r reply
		err := e.route(ctx, log, func(node raftnode.NodeID) (err error) {
			r, err = e.ask(ctx, node, methodAwait, query{Log: log, Seek: seek, Hint: hint}, &tlog.Buffer{})
			return err
		})
		return r, err
	})
	select {
	case <-ctx.Done():
		return reply{}, ctx.Err()
	case result := <-answer:
		if result.Err != nil {
			return reply{}, result.Err
		}
		r := result.Val.(reply)
		return r, r.State.Phase.Allows(logstate.Use)
	}
}
