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
	byKey map[lockKey]*heldLock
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

// get returns the owner's lock, or a new one that is not held.
func (t *locks) get(e *engine.Engine, key lockKey) (_ *heldLock, held bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.byKey[key]; l != nil {
		return l, true
	}
	return &heldLock{Lock: e.NewLock(key.log, key.fcntl), key: key}, false
}

func (t *locks) keep(h *handle, l *heldLock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[lockKey]*heldLock{}
	}
	t.byKey[l.key] = l
	if held := h.heldLocks(); !slices.Contains(held, l) {
		h.locks.Store(new(append(held, l)))
	}
}

func (t *locks) release(ctx context.Context, key lockKey) {
	t.mu.Lock()
	l := t.byKey[key]
	delete(t.byKey, key)
	t.mu.Unlock()
	if l != nil {
		l.released.Store(true)
		l.Release(ctx)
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
		t.release(ctx, l.key)
	}
}

func keyOf(h *handle, in *fuse.LkIn) lockKey {
	return lockKey{h.log, in.Owner, in.LkFlags&fuse.FUSE_LK_FLOCK == 0}
}

// GetLk implements fuse.RawFileSystem.
func (f *fileSystem) GetLk(interrupt <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		l, _ := f.locks.get(f.engine, keyOf(f.handles.get(in.Fh), in))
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
		l, held := f.locks.get(f.engine, key)
		err := l.Try(r, exclusive)
		if wait && errors.Is(err, errcode.Conflict) {
			if held && !key.fcntl { // as flock(2) does, or two that both want to convert would wait for ever
				f.locks.release(r, key)
				l, held = f.locks.get(f.engine, key)
			}
			err = l.Take(r, exclusive, interrupt)
		}
		if err == nil {
			f.locks.keep(h, l)
		} else if !held && !errors.Is(err, errcode.Conflict) {
			go l.Release(context.Background()) // the request may yet commit
		}
		return err
	})
}
