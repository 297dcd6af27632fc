package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
)

// A lock whose node has been unreachable for this long goes to whoever asks. Fencing makes that safe.
const lockGrace = 5 * time.Second

// Lock is one owner's claim on a whole log, which holds across the cluster.
type Lock struct {
	engine *Engine
	log    ID
	holder logstate.Holder

	mu        sync.Mutex
	flushed   time.Time
	releasing bool
	released  chan struct{}
}

// NewLock returns a lock that is not held yet. Those for fcntl(2) do not exclude the others.
func (e *Engine) NewLock(log ID, fcntl bool) *Lock {
	holder := logstate.Holder{Node: uint32(e.identity.Node), Boot: e.identity.Boot, Owner: e.sequence.Add(1), Fcntl: fcntl}
	return &Lock{engine: e, log: log, holder: holder, released: make(chan struct{})}
}

// The kernel gives up a file's lock a moment after the last close(2) has returned, and does not say which is the last.
const unlockDelay = 250 * time.Millisecond

// Flushed says that a descriptor of the file that holds the lock was closed, so its Release may be on the way.
func (l *Lock) Flushed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flushed = time.Now(); !l.releasing {
		l.engine.flushedLocks.Store(l.holder.Owner, l)
	}
}

// awaitUnlock returns when one of this node's locks has been released, or is seen not to be on its way.
func (e *Engine) awaitUnlock(ctx context.Context, owner uint64) {
	stored, flushed := e.flushedLocks.Load(owner)
	if !flushed {
		return
	}
	l := stored.(*Lock)
	l.mu.Lock()
	timeout := time.After(unlockDelay - time.Since(l.flushed))
	l.mu.Unlock()
	for releasing := true; releasing; {
		select {
		case <-l.released:
			return
		case <-ctx.Done():
			return
		case <-timeout:
		}
		l.mu.Lock()
		releasing = l.releasing
		l.mu.Unlock()
	}
}

// Blocker returns the lock that would keep this one from being taken, if there is one.
func (l *Lock) Blocker(ctx context.Context, exclusive bool) (*logstate.Lock, error) {
	blocker, _, err := l.survey(ctx, exclusive)
	return blocker, err
}

func (l *Lock) survey(ctx context.Context, exclusive bool) (blocker *logstate.Lock, gone []logstate.Holder, err error) {
	state, err := l.engine.logState(ctx, l.log)
	if err != nil {
		return nil, nil, err
	}
	for _, held := range state.Locks {
		node := raftnode.NodeID(held.Holder.Node)
		if peer := l.engine.host.Peer(node); peer.Boot > held.Holder.Boot || l.engine.downFor(node) > lockGrace {
			gone = append(gone, held.Holder)
		} else if held.Excludes(logstate.Lock{Holder: l.holder, Exclusive: exclusive}) {
			blocker = &held
		}
	}
	return blocker, gone, nil
}

// Try takes or converts the lock, or fails with Conflict. After any other error it may be held, and must be released.
func (l *Lock) Try(ctx context.Context, exclusive bool) error {
	var asked logstate.Holder
	for range logstate.MaxLocks {
		blocker, err := l.try(ctx, exclusive)
		if blocker == nil || blocker.Holder == asked {
			return err
		}
		// The holder may have exited already. If its node does not answer, the lock stands.
		asked = blocker.Holder
		_, _ = l.engine.ask(ctx, raftnode.NodeID(asked.Node), methodUsage, query{Log: l.log, Unlock: asked.Owner}, nil)
	}
	return logstate.ErrLocked
}

func (l *Lock) try(ctx context.Context, exclusive bool) (blocker *logstate.Lock, err error) {
	blocker, gone, err := l.survey(ctx, exclusive)
	if err != nil {
		return nil, err
	}
	if blocker != nil {
		return blocker, logstate.ErrLocked
	}
	change := logstate.LockChange{Lock: logstate.Lock{Holder: l.holder, Exclusive: exclusive}, Gone: gone}
	_, err = l.engine.changeLog(ctx, l.log, &logstate.Op{Lock: &change})
	return nil, err
}

// Take is Try, until it succeeds or interrupt is closed.
func (l *Lock) Take(ctx context.Context, exclusive bool, interrupt <-chan struct{}) error {
	return WhileLocked(ctx, interrupt, func() error { return l.Try(ctx, exclusive) })
}

// WhileLocked repeats an attempt at a lock for as long as it fails with Conflict and interrupt is open.
func WhileLocked(ctx context.Context, interrupt <-chan struct{}, try func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, maxRetryPause) {
		if err := try(); !errors.Is(err, errcode.Conflict) {
			return err
		}
		select {
		case <-time.After(pause):
			continue
		case <-interrupt:
		case <-ctx.Done():
		}
		return errcode.Interrupted.New("gave up waiting for the lock")
	}
}

// Release gives the lock up, after which it must not be used. With no quorum it does so when there is one again.
func (l *Lock) Release(ctx context.Context) {
	l.mu.Lock()
	again := l.releasing
	l.releasing = true
	l.mu.Unlock()
	if again {
		return
	}
	defer close(l.released)
	defer l.engine.flushedLocks.Delete(l.holder.Owner)
	release := func(ctx context.Context) bool {
		_, err := l.engine.changeLog(ctx, l.log, &logstate.Op{Lock: &logstate.LockChange{Lock: logstate.Lock{Holder: l.holder}, Release: true}})
		return !errors.Is(err, errcode.Unavailable) && !errors.Is(err, errcode.Interrupted)
	}
	if !release(ctx) {
		go func() {
			for !release(l.engine.ctx) && l.engine.sleep(maxRetryPause) {
			}
		}()
	}
}
