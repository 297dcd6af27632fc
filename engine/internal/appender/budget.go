package appender

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
)

// These bound the pipelined writes and the batches that this node has taken and not yet seen committed.
// Logs that have no quorum can use up both sharedBytes and spareBytes, and even then hold up no other: a log that has
// nothing queued may always send one write, whose caller had that much memory in hand anyway.
const (
	// sharedBytes may all go to one log.
	sharedBytes = 24 << 20
	// Beyond that there are spareBytes, of which each log may have spareBytesPerLog.
	spareBytes, spareBytesPerLog = 24 << 20, 1 << 20
)

// charge counts bytes against a log and the node, or with a negative amount releases them.
func (a *Appender) charge(q *queue, bytes int64) {
	q.queuedBytes.Add(bytes)
	a.queuedBytes.add(bytes) // This wakes those who wait, so it comes last.
}

func (a *Appender) hasRoom(q *queue) bool {
	total, own := a.queuedBytes.level.Load(), q.queuedBytes.Load()
	return total <= sharedBytes || own == 0 || own <= spareBytesPerLog && total <= sharedBytes+spareBytes
}

// awaitRoom returns once a log may queue more.
func (a *Appender) awaitRoom(ctx context.Context, q *queue) error {
	if !a.queuedBytes.fell.Await(ctx, func() bool { return a.hasRoom(q) }) {
		return rpc.GaveUp(ctx, raftnode.ErrUncertain)
	}
	return nil
}
