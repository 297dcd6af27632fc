package appender

import (
	"context"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// gauge counts what is in flight, and lets a caller wait for the count to fall.
type gauge struct {
	level atomic.Int64
	fell  notify.Broadcast
}

func (g *gauge) add(amount int64) {
	g.level.Add(amount)
	if amount < 0 {
		g.fell.Notify()
	}
}

// waitFor returns once the level is no more than most.
func (g *gauge) waitFor(ctx context.Context, most int64) error {
	if !g.fell.Await(ctx, func() bool { return g.level.Load() <= most }) {
		return rpc.GaveUp(ctx, raftnode.ErrUncertain)
	}
	return nil
}
