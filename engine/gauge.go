package engine

import (
	"context"
	"sync"

	"github.com/tlogfs/tlogfs/raftnode"
)

// gauge counts what is under way, and lets a caller wait for it to fall.
type gauge struct {
	mu    sync.Mutex
	level int64
	fell  chan struct{}
}

func (g *gauge) add(amount int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.level += amount; amount < 0 && g.fell != nil {
		close(g.fell)
		g.fell = nil
	}
}

// waitFor returns once the level is no more than most.
func (g *gauge) waitFor(ctx context.Context, most int64) error {
	for {
		g.mu.Lock()
		if g.level <= most {
			g.mu.Unlock()
			return nil
		}
		if g.fell == nil {
			g.fell = make(chan struct{})
		}
		fell := g.fell
		g.mu.Unlock()
		select {
		case <-fell:
		case <-ctx.Done():
			return gaveUp(ctx, raftnode.ErrUncertain)
		}
	}
}
