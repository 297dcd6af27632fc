// Package tasks runs a node's background work: one task of each kind for a log at a time, within limits.
//
// A task that is not started is not queued. Its caller looks at the log again later.
// The scheduler's lock is a leaf, and tasks run without it.
package tasks

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	// Timeout bounds a task that needs a quorum and moves no records.
	Timeout = 30 * time.Second
	// A task that has run this long is slow. It may be waiting for a log that has no quorum, or for a store that hangs.
	slowAfter = 2 * time.Second
	// firstPause is how long a task waits after its first failure.
	firstPause = 200 * time.Millisecond
)

// Kind is a type of work.
type Kind uint8

// The kinds.
const (
	Trim Kind = iota
	DropSegments
	Copy
	Place
	AbandonIntent
	Purge
	DeleteReplicas
	PublishSelf
	RemoveMember
	Policy
	Digest
	Link
)

// limit is how many tasks of a kind may be at work at once, or for copies on each store.
func (k Kind) limit() int {
	switch k {
	case Copy:
		return 2 // Each holds some 45 MiB.
	case Place, Digest:
		return 8
	}
	return 32
}

// onlyWaits reports whether a slow task of this kind is waiting for a quorum or a store, and so need not count as being at work.
func (k Kind) onlyWaits() bool {
	return k == Trim || k == AbandonIntent || k == Purge || k == Policy || k == Link
}

// ceiling is how many tasks of a kind may run at once, at work or not.
func (k Kind) ceiling() int {
	switch {
	case k == Copy:
		return 3 * k.limit()
	case k.onlyWaits():
		return 8 * k.limit()
	}
	return k.limit()
}

// Task names one piece of work.
type Task struct {
	Kind Kind
	Log  tlog.ID
	Job  uint64
	// Store is where a copy goes.
	Store string
}

// run is a task that is running.
type run struct {
	began time.Time
	// wasSlow says that the task was slow the last time too.
	wasSlow bool
}

type failure struct {
	pause backoff.Backoff
	until time.Time
}

// Scheduler starts tasks.
type Scheduler struct {
	life    context.Context
	onEnd   func(Task)
	workers sync.WaitGroup

	mu       sync.Mutex
	running  map[Kind]map[Task]run
	slow     *lru.Cache[Task, struct{}]
	failures *lru.Cache[Task, failure]
}

// NewScheduler returns a scheduler whose tasks are cancelled when life ends. onEnd is told when a task has made room for another.
func NewScheduler(life context.Context, onEnd func(Task)) *Scheduler {
	failures, _ := lru.New[Task, failure](16 << 10) // It fails only for a size below 1.
	slow, _ := lru.New[Task, struct{}](16 << 10)
	return &Scheduler{life: life, onEnd: onEnd, running: map[Kind]map[Task]run{}, slow: slow, failures: failures}
}

// Start runs a task, unless it is running already, or is pausing after a failure, or must leave the room to tasks
// that have not been slow, or its kind is at its limit. It returns false only in the last case.
func (s *Scheduler) Start(task Task, work func(context.Context)) (hadRoom bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, _ := s.failures.Peek(task)
	if _, running := s.running[task.Kind][task]; running || time.Now().Before(last.until) {
		return true
	}
	if len(s.running[task.Kind]) >= task.Kind.ceiling() {
		return false
	}
	started := run{time.Now(), s.slow.Contains(task)}
	atWork, slowAgain := s.count(task)
	if started.wasSlow && slowAgain >= task.Kind.ceiling()/2 {
		return true
	}
	if atWork >= task.Kind.limit() {
		return false
	}
	if s.running[task.Kind] == nil {
		s.running[task.Kind] = map[Task]run{}
	}
	s.running[task.Kind][task] = started
	s.workers.Go(func() {
		work(s.life)
		s.end(task, started.began)
		s.onEnd(task)
	})
	return true
}

// count looks at the running tasks that one would compete with.
func (s *Scheduler) count(task Task) (atWork, slowAgain int) {
	now := time.Now()
	for other, r := range s.running[task.Kind] {
		waiting := task.Kind.onlyWaits() && (r.wasSlow || now.Sub(r.began) >= slowAfter)
		if other.Store == task.Store && !waiting {
			atWork++
		}
		if r.wasSlow {
			slowAgain++
		}
	}
	return atWork, slowAgain
}

// StartTimed is Start for work that is given up after Timeout.
func (s *Scheduler) StartTimed(task Task, work func(context.Context)) (hadRoom bool) {
	return s.Start(task, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		work(ctx)
	})
}

func (s *Scheduler) end(task Task, began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running[task.Kind], task)
	if last, _ := s.failures.Peek(task); !last.until.After(began) { // This run has not failed.
		s.failures.Remove(task)
	}
	if time.Since(began) >= slowAfter && task.Kind != Copy { // Copies are kept apart by their stores.
		s.slow.Add(task, struct{}{})
	} else {
		s.slow.Remove(task)
	}
}

// Failed makes a task pause before it runs again: twice as long after each failure in a row, up to longest.
func (s *Scheduler) Failed(task Task, longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, _ := s.failures.Get(task)
	f.pause.Min, f.pause.Max = firstPause, longest
	f.until = time.Now().Add(f.pause.Next())
	s.failures.Add(task, f)
}

// Wait returns when every task has ended. Nothing may call Start meanwhile.
func (s *Scheduler) Wait() { s.workers.Wait() }
