package raftnode

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/deferral"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// ticker ticks the groups that have work to do, and sleeps while there are none.
type ticker struct {
	wake notify.Signal

	mu     sync.Mutex
	groups map[*Group]struct{}
}

func newTicker() *ticker { return &ticker{wake: notify.NewSignal(), groups: map[*Group]struct{}{}} }

func (t *ticker) add(g *Group) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.groups[g] = struct{}{}
	t.wake.Raise()
}

func (t *ticker) remove(g *Group) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.groups, g)
}

func (t *ticker) list() []*Group {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.groups))
}

// run calls dispatch after each round of ticks.
func (t *ticker) run(ctx context.Context, dispatch func()) {
	var next <-chan time.Time // nil while the ticker sleeps
	for {
		wake := t.wake
		if next != nil {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
			next = time.After(rawnode.TickInterval)
		case <-next:
			groups := t.list()
			next = nil
			if len(groups) > 0 {
				next = time.After(rawnode.TickInterval)
			}
			for _, g := range groups {
				g.tick()
			}
			dispatch()
		}
	}
}

// holdTimer is one timer for all the groups that hold appends for deferred
// followers, so that those appends leave together and share a message and a sync.
type holdTimer struct {
	flush func() // sends what the groups have queued

	mu     sync.Mutex
	groups []*Group
}

func (t *holdTimer) add(g *Group) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.groups = append(t.groups, g)
	if len(t.groups) == 1 {
		time.AfterFunc(deferral.HoldTime, t.expire)
	}
}

func (t *holdTimer) expire() {
	t.mu.Lock()
	groups := t.groups
	t.groups = nil
	t.mu.Unlock()
	for _, g := range groups {
		g.sendHeldAppends()
	}
	t.flush()
}
