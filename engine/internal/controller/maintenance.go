package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/digest"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/policy"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/retention"
	"github.com/tlogfs/tlogfs/engine/internal/seal"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/internal/tasks"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	maintenanceInterval = 200 * time.Millisecond
	// These are the longest pauses before a task that keeps failing runs again.
	maxCopyPause   = 30 * time.Second
	maxDropPause   = time.Hour
	maxDigestPause = 10 * time.Minute
	maxLinkPause   = 5 * time.Second
)

// maintainer watches the logs whose state may call for work. Every replica
// watches such a log, so that the work goes on whichever leads. A log
// whose work lies in the future has only an alarm, and its group sleeps until then. All other logs cost nothing.
type maintainer struct {
	self         raftnode.NodeID
	store        *tlog.Store
	catalog      *catalog.Catalog
	replicas     *replica.Set
	trimmer      *retention.Trimmer
	archiver     *archiver.Archiver
	policies     *policy.Runner
	clock        policy.Clock
	alarms       *alarms
	digester     *digest.Digester
	linker       *seal.Linker
	tasks        *tasks.Scheduler
	startPlacing func(*raftnode.Group) bool
	due          notify.Signal

	mu      sync.Mutex
	watched map[tlog.ID]struct{}
	grown   map[tlog.ID]struct{} // to be watched after maintenanceInterval
}

func newMaintainer(c Config, scheduler *tasks.Scheduler, startPlacing func(*raftnode.Group) bool) *maintainer {
	return &maintainer{
		self: c.Host.Node, store: c.Host.Store, catalog: c.Catalog, replicas: c.Replicas, trimmer: c.Trimmer, archiver: c.Archiver,
		policies: c.Policies, clock: c.Clock, alarms: newAlarms(), grown: map[tlog.ID]struct{}{},
		digester: c.Digester, linker: c.Linker,
		tasks: scheduler, startPlacing: startPlacing, due: notify.NewSignal(), watched: map[tlog.ID]struct{}{},
	}
}

func (m *maintainer) watch(log tlog.ID) {
	m.keep(log)
	m.due.Raise()
}

// watchSoon is watch for an event that may come at any rate.
func (m *maintainer) watchSoon(log tlog.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.grown) == 0 {
		time.AfterFunc(maintenanceInterval, m.watchGrown)
	}
	m.grown[log] = struct{}{}
}

func (m *maintainer) watchGrown() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.Copy(m.watched, m.grown)
	clear(m.grown)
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

// hasWork reports whether a log is to be copied or hashed.
func hasWork(state *logstate.State) bool { return state.HasRunningJob() || state.DigestIsDue() }

func canRun(state *logstate.State, job logstate.Job) bool {
	return job.Running() && (!job.Archive || !state.AwaitsChain())
}

// onlyAwaitsChain reports whether a log has no work but to wait for its predecessor's archive. It may be one of thousands, and is left to its alarm.
func onlyAwaitsChain(state *logstate.State) bool {
	return state.AwaitsChain() && !state.DigestIsDue() && !slices.ContainsFunc(state.Jobs, func(job logstate.Job) bool { return canRun(state, job) })
}

func (m *maintainer) run(ctx context.Context) {
	for _, log := range m.store.Logs() {
		if log.ID() != raftnode.SystemGroup {
			m.resume(log)
		}
	}
	for {
		now, known := m.now()
		if known {
			m.keep(m.alarms.ringing(now)...)
		}
		logs := slices.DeleteFunc(m.take(), func(log tlog.ID) bool { return !m.maintain(log) })
		m.keep(logs...)
		again := m.nextPass(len(logs) > 0)
		// Each pass looks at every watched log, so a stream of changes must not set the pace.
		backoff.Sleep(ctx, min(time.Millisecond+time.Duration(len(logs))*50*time.Microsecond, time.Second))
		if !sleepUntil(ctx, m.due, again) {
			return
		}
	}
}

// now is the cluster's time. It reports false until enough clocks have been heard to outvote this node's own.
func (m *maintainer) now() (nanos int64, known bool) {
	return m.clock.NowNanos(), m.clock.AgreedNanos() != 0
}

// nextPass returns the timer for the next pass, or nil if only a change calls for one.
func (m *maintainer) nextPass(watching bool) <-chan time.Time {
	now, known := m.now()
	sleep, alarmSet := m.alarms.sleep(now)
	switch {
	case !watching && !alarmSet:
		return nil
	case !alarmSet || !known:
		sleep = maintenanceInterval
	case watching:
		sleep = min(sleep, maintenanceInterval)
	}
	return time.After(sleep)
}

// resume takes up a log's work after a start, and does not load its group for work that lies in the future.
func (m *maintainer) resume(log *tlog.Log) {
	// A log whose saved state is out of date was in use when the node stopped, and must be loaded to find out.
	state, err := logstate.Decode(raftnode.SavedState(log))
	if err != nil || hasWork(state) || retention.HasSegmentsToDrop(state, log) {
		m.keep(log.ID())
		return
	}
	m.alarms.set(log.ID(), min(m.trimmer.DueAt(log, state), policy.NextAt(state, 0)))
}

// maintain starts the tasks that a log needs, and sets its alarm. It reports whether to look at the log again in the next pass.
func (m *maintainer) maintain(log tlog.ID) (again bool) {
	entry, gone := m.catalog.Get(log)
	if here := m.store.Log(log) != nil; !here || entry == nil {
		m.alarms.forget(log)
		return here && !gone
	}
	g, state, err := m.replicas.Get(log)
	if err != nil {
		return state != nil || g != nil && g.Err() != nil && entry.Placement.On(m.self) != 0
	}
	// After a crash the state may lack its last changes, and the work that they call for, until a leader has committed them again.
	incomplete := g.Leader() == 0 && g.Status().Unapplied && !m.replicas.Leads(g)
	drop := retention.HasSegmentsToDrop(state, g.Log())
	if drop {
		m.startDropping(g, state)
	}
	now, known := m.now()
	trimAt, stepAt := m.trimmer.DueAt(g.Log(), state), policy.NextAt(state, now)
	trim, step := m.clock.AgreedNanos() >= trimAt, now >= stepAt && (known || state.Phase == logstate.Open)
	resize := state.Attrs.Settings.ReplicaCount() != entry.Placement.Want && state.Phase != logstate.Deleted
	hadRoom := true
	if (trim || step || resize || hasWork(state)) && m.replicas.Leads(g) {
		if trim {
			hadRoom = m.tasks.StartTimed(tasks.Task{Kind: tasks.Trim, Log: log}, func(ctx context.Context) { m.trimmer.Trim(ctx, g) })
		}
		if step {
			hadRoom = m.startPolicy(g) && hadRoom
		}
		if resize {
			m.startPlacing(g)
		}
		m.startCopying(g, state)
		if state.AwaitsChain() {
			hadRoom = m.startLinking(series.Part{ID: log, State: state}) && hadRoom
		}
		if state.DigestIsDue() {
			m.startDigesting(log)
		}
	}
	m.alarms.set(log, min(m.alarms.nextLook(log, now, trimAt, stepAt), m.alarms.nextAsk(log, now, state.AwaitsChain())))
	// Nothing tells of a reader's progress. A rotated log may be one of thousands that a pointer holds, and is left to its alarm.
	return incomplete || resize || drop || !hadRoom || trim && !state.Rotated() || hasWork(state) && (!onlyAwaitsChain(state) || g.Leader() == 0)
}

func (m *maintainer) startPolicy(g *raftnode.Group) (hadRoom bool) {
	task := tasks.Task{Kind: tasks.Policy, Log: g.ID()}
	return m.tasks.StartTimed(task, func(ctx context.Context) {
		if failed := m.policies.Run(ctx, g); failed {
			m.tasks.Failed(task, maxRetryPause)
		}
	})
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
		if !canRun(state, job) {
			continue
		}
		task := tasks.Task{Kind: tasks.Copy, Log: g.ID(), Job: job.ID, Store: m.archiver.StoreOf(job.Destination)}
		m.tasks.Start(task, func(ctx context.Context) {
			if failed := m.archiver.Attempt(ctx, g, job.ID); failed {
				m.tasks.Failed(task, maxCopyPause)
			}
		})
	}
}

func (m *maintainer) startLinking(p series.Part) (hadRoom bool) {
	task := tasks.Task{Kind: tasks.Link, Log: p.ID}
	return m.tasks.Start(task, func(ctx context.Context) {
		if wait := m.linker.Ask(ctx, p); wait {
			m.tasks.Failed(task, maxLinkPause)
		}
	})
}

func (m *maintainer) startDigesting(log tlog.ID) {
	task := tasks.Task{Kind: tasks.Digest, Log: log}
	m.tasks.Start(task, func(ctx context.Context) {
		if failed := m.digester.Attempt(ctx, log); failed {
			m.tasks.Failed(task, maxDigestPause)
		}
	})
}
