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

// limit is how many tasks of a kind may run at once.
func (k Kind) limit() int {
	switch k {
	case Copy:
		return 2 // Each holds some 45 MiB.
	case Place, Digest:
		return 8
	}
	return 32
}

// Task names one piece of work.
type Task struct {
	Kind Kind
	Log  tlog.ID
	Job  uint64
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
	running  map[Task]struct{}
	counts   map[Kind]int
	failures *lru.Cache[Task, failure]
}

// NewScheduler returns a scheduler whose tasks are cancelled when life ends. onEnd is told when a task has made room for another.
func NewScheduler(life context.Context, onEnd func(Task)) *Scheduler {
	failures, _ := lru.New[Task, failure](16 << 10) // It fails only for a size below 1.
	return &Scheduler{life: life, onEnd: onEnd, running: map[Task]struct{}{}, counts: map[Kind]int{}, failures: failures}
}

// Start runs a task, unless it is running already, or is pausing after a failure, or its kind is at its limit.
// It returns false only in the last case.
func (s *Scheduler) Start(task Task, work func(context.Context)) (hadRoom bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, _ := s.failures.Peek(task)
	if _, running := s.running[task]; running || time.Now().Before(last.until) {
		return true
	}
	if s.counts[task.Kind] >= task.Kind.limit() {
		return false
	}
	s.running[task] = struct{}{}
	s.counts[task.Kind]++
	s.workers.Go(func() {
		began := time.Now()
		work(s.life)
		s.end(task, began)
		s.onEnd(task)
	})
	return true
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
	delete(s.running, task)
	if last, _ := s.failures.Peek(task); !last.until.After(began) { // This run has not failed.
		s.failures.Remove(task)
	}
	s.counts[task.Kind]--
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
