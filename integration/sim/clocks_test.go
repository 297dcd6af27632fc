package sim

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// wallClock is a machine's idea of the date. Its monotonic clock is always right. The zero value is right too.
type wallClock struct{ wrong atomic.Pointer[clockError] }

// clockError is how far a clock was off at some time, and how much it gains each second.
type clockError struct {
	at         time.Time
	skew, gain time.Duration
}

func (e *clockError) String() string {
	return fmt.Sprintf("off by %v and gaining %v a second", e.skew, e.gain)
}

func (c *wallClock) now() time.Time {
	now := time.Now()
	if e := c.wrong.Load(); e != nil {
		return now.Add(e.skew + time.Duration(now.Sub(e.at).Seconds()*float64(e.gain)))
	}
	return now
}

// anyClockError is a step forwards or back, a drift, or both.
func anyClockError(d dice) *clockError {
	return &clockError{
		at:   time.Now(),
		skew: time.Duration(pick(d, -1, 1)) * pick(d, 0, 500*time.Millisecond, 3*time.Second, time.Minute, 48*time.Hour, 48*time.Hour),
		gain: pick(d, 0, 0, 0, -time.Second, -200*time.Millisecond, 200*time.Millisecond),
	}
}

// jumpClock makes any clock wrong for a while, so a majority may be.
func (m *nemesis) jumpClock() {
	if m.OnlyPlannedClocks {
		return
	}
	n, wrong := m.anyNode(), anyClockError(m.dice)
	before := n.clock.wrong.Swap(wrong)
	m.undoLater(fmt.Sprintf("clock of %s %v", n.name, wrong), func() { n.clock.wrong.CompareAndSwap(wrong, before) })
}

// withWrongClocks gives a minority of the founders wrong clocks in some of the plans.
func withWrongClocks(p plan, d dice, oneIn int) plan {
	if p.Founders > 1 && d.oneIn(oneIn) {
		p.WrongClocks = 1 + d.IntN(p.Founders/2)
	}
	return p
}

// chooseTimedPlan is choosePlan for a scenario that depends on the time, in which a majority of the clocks must be right.
func chooseTimedPlan(d dice) plan {
	p := withWrongClocks(choosePlan(d), d, 1)
	p.OnlyPlannedClocks = true
	if d.oneIn(4) {
		p.WrongClocks = 0
	}
	return p
}

// misleadClocks makes the plan's clocks wrong from before the founding, through every wipe, until stop is called. Some step again and again.
func (r *run) misleadClocks() (stop func()) {
	life, stop := context.WithCancel(context.Background())
	for _, i := range r.dice("clocks").Perm(r.Founders)[:r.WrongClocks] {
		n := r.nodes[i]
		d := r.dice("clock of " + n.name)
		step := func() {
			wrong := anyClockError(d)
			if r.WrongClocks > 1 {
				// Two that hear only each other can stamp records ahead, and a healed cluster must outwait that.
				wrong.skew = min(wrong.skew, 20*time.Second)
			}
			r.log("FAULT clock of %s %v", n.name, wrong)
			n.clock.wrong.Store(wrong)
		}
		step()
		pace := pick(d, time.Second, 5*time.Second, time.Hour)
		r.background.Go(func() {
			for backoff.Sleep(life, d.duration(0, pace)) {
				step()
			}
		})
	}
	return stop
}
