package fs

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/fs/internal/holder"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// keeper sees to it that the mount has a holder for as long as this daemon serves it.
type keeper struct {
	start  func() (*holder.Link, error)
	logger *slog.Logger
	// actorThread makes the notifier's system calls. It is 0 while there is no holder.
	actorThread atomic.Uint32
	link        atomic.Pointer[holder.Link]
	acting      sync.Mutex
	// gone is closed when the last holder has exited.
	gone chan struct{}
}

func (k *keeper) adopt(link *holder.Link) {
	k.actorThread.Store(link.ActorThread)
	k.link.Store(link)
}

// run replaces a holder that is killed, until ctx ends.
func (k *keeper) run(ctx context.Context) {
	defer close(k.gone)
	for {
		link := k.link.Load()
		link.Wait()
		if ctx.Err() != nil {
			return
		}
		k.acting.Lock()
		k.link.Store(nil)
		link.Close()
		k.actorThread.Store(0)
		k.acting.Unlock()

		var pause backoff.Backoff
		link, err := k.start()
		for ; err != nil; link, err = k.start() {
			k.logger.Warn("cannot start a process to hold the mount, which would not outlive this one", "error", err)
			if !pause.Wait(ctx) {
				return
			}
		}
		k.adopt(link)
		k.logger.Warn("the holder was killed, and another process holds the mount now")
	}
}

// act has the holder make a system call, and waits for it. With no holder the event that the call would raise is lost.
func (k *keeper) act(call holder.Call) {
	k.acting.Lock()
	defer k.acting.Unlock()
	if link := k.link.Load(); link != nil {
		_ = link.Act(call)
	}
}

// dismiss ends the holder, once the context of run has ended.
func (k *keeper) dismiss(ctx context.Context) {
	if link := k.link.Load(); link != nil {
		link.End()
	}
	select {
	case <-k.gone:
	case <-ctx.Done():
	}
}
