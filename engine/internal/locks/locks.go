// Package locks takes and releases locks on whole logs, which hold across the cluster.
//
// A lock is part of its log's replicated state. An append can name a lock, and is then refused unless
// that is still held, which makes it safe to take a lock away from a node that has gone.
// Each Lock's mutex is a leaf.
package locks

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	// A lock whose node has been unreachable for this long goes to whoever asks.
	grace = 5 * time.Second
	// A node that has restarted has this long to resume the locks of its mount.
	resumeGrace = 3 * time.Second
	// The kernel gives up a file's lock up to this long after the last close(2), and does not say which close is the last.
	unlockDelay = 250 * time.Millisecond
)

// Logs reads and changes logs through their leaders.
type Logs interface {
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
}

// Nodes says which run of each node is alive.
type Nodes interface {
	Self() raftnode.NodeID
	Peer(node raftnode.NodeID) raftnode.PeerState
	DownFor(node raftnode.NodeID) time.Duration
}

// Manager makes the locks of one node.
type Manager struct {
	life    context.Context
	logs    Logs
	nodes   Nodes
	calls   *rpc.Calls
	version func() uint32
	// closing holds each *Lock whose release may be on its way, by its owner.
	closing sync.Map
}

// NewManager returns a manager. Releases are retried until life ends. version gives the cluster version.
func NewManager(life context.Context, logs Logs, nodes Nodes, calls *rpc.Calls, version func() uint32) *Manager {
	return &Manager{life: life, logs: logs, nodes: nodes, calls: calls, version: version}
}

// Lock is one owner's claim on a log.
type Lock struct {
	manager  *Manager
	log      tlog.ID
	holder   logstate.Holder
	released chan struct{}

	mu        sync.Mutex
	flushedAt time.Time
	releasing bool
}

// New returns a lock that is not held yet. As on Linux, those for fcntl(2) do not exclude those for flock(2).
func (m *Manager) New(log tlog.ID, fcntl bool) *Lock {
	self := m.nodes.Self()
	// The owner is random, because whoever knows it can take the lock over.
	holder := logstate.Holder{Node: uint32(self), Boot: m.nodes.Peer(self).Boot, Owner: rand.Uint64() | 1, Fcntl: fcntl}
	return &Lock{manager: m, log: log, holder: holder, released: make(chan struct{})}
}

// HolderOn returns what an append to a log must name to depend on the lock.
// That is nil if the lock is nil or belongs to another log: a lock does not follow a rotation.
func (l *Lock) HolderOn(log tlog.ID) *logstate.Holder {
	if l == nil || l.log != log {
		return nil
	}
	return &l.holder
}

// Holder identifies the lock in its log's state.
func (l *Lock) Holder() *logstate.Holder { return &l.holder }

// Flushed says that a descriptor of the file that holds the lock was closed, so Release may soon follow.
func (l *Lock) Flushed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushedAt = time.Now()
	if !l.releasing {
		l.manager.closing.Store(l.holder.Owner, l)
	}
}

// AwaitRelease returns when a lock of this node has been released, or its release turns out not to be on its way.
func (m *Manager) AwaitRelease(ctx context.Context, owner uint64) {
	stored, closing := m.closing.Load(owner)
	if !closing {
		return
	}
	l := stored.(*Lock)
	flushedAt, _ := l.progress()
	timeout := time.After(unlockDelay - time.Since(flushedAt))
	for {
		select {
		case <-l.released:
			return
		case <-ctx.Done():
			return
		case <-timeout:
		}
		if _, releasing := l.progress(); !releasing {
			return
		}
	}
}

func (l *Lock) progress() (flushedAt time.Time, releasing bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.flushedAt, l.releasing
}

// Blocker returns a lock that would keep this one from being taken, or nil.
func (l *Lock) Blocker(ctx context.Context, exclusive bool) (*logstate.Lock, error) {
	blocker, _, err := l.survey(ctx, exclusive)
	return blocker, err
}

// survey also returns the holders whose nodes have restarted or are past their grace.
func (l *Lock) survey(ctx context.Context, exclusive bool) (blocker *logstate.Lock, gone []logstate.Holder, err error) {
	m := l.manager
	state, err := m.logs.LogState(ctx, l.log)
	if err != nil {
		return nil, nil, err
	}
	for _, held := range state.Locks {
		if m.isGone(held.Holder) {
			gone = append(gone, held.Holder)
		} else if held.Excludes(logstate.Lock{Holder: l.holder, Exclusive: exclusive}) {
			blocker = &held
		}
	}
	return blocker, gone, nil
}

func (m *Manager) isGone(holder logstate.Holder) bool {
	node := raftnode.NodeID(holder.Node)
	peer := m.nodes.Peer(node)
	return peer.Boot > holder.Boot && time.Since(peer.Since) > resumeGrace || m.nodes.DownFor(node) > grace
}

// TakeOver makes another holder's lock this one. It fails with LockLost if that lock has lapsed. After an uncertain error this one must be released.
func (l *Lock) TakeOver(ctx context.Context, from logstate.Holder) error {
	if l.manager.version() < 2 {
		return errcode.LockLost.New("a lock can be resumed only from cluster version 2")
	}
	return l.change(ctx, logstate.LockChange{Lock: logstate.Lock{Holder: l.holder}, From: &from})
}

// Try takes or converts the lock, or fails with Conflict. After any other error it may be held, and must be released.
func (l *Lock) Try(ctx context.Context, exclusive bool) error {
	var asked logstate.Holder
	for range logstate.MaxLocks {
		blocker, gone, err := l.survey(ctx, exclusive)
		if err != nil {
			return err
		}
		if blocker == nil {
			return l.change(ctx, logstate.LockChange{Lock: logstate.Lock{Holder: l.holder, Exclusive: exclusive}, Gone: gone})
		}
		if blocker.Holder == asked {
			break
		}
		// The holder's process may have exited already. If its node does not answer, the lock stands.
		asked = blocker.Holder
		_, _ = l.manager.calls.Ask(ctx, raftnode.NodeID(asked.Node), rpc.CountHandles, rpc.Query{Log: l.log, Unlock: asked.Owner}, nil)
	}
	return logstate.ErrLocked
}

func (l *Lock) change(ctx context.Context, change logstate.LockChange) error {
	_, err := l.manager.logs.ChangeLog(ctx, l.log, &logstate.Op{Lock: &change})
	return err
}

// WhileLocked repeats an attempt at a lock for as long as it fails with Conflict and ctx lasts.
func WhileLocked(ctx context.Context, try func() error) error {
	var pause backoff.Backoff
	for {
		if err := try(); !errors.Is(err, errcode.Conflict) {
			return err
		}
		if !pause.Wait(ctx) {
			return errcode.Interrupted.New("gave up waiting for the lock")
		}
	}
}

// Release gives the lock up, after which it must not be used. If that fails for want of a quorum, it is retried in the background.
func (l *Lock) Release(ctx context.Context) {
	l.mu.Lock()
	again := l.releasing
	l.releasing = true
	l.mu.Unlock()
	if again {
		return
	}
	defer close(l.released)
	defer l.manager.closing.Delete(l.holder.Owner)
	if l.tryRelease(ctx) {
		return
	}
	go func() {
		var pause backoff.Backoff
		for !l.tryRelease(l.manager.life) && pause.Wait(l.manager.life) {
		}
	}()
}

func (l *Lock) tryRelease(ctx context.Context) (answered bool) {
	return !errcode.Uncertain(l.change(ctx, logstate.LockChange{Lock: logstate.Lock{Holder: l.holder}, Release: true}))
}
