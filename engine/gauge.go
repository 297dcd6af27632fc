package engine

import "context"

// gauge counts what is under way, and lets a caller wait for it to fall.
type gauge struct {
	mu    monitor
	level int64
}

func (g *gauge) add(amount int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.level += amount; amount < 0 {
		g.mu.wake()
	}
}

// waitFor returns once the level is no more than most.
func (g *gauge) waitFor(ctx context.Context, most int64) error {
	return g.mu.await(ctx, func() bool { return g.level <= most })
}
