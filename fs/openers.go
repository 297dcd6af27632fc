package fs

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// To bounce an open is to answer it with ESTALE. The kernel then looks the name up again, which
// lets the mount give it another inode or a new size, and repeats the open. It does that only once.

const (
	// The kernel repeats an open at once, unless the path has changed or the process has been killed.
	retryTimeout = time.Second
	// The kernel asks whether its entry still holds, and if not asks for a new one.
	lookupsPerRetry = 2
)

// openers remembers what threads did last, because FUSE does not say that a lookup and an open belong together.
type openers struct {
	onBounce func(thread uint32)

	mu      sync.Mutex
	threads *lru.Cache[uint32, *opener]
}

type opener struct {
	// seen is the last lookup, and before the last of another name.
	seen, before sighting
	retry        *retry // set from a bounce until the thread's next open
}

func newOpeners(onBounce func(thread uint32)) *openers {
	threads, _ := lru.New[uint32, *opener](4096) // It fails only for a size below 1.
	return &openers{onBounce: onBounce, threads: threads}
}

func (o *openers) threadLocked(id uint32) *opener {
	state, known := o.threads.Get(id)
	if !known {
		state = &opener{}
		o.threads.Add(id, state)
	}
	return state
}

func (o *openers) saw(thread uint32, seen sighting) {
	o.mu.Lock()
	defer o.mu.Unlock()
	state := o.threadLocked(thread)
	if state.seen.at != seen.at {
		state.before = state.seen
	}
	state.seen = seen
}

// foundAt returns the file that one of a thread's last two lookups found under a name, or 0.
func (o *openers) foundAt(thread uint32, at name) tlog.ID {
	o.mu.Lock()
	defer o.mu.Unlock()
	state := o.threadLocked(thread)
	for _, seen := range []sighting{state.seen, state.before} {
		if seen.at == at {
			return seen.inode.ref.ID
		}
	}
	return 0
}

// presumeBounced keeps a thread's next open from being bounced.
func (o *openers) presumeBounced(thread uint32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if thread != 0 {
		o.threadLocked(thread).retry = &retry{expired: true}
	}
}

// opening returns and forgets what led a thread to its open.
func (o *openers) opening(thread uint32) (sighting, *retry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	state := *o.threadLocked(thread)
	o.threads.Remove(thread)
	return state.seen, state.retry
}

// bounce notes that a thread's open will come again. Thread 0 stands for many, so nothing is noted for it.
func (o *openers) bounce(thread uint32, at name, flags vfs.OpenFlags, private bool) *retry {
	again := &retry{at: at, flags: flags, private: private}
	time.AfterFunc(retryTimeout, again.expire)
	o.mu.Lock()
	defer o.mu.Unlock()
	if thread != 0 {
		o.threadLocked(thread).retry = again
		o.onBounce(thread)
	}
	return again
}

func (o *openers) retryOf(thread uint32) *retry {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.threadLocked(thread).retry
}

func (o *openers) mayBounce(thread uint32) bool { return thread != 0 && o.retryOf(thread) == nil }

func (o *openers) wantsPrivate(thread uint32, at name) bool {
	again := o.retryOf(thread)
	return again != nil && again.private && again.at == at
}

// lookingAgain returns the retry that a lookup is part of, or nil.
func (o *openers) lookingAgain(thread uint32, at name) *retry {
	again := o.retryOf(thread)
	if again == nil || again.at != at {
		return nil
	}
	again.mu.Lock()
	defer again.mu.Unlock()
	again.lookups++
	if again.expired || again.lookups > lookupsPerRetry {
		return nil
	}
	return again
}

// retry is an open that has been bounced. It keeps the open's handle, so that nothing
// that happens before the open comes again can make it fail. A nil retry has no handle.
type retry struct {
	at    name
	flags vfs.OpenFlags
	// private says that the thread should get an inode of its own.
	private bool

	mu      sync.Mutex
	handle  vfs.Handle
	lookups int
	expired bool
}

func (r *retry) keep(handle vfs.Handle) {
	r.mu.Lock()
	r.handle = handle
	expired := r.expired
	r.mu.Unlock()
	if expired {
		r.expire()
	}
}

func (r *retry) opened() *meta.Info {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.handle == nil {
		return nil
	}
	return r.handle.Opened()
}

// take ends the retry, and returns its handle if that is what an open asks for.
func (r *retry) take(n *inode, flags vfs.OpenFlags) vfs.Handle {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	handle := r.handle
	r.handle, r.expired = nil, true
	r.mu.Unlock()
	if handle == nil || n != nil && !n.isView() && handle.Opened().ID == n.ref.ID && flags == r.flags {
		return handle
	}
	_ = handle.Close(context.Background()) // Nothing has been written.
	return nil
}

func (r *retry) expire() { r.take(nil, vfs.OpenFlags{}) }
