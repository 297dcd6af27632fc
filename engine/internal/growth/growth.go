// Package growth tells every node which logs have been appended to, so that mounts can raise inotify events.
//
// Its one lock is a leaf.
package growth

import (
	"context"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// The first news of growth goes out at once. Each log in it costs every mount a few requests, so the pause before the next grows with their number.
const pausePerLog, maxPause = 25 * time.Millisecond, 250 * time.Millisecond

// Calls reaches the other nodes.
type Calls interface {
	Broadcast(method raftnode.Method, value any)
	HandleRaw(method raftnode.Method, handler func(raftnode.Incoming))
}

// Watcher is told of all the logs that have grown, and of those among them for which this node's kernel has raised no event. It must not block.
type Watcher func(all, unannounced []tlog.ID)

// Announcer gathers this node's appends and announces them together.
type Announcer struct {
	calls     Calls
	networked bool
	watcher   Watcher
	pending   notify.Signal

	mu   sync.Mutex
	logs map[tlog.ID]bool // true if this node's own kernel has not raised the event
}

// New returns an announcer, and listens to those of other nodes.
func New(calls Calls, networked bool, watcher Watcher) *Announcer {
	a := &Announcer{calls: calls, networked: networked, watcher: watcher, pending: notify.NewSignal()}
	calls.HandleRaw(rpc.Grew, func(call raftnode.Incoming) {
		var logs []tlog.ID
		if codec.Unmarshal(call.Body, &logs) == nil {
			watcher(logs, logs)
		}
		call.Reply(nil)
	})
	return a
}

// Grew notes an append through this node. With announced, the local kernel has raised the event already.
func (a *Announcer) Grew(log tlog.ID, announced bool) {
	if announced && !a.networked {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.logs == nil {
		a.logs = map[tlog.ID]bool{}
		a.pending.Raise()
	}
	a.logs[log] = a.logs[log] || !announced
}

// Run announces until ctx ends.
func (a *Announcer) Run(ctx context.Context) {
	for {
		select {
		case <-a.pending:
		case <-ctx.Done():
			return
		}
		all, unannounced := a.take()
		a.calls.Broadcast(rpc.Grew, all)
		a.watcher(all, unannounced)
		backoff.Sleep(ctx, min(time.Duration(len(all))*pausePerLog, maxPause))
	}
}

func (a *Announcer) take() (all, unannounced []tlog.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for log, tellWatcher := range a.logs {
		all = append(all, log)
		if tellWatcher {
			unannounced = append(unannounced, log)
		}
	}
	a.logs = nil
	return all, unannounced
}
