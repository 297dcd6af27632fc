package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/retention"
	"github.com/tlogfs/tlogfs/engine/internal/tasks"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	maintenanceInterval = 200 * time.Millisecond
	// These are the longest pauses before a task that keeps failing runs again.
	maxCopyPause = 30 * time.Second
	maxDropPause = time.Hour
)

// maintainer watches the logs whose state may call for work. Every replica
// watches such a log, so that the work goes on whichever leads. All other logs cost nothing.
type maintainer struct {
	self         raftnode.NodeID
	store        *tlog.Store
	catalog      *catalog.Catalog
	replicas     *replica.Set
	trimmer      *retention.Trimmer
	archiver     *archiver.Archiver
	tasks        *tasks.Scheduler
	startPlacing func(*raftnode.Group) bool
	due          notify.Signal

	mu      sync.Mutex
	watched map[tlog.ID]struct{}
}

func newMaintainer(c Config, scheduler *tasks.Scheduler, startPlacing func(*raftnode.Group) bool) *maintainer {
	return &maintainer{
		self: c.Host.Node, store: c.Host.Store, catalog: c.Catalog, replicas: c.Replicas, trimmer: c.Trimmer, archiver: c.Archiver,
		tasks: scheduler, startPlacing: startPlacing, due: notify.NewSignal(), watched: map[tlog.ID]struct{}{},
	}
}

func (m *maintainer) watch(log tlog.ID) {
	m.keep(log)
	m.due.Raise()
}

func (m *maintainer) keep(logs ...tlog.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, log := range logs {
		m.watched[log] = struct{}{}
	}
}

func (m *maintainer) take() []tlog.ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer clear(m.watched)
	return slices.Collect(maps.Keys(m.watched))
}

func needsWatching(state *logstate.State, log *tlog.Log) bool {
	return state.HasRunningJob() || retention.Watches(state, log)
}

func (m *maintainer) run(ctx context.Context) {
	for _, log := range m.store.Logs() {
		// A log whose saved state is out of date was in use when the node stopped, and must be loaded to find out.
		state, err := logstate.Decode(raftnode.SavedState(log))
		if log.ID() != raftnode.SystemGroup && (err != nil || needsWatching(state, log)) {
			m.keep(log.ID())
		}
	}
	for {
		logs := slices.DeleteFunc(m.take(), func(log tlog.ID) bool { return !m.maintain(log) })
		m.keep(logs...)
		var again <-chan time.Time
		if len(logs) > 0 {
			again = time.After(maintenanceInterval)
		}
		// Each pass looks at every watched log, so a stream of changes must not set the pace.
		backoff.Sleep(ctx, min(time.Millisecond+time.Duration(len(logs))*50*time.Microsecond, time.Second))
		if !sleepUntil(ctx, m.due, again) {
			return
		}
	}
}

// maintain starts the tasks that a log needs, and reports whether to look at it again.
func (m *maintainer) maintain(log tlog.ID) (again bool) {
	entry, gone := m.catalog.Get(log)
	if m.store.Log(log) == nil {
		return false
	}
	if entry == nil {
		return !gone
	}
	g, state, err := m.replicas.Get(log)
	if err != nil {
		return state != nil || g != nil && g.Err() != nil && entry.Placement.On(m.self) != 0
	}
	// After a crash the state may lack its last changes, and the work that they call for, until a leader has committed them again.
	incomplete := g.Leader() == 0 && g.Status().Unapplied && !m.replicas.Leads(g)
	if retention.HasSegmentsToDrop(state, g.Log()) {
		m.startDropping(g, state)
	}
	trim := m.trimmer.Due(g, state)
	resize := state.Attrs.Settings.ReplicaCount() != entry.Placement.Want && state.Phase != logstate.Deleted
	if (trim || resize || state.HasRunningJob()) && m.replicas.Leads(g) {
		if trim {
			m.tasks.StartTimed(tasks.Task{Kind: tasks.Trim, Log: log}, func(ctx context.Context) { m.trimmer.Trim(ctx, g) })
		}
		if resize {
			m.startPlacing(g)
		}
		m.startCopying(g, state)
	}
	return incomplete || resize || needsWatching(state, g.Log())
}

func (m *maintainer) startDropping(g *raftnode.Group, state *logstate.State) {
	task := tasks.Task{Kind: tasks.DropSegments, Log: g.ID()}
	m.tasks.Start(task, func(ctx context.Context) {
		if failed := m.trimmer.DropSegments(ctx, g, state); failed {
			m.tasks.Failed(task, maxDropPause)
		}
	})
}

func (m *maintainer) startCopying(g *raftnode.Group, state *logstate.State) {
	for _, job := range state.Jobs {
		if !job.Running() {
			continue
		}
		task := tasks.Task{Kind: tasks.Copy, Log: g.ID(), Job: job.ID}
		m.tasks.Start(task, func(ctx context.Context) {
			if failed := m.archiver.Attempt(ctx, g, job.ID); failed {
				m.tasks.Failed(task, maxCopyPause)
			}
		})
	}
}
