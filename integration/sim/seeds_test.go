package sim

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"testing"
	"time"
)

var (
	firstSeed   = flag.Uint64("first", 1, "the first seed")
	seedCount   = flag.Uint64("seeds", 0, "how many seeds to run; by default a quick slice")
	showTrace   = flag.Bool("trace", false, "print all that happened in a run that fails")
	maxFailures = flag.Int("failures", 10, "stop after this many seeds have failed")
	hangAfter   = flag.Duration("hang", 2*time.Minute, "the real time after which a seed is taken to hang")
)

// forSeeds runs a scenario on the cluster of each seed. usual is how many there are unless a flag says otherwise.
func forSeeds(t *testing.T, usual uint64, scenario func(*run)) {
	forPlans(t, usual, choosePlan, scenario)
}

// forPlans is forSeeds for a scenario that needs plans of its own.
func forPlans(t *testing.T, usual uint64, choose func(dice) plan, scenario func(*run)) {
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	count := *seedCount
	if count == 0 {
		count = usual
		if testing.Short() {
			count = usual / 16
		}
	}
	failures := 0
	for seed := *firstSeed; seed < *firstSeed+count && failures < *maxFailures; seed++ {
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, seed, choose, scenario) }) {
			failures++
		}
	}
}

// watchForHang ends the process unless the timer is stopped. Virtual time stands still while a goroutine spins or waits for a mutex.
func (r *run) watchForHang() *time.Timer {
	return time.AfterFunc(*hangAfter, func() {
		r.printTrace(os.Stdout)
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d hangs", r.seed))
	})
}

func (r *run) report(t *testing.T) {
	if leak := recover(); leak != nil { // Synctest panics if a goroutine never ends.
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		r.fail("leak: %v\n%s", leak, &stacks)
	}
	if len(r.failures) == 0 {
		return
	}
	r.printTrace(t.Output())
	t.Errorf("%+v\n%s", r.plan, strings.Join(r.failures[:min(5, len(r.failures))], "\n"))
}

func (r *run) printTrace(to io.Writer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.trace {
		fmt.Fprintf(to, "%9.4f %s\n", line.at.Seconds(), fmt.Sprintf(line.format, line.args...))
	}
}
