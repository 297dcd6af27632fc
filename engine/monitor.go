package engine

import (
	"context"
	"sync"

	"github.com/tlogfs/tlogfs/raftnode"
)

// monitor is a mutex whose users can wait for a condition, and unlike those of a sync.Cond give up.
type monitor struct {
	sync.Mutex
	changed chan struct{}
}

// wake has the waiters look again. The lock must be held.
func (m *monitor) wake() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await returns once met, which runs under the lock, reports true.
func (m *monitor) await(ctx context.Context, met func() bool) error {
	for {
		m.Lock()
		if met() {
			m.Unlock()
			return nil
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return gaveUp(ctx, raftnode.ErrUncertain)
		}
	}
}
