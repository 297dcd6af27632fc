package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/raftnode"
)

const (
	choreInterval = 200 * time.Millisecond
	choreTimeout  = 30 * time.Second
)

// chores are the logs whose state may call for something to be done: trimming,
// copying, or freeing segments. Every replica keeps such a log on its list, so
// that the work goes on whichever leads. All other logs cost nothing.
type chores struct {
	added   signal
	workers *semaphore.Weighted
	// Work that can take long has limits of its own. A copier holds some 45 MiB.
	copiers, placers *semaphore.Weighted

	mu      sync.Mutex
	logs    map[ID]struct{}
	running map[task]struct{}
	// failures holds back the tasks that have failed.
	failures *lru.Cache[task, failure]
}

// task is one kind of work on one log, of which one runs at a time.
type task struct {
	log  ID
	kind taskKind
	job  uint64
}

type failure struct {
	pause time.Duration
	until time.Time
}

type taskKind uint8

const (
	trimTask taskKind = iota
	dropTask
	copyTask
	placeTask
	settleTask
	collectTask
)

func newChores() chores {
	return chores{
		added: newSignal(), workers: semaphore.NewWeighted(32), copiers: semaphore.NewWeighted(2), placers: semaphore.NewWeighted(8),
		logs: map[ID]struct{}{}, running: map[task]struct{}{}, failures: newLRU[task, failure](16 << 10),
	}
}

func (c *chores) add(log ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.logs[log] = struct{}{}
	c.added.raise()
}

// failed makes a task wait before it runs again, twice as long each time.
func (c *chores) failed(t task, longest time.Duration) {
	last, _ := c.failures.Get(t)
	pause := min(max(2*last.pause, choreInterval), longest)
	c.failures.Add(t, failure{pause, time.Now().Add(pause)})
}

// start runs a task unless it is running already or must wait, or limit has no room. It reports whether there was room.
func (e *Engine) start(t task, limit *semaphore.Weighted, work func(context.Context)) bool {
	c := &e.chores
	c.mu.Lock()
	defer c.mu.Unlock()
	last, _ := c.failures.Peek(t)
	if _, running := c.running[t]; running || time.Now().Before(last.until) {
		return true
	}
	if !limit.TryAcquire(1) {
		return false
	}
	c.running[t] = struct{}{}
	e.workers.Go(func() {
		work(e.ctx)
		limit.Release(1)
		c.mu.Lock()
		defer c.mu.Unlock()
		if delete(c.running, t); t.kind == copyTask {
			c.added.raise() // another may be waiting for the room
		}
	})
	return true
}

func (e *Engine) runChores() {
	c := &e.chores
	for _, log := range e.store.Logs() {
		// A log whose saved state is out of date was in use when the node stopped, and is loaded to find out.
		if state, err := logstate.Decode(raftnode.SavedState(log)); log.ID() != raftnode.SystemGroup && (err != nil || hasChores(state, log)) {
			c.add(log.ID())
		}
	}
	for {
		c.mu.Lock()
		logs := slices.Collect(maps.Keys(c.logs))
		clear(c.logs)
		c.mu.Unlock()
		logs = slices.DeleteFunc(logs, func(log ID) bool { return !e.doChores(log) })
		c.mu.Lock()
		for _, log := range logs {
			c.logs[log] = struct{}{}
		}
		c.mu.Unlock()

		var again <-chan time.Time
		if len(logs) > 0 {
			again = time.After(choreInterval)
		}
		if !e.sleep(min(time.Millisecond+time.Duration(len(logs))*50*time.Microsecond, time.Second)) {
			return
		}
		select {
		case <-c.added:
		case <-again:
		case <-e.ctx.Done():
			return
		}
	}
}

// doChores starts what a log needs, and reports whether to look at it again.
func (e *Engine) doChores(log ID) (again bool) {
	entry, gone := e.catalog.Get(log)
	if entry == nil || e.store.Log(log) == nil {
		return !gone && e.store.Log(log) != nil
	}
	g, state, err := e.replica(log)
	if err != nil {
		return state != nil || g != nil && g.Err() != nil && entry.Placement.On(e.identity.Node) != 0
	}
	// After a crash the state may lack its last changes, and chores with them, until a leader has committed them again.
	unsure := g.Leader() == 0 && g.Status().Unapplied && !e.leads(g)
	if hasSegmentsToDrop(state, g.Log()) {
		e.start(task{log: log, kind: dropTask}, e.chores.workers, func(ctx context.Context) { e.dropSegments(ctx, g, state) })
	}
	trim, resize := e.trimDue(g, state), state.Attrs.Settings.ReplicaCount() != entry.Placement.Want && state.Phase != logstate.Deleted
	if (trim || resize || slices.ContainsFunc(state.Jobs, logstate.Job.Running)) && e.leads(g) {
		if trim {
			e.start(task{log: log, kind: trimTask}, e.chores.workers, func(ctx context.Context) { e.trim(ctx, g) })
		}
		if resize {
			e.startPlacing(g)
		}
		for _, job := range state.Jobs {
			if job.Running() {
				e.start(task{log, copyTask, job.ID}, e.chores.copiers, func(ctx context.Context) { e.runJob(ctx, g, job.ID) })
			}
		}
	}
	return unsure || resize || hasChores(state, g.Log())
}

// leads reports whether this node leads a log, and sees to an election if it knows no leader. That
// cannot be left to another replica, which may still trust a leader that has restarted or stepped down.
func (e *Engine) leads(g *raftnode.Group) bool {
	if g.Leader() == 0 {
		if g.Wake(); !g.Votes() {
			e.host.Broadcast(methodSuspect, request.Marshal(g.ID())) // the voters may not know that it has stopped leading
		}
	}
	return g.Leader() == e.identity.Node
}
