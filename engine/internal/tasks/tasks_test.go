package tasks

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/tlog"
)

func TestATaskRunsOnceAtATimeWithinTheLimitOfItsKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, stop := context.WithCancel(t.Context())
		var started, ended atomic.Int32
		s := NewScheduler(life, func(Task) { ended.Add(1) })
		finish := make(chan struct{})
		start := func(task Task, wantRoom bool, wantStarted int32) {
			t.Helper()
			hadRoom := s.Start(task, func(ctx context.Context) {
				started.Add(1)
				select {
				case <-finish:
				case <-ctx.Done():
				}
			})
			synctest.Wait()
			if hadRoom != wantRoom || started.Load() != wantStarted {
				t.Errorf("%+v: room %v, and %d have started", task, hadRoom, started.Load())
			}
		}
		start(Task{Kind: Copy, Job: 1}, true, 1)
		start(Task{Kind: Copy, Job: 1}, true, 1)
		start(Task{Kind: Copy, Job: 2}, true, 2)
		start(Task{Kind: Copy, Job: 3}, false, 2)
		finish <- struct{}{}
		synctest.Wait()
		start(Task{Kind: Copy, Job: 3}, true, 3)
		start(Task{Kind: Trim}, true, 4)
		stop()
		s.Wait()
		if ended.Load() != 4 {
			t.Errorf("%d of 4 tasks were reported to have ended", ended.Load())
		}
	})
}

func TestATimedTaskIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(t.Context(), func(Task) {})
		began := time.Now()
		s.StartTimed(Task{}, func(ctx context.Context) { <-ctx.Done() })
		s.Wait()
		if took := time.Since(began); took != Timeout {
			t.Errorf("it ran for %v", took)
		}
	})
}

// untilRun keeps starting a task, and returns how long it took to run.
func untilRun(s *Scheduler, task Task, fails bool) time.Duration {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		ran := false
		s.Start(task, func(context.Context) {
			ran = true
			if fails {
				s.Failed(task, time.Second)
			}
		})
		s.Wait()
		if ran {
			return time.Since(began)
		}
	}
}

func TestAFailingTaskPausesForLongerUpToALimitAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(t.Context(), func(Task) {})
		untilRun(s, Task{Log: 1}, true)
		for i, want := range []time.Duration{firstPause, 2 * firstPause, 4 * firstPause, time.Second, time.Second, 0, firstPause} {
			const succeeding = 4
			if pause := untilRun(s, Task{Log: 2}, false); pause != 0 {
				t.Errorf("another log's task paused for %v", pause)
			}
			if pause := untilRun(s, Task{Log: 1}, i != succeeding); pause != want {
				t.Errorf("the task paused for %v, want %v", pause, want)
			}
		}
	})
}

func TestStuckTasksLeaveRoomForThoseOfOtherLogs(t *testing.T) {
	for kind, stuck := range map[Kind]int{Purge: 200, AbandonIntent: 200, Place: 8, Copy: 50} {
		synctest.Test(t, func(t *testing.T) {
			life, stop := context.WithCancel(t.Context())
			s := NewScheduler(life, func(Task) {})
			var running atomic.Int32
			hang := func(ctx context.Context) {
				if n := running.Add(1); int(n) > kind.ceiling() {
					t.Errorf("%d tasks of kind %d are running", n, kind)
				}
				<-ctx.Done()
				running.Add(-1)
			}
			// As in the controller, the same logs come first in every pass.
			for began := time.Now(); time.Since(began) < 3*Timeout; time.Sleep(250 * time.Millisecond) {
				for log := range tlog.ID(stuck) {
					s.StartTimed(Task{Kind: kind, Log: log}, hang)
				}
				healthy := Task{Kind: kind, Log: 1000}
				if kind == Copy {
					healthy.Store = "another"
				}
				if !s.Start(healthy, func(context.Context) {}) && time.Since(began) > Timeout+time.Second {
					t.Fatalf("kind %d has no room after %v", kind, time.Since(began))
				}
			}
			stop()
			s.Wait()
		})
	}
}
