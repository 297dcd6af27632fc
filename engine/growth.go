package engine

import (
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/request"
)

// The first news of growth goes out at once, and more no oftener than this.
const growthInterval = 250 * time.Millisecond

// growth tells every node which logs this one has appended to.
type growth struct {
	grew signal

	mu      sync.Mutex
	logs    map[ID]bool // true if this node's own watcher must be told too
	watcher func([]ID)
}

// Watch names the one function that is told when logs have grown through
// another node, or here by a write that is not Announced. It must not block.
func (e *Engine) Watch(watcher func(logs []ID)) {
	e.growth.mu.Lock()
	defer e.growth.mu.Unlock()
	e.growth.watcher = watcher
}

func (g *growth) tellWatcher(logs []ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watcher != nil && len(logs) > 0 {
		g.watcher(logs)
	}
}

// appended is called for each batch that this node has sent.
func (e *Engine) appended(log ID, announced bool, began time.Time, records uint64, bytes int, err error) {
	if e.config.OnAppend != nil {
		e.config.OnAppend(time.Since(began), records, bytes, err)
	}
	if err != nil || announced && e.mesh == nil {
		return
	}
	g := &e.growth
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.logs == nil {
		g.logs = map[ID]bool{}
		g.grew.raise()
	}
	g.logs[log] = g.logs[log] || !announced
}

func (e *Engine) announceGrowth() {
	for g := &e.growth; ; {
		select {
		case <-g.grew:
		case <-e.ctx.Done():
			return
		}
		g.mu.Lock()
		var all, unannounced []ID
		for log, tellHere := range g.logs {
			if all = append(all, log); tellHere {
				unannounced = append(unannounced, log)
			}
		}
		g.logs = nil
		g.mu.Unlock()
		e.host.Broadcast(methodGrew, request.Marshal(all))
		g.tellWatcher(unannounced)
		e.sleep(growthInterval)
	}
}
