package handles

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/tlog"
)

// A node whose catalogue is this far behind is as good as cut off, and answers a census without having heard of the intent.
const intentWait = time.Second

// Catalog is this node's copy of the catalogue.
type Catalog interface {
	HasSeen(intent uint64) bool
	Await(ctx context.Context, met func() bool) bool
}

// Serve answers the calls of a Census. awaitRelease is locks.Manager.AwaitRelease, whose question shares a method with the count.
func (t *Table) Serve(calls *rpc.Calls, catalog Catalog, awaitRelease func(ctx context.Context, owner uint64)) {
	calls.Handle(rpc.CountHandles, func(ctx context.Context, q rpc.Query, _ *tlog.Buffer) (rpc.Reply, error) {
		awaitRelease(ctx, q.Unlock)
		if !catalog.HasSeen(q.Intent) {
			waiting, cancel := context.WithTimeout(ctx, intentWait)
			defer cancel()
			catalog.Await(waiting, func() bool { return catalog.HasSeen(q.Intent) })
		}
		return rpc.Reply{Usage: t.Usage(ctx, q)}, nil
	})
	calls.Handle(rpc.Reframe, func(_ context.Context, q rpc.Query, _ *tlog.Buffer) (rpc.Reply, error) {
		t.Reframe(q.Lineage)
		return rpc.Reply{}, nil
	})
}
