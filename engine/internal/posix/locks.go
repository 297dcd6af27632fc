package posix

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// owners has a claim for each owner that holds a lock or has a request under way.
type owners struct {
	mu     sync.Mutex
	claims map[ownerKey]*claim
}

type ownerKey struct {
	log   tlog.ID
	owner uint64
	fcntl bool
}

// claim is what one owner has. Threads, or processes that share an open file, are one
// owner, and their requests take turns so that they never make two locks of it.
type claim struct {
	requests int // guarded by owners.mu

	turn chan struct{} // has a value while a request runs, which may be for as long as there is no quorum
	held *heldLock
}

type heldLock struct {
	*locks.Lock
	key       ownerKey
	exclusive atomic.Bool
	released  atomic.Bool
	// handles are those that the lock was taken through. The claim's turn guards them.
	handles []*handle
}

func (l *heldLock) saveHandles() {
	for _, h := range l.handles {
		h.save()
	}
}

// inTurn runs one request of an owner.
func (o *owners) inTurn(key ownerKey, request func(*claim)) {
	c := o.enter(key)
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	request(c)

	o.mu.Lock()
	defer o.mu.Unlock()
	c.requests--
	if c.requests == 0 && c.held == nil {
		delete(o.claims, key)
	}
}

func (o *owners) enter(key ownerKey) *claim {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.claims == nil {
		o.claims = map[ownerKey]*claim{}
	}
	if o.claims[key] == nil {
		o.claims[key] = &claim{turn: make(chan struct{}, 1)}
	}
	o.claims[key].requests++
	return o.claims[key]
}

func (o *owners) claimed(key ownerKey) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.claims[key] != nil
}

func (o *owners) release(ctx context.Context, key ownerKey) {
	if o.claimed(key) { // Every close(2) comes here, and few of them have a lock.
		o.inTurn(key, func(c *claim) { c.release(ctx) })
	}
}

// lock returns the owner's lock, or a new one that is not held.
func (c *claim) lock(manager *locks.Manager, key ownerKey) *heldLock {
	if c.held != nil {
		return c.held
	}
	return &heldLock{Lock: manager.New(key.log, key.fcntl), key: key}
}

func (c *claim) release(ctx context.Context) {
	if c.held != nil {
		c.held.released.Store(true)
		c.held.saveHandles()
		c.held.Release(ctx)
		c.held = nil
	}
}

func (h *handle) keyOf(l vfs.Lock) ownerKey { return ownerKey{h.opened.ID, l.Owner, l.Fcntl} }

func (h *handle) Blocker(ctx context.Context, request vfs.Lock) (vfs.LockType, error) {
	var l *heldLock
	key := h.keyOf(request)
	h.fs.owners.inTurn(key, func(c *claim) { l = c.lock(h.fs.Locks, key) })
	switch blocker, err := l.Blocker(ctx, request.Type == vfs.Exclusive); {
	case blocker == nil:
		return vfs.Unlocked, err
	case blocker.Exclusive:
		return vfs.Exclusive, nil
	}
	return vfs.Shared, nil
}

func (h *handle) SetLock(ctx, waiting context.Context, request vfs.Lock) error {
	h.Drain(ctx, true) // What was written under the old lock, or under none, must not depend on the new one.
	switch {
	case request.Type == vfs.Unlocked:
		h.fs.owners.release(ctx, h.keyOf(request))
		return nil
	case waiting == nil:
		return h.tryLock(ctx, request, false)
	}
	// flock(2) gives up a lock that it waits to convert. Otherwise two owners that both convert would wait for ever.
	return locks.WhileLocked(waiting, func() error { return h.tryLock(ctx, request, !request.Fcntl) })
}

// tryLock takes or converts an owner's lock. With yield, a conversion that is refused gives the lock up.
func (h *handle) tryLock(ctx context.Context, request vfs.Lock, yield bool) (err error) {
	key := h.keyOf(request)
	h.fs.owners.inTurn(key, func(c *claim) {
		l := c.lock(h.fs.Locks, key)
		err = l.Try(ctx, request.Type == vfs.Exclusive)
		switch {
		case err == nil:
			c.held = l
			l.exclusive.Store(request.Type == vfs.Exclusive)
			h.attach(l)
			l.saveHandles()
		case errors.Is(err, errcode.Conflict):
			if yield {
				c.release(ctx)
			}
		case c.held == nil:
			go l.Release(context.Background()) // The request may yet commit.
		}
	})
	return err
}

func (h *handle) attach(l *heldLock) {
	h.fs.owners.mu.Lock()
	defer h.fs.owners.mu.Unlock()
	if held := h.heldLocks(); !slices.Contains(held, l) {
		h.locks.Store(new(append(held, l)))
		l.handles = append(l.handles, h)
	}
}

// heldLocks returns the locks that were taken through the handle and have not been released.
func (h *handle) heldLocks() []*heldLock {
	taken := h.locks.Load()
	if taken == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(*taken), func(l *heldLock) bool { return l.released.Load() })
}

// fence is the lock that the handle's writes depend on, or nil.
func (h *handle) fence() *locks.Lock {
	if held := h.heldLocks(); len(held) > 0 {
		return held[0].Lock
	}
	return nil
}

// flushLocks releases a process's fcntl(2) lock, as closing any of its descriptors does.
func (h *handle) flushLocks(ctx context.Context, process uint64) {
	h.fs.owners.release(ctx, ownerKey{h.opened.ID, process, true})
	for _, l := range h.heldLocks() {
		l.Flushed()
	}
}

// releaseLocks releases those that belong to the open file, as the locks of flock(2) and F_OFD_SETLK do.
func (h *handle) releaseLocks(ctx context.Context) {
	for _, l := range h.heldLocks() {
		h.fs.owners.inTurn(l.key, func(c *claim) {
			if c.held == l {
				c.release(ctx)
			}
		})
	}
}
