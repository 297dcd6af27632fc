package fs

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// locks are the flock(2) and fcntl(2) locks taken through this mount. Both kinds cover the whole log.
type locks struct {
	mu    sync.Mutex
	byKey map[lockKey]*claim // of the owners that hold a lock or have a request under way
}

// claim is what one owner has. Threads, or processes that share a file, are one
// owner, and their requests take turns so that they never make two locks of it.
type claim struct {
	requests int // guarded by locks.mu
	turn     sync.Mutex
	held     *heldLock // guarded by turn
}

type lockKey struct {
	log   engine.ID
	owner uint64 // the kernel's name for an open file, or for fcntl a process
	fcntl bool
}

type heldLock struct {
	*engine.Lock
	key      lockKey
	released atomic.Bool
}

// heldLocks returns the locks that were taken through a handle and have not been released.
func (h *handle) heldLocks() []*heldLock {
	taken := h.locks.Load()
	if taken == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(*taken), func(l *heldLock) bool { return l.released.Load() })
}

// fence is the lock that a handle's writes depend on, if it has one.
func (h *handle) fence() *engine.Lock {
	if held := h.heldLocks(); len(held) > 0 {
		return held[0].Lock
	}
	return nil
}

// inTurn runs one request of an owner.
func (t *locks) inTurn(key lockKey, request func(*claim)) {
	t.mu.Lock()
	if t.byKey == nil {
		t.byKey = map[lockKey]*claim{}
	}
	c := t.byKey[key]
	if c == nil {
		c = &claim{}
		t.byKey[key] = c
	}
	c.requests++
	t.mu.Unlock()

	c.turn.Lock()
	defer c.turn.Unlock()
	request(c)

	t.mu.Lock()
	defer t.mu.Unlock()
	if c.requests--; c.requests == 0 && c.held == nil {
		delete(t.byKey, key)
	}
}

// lock returns the owner's lock, or a new one that is not held.
func (c *claim) lock(e *engine.Engine, key lockKey) *heldLock {
	if c.held != nil {
		return c.held
	}
	return &heldLock{Lock: e.NewLock(key.log, key.fcntl), key: key}
}

func (c *claim) release(ctx context.Context) {
	if c.held != nil {
		c.held.released.Store(true)
		c.held.Release(ctx)
		c.held = nil
	}
}

// try takes or converts an owner's lock through a handle. With yield, a conversion that is refused gives the lock up.
func (t *locks) try(r *request, h *handle, key lockKey, exclusive, yield bool) (err error) {
	t.inTurn(key, func(c *claim) {
		l := c.lock(r.fs.engine, key)
		switch err = l.Try(r, exclusive); {
		case err == nil:
			c.held = l
			t.attach(h, l)
		case errors.Is(err, errcode.Conflict):
			if yield {
				c.release(r)
			}
		case c.held == nil:
			go l.Release(context.Background()) // the request may yet commit
		}
	})
	return err
}

func (t *locks) attach(h *handle, l *heldLock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if held := h.heldLocks(); !slices.Contains(held, l) {
		h.locks.Store(new(append(held, l)))
	}
}

func (t *locks) release(ctx context.Context, key lockKey) {
	t.mu.Lock()
	claimed := t.byKey[key] != nil
	t.mu.Unlock()
	if claimed { // as few are of those that close a file
		t.inTurn(key, func(c *claim) { c.release(ctx) })
	}
}

// flush releases a process's fcntl(2) lock, as closing any of its descriptors does.
func (t *locks) flush(ctx context.Context, h *handle, process uint64) {
	t.release(ctx, lockKey{h.log, process, true})
	for _, l := range h.heldLocks() {
		l.Flushed()
	}
}

// releaseOf lets go of the locks that belong to the open file, as those of flock(2) and F_OFD_SETLK do.
func (t *locks) releaseOf(ctx context.Context, h *handle) {
	for _, l := range h.heldLocks() {
		t.inTurn(l.key, func(c *claim) {
			if c.held == l {
				c.release(ctx)
			}
		})
	}
}

func keyOf(h *handle, in *fuse.LkIn) lockKey {
	return lockKey{h.log, in.Owner, in.LkFlags&fuse.FUSE_LK_FLOCK == 0}
}

// GetLk implements fuse.RawFileSystem.
func (f *fileSystem) GetLk(interrupt <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		var l *heldLock
		key := keyOf(f.handles.get(in.Fh), in)
		f.locks.inTurn(key, func(c *claim) { l = c.lock(f.engine, key) })
		blocker, err := l.Blocker(r, in.Lk.Typ == syscall.F_WRLCK)
		switch out.Lk = (fuse.FileLock{End: math.MaxInt64, Typ: syscall.F_RDLCK}); {
		case blocker == nil:
			out.Lk.Typ = syscall.F_UNLCK
		case blocker.Exclusive:
			out.Lk.Typ = syscall.F_WRLCK
		}
		return err
	})
}

// SetLk implements fuse.RawFileSystem.
func (f *fileSystem) SetLk(interrupt <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.setLock(interrupt, in, false)
}

// SetLkw implements fuse.RawFileSystem.
func (f *fileSystem) SetLkw(interrupt <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.setLock(interrupt, in, true)
}

func (f *fileSystem) setLock(interrupt <-chan struct{}, in *fuse.LkIn, wait bool) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		h := f.handles.get(in.Fh)
		key, exclusive := keyOf(h, in), in.Lk.Typ == syscall.F_WRLCK
		// What was written under the lock, or before it, must not be judged by what comes after.
		_ = h.eachWriter(func(w *engine.Writer) error { w.Settle(r, true); return nil })
		if in.Lk.Typ == syscall.F_UNLCK {
			f.locks.release(r, key)
			return nil
		}
		if !wait {
			return f.locks.try(r, h, key, exclusive, false)
		}
		// flock(2) yields, or two that both want to convert would wait for ever.
		return engine.WhileLocked(r, interrupt, func() error { return f.locks.try(r, h, key, exclusive, !key.fcntl) })
	})
}
