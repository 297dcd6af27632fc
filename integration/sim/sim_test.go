package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// The default allows for two rounds of the slowest maintenance.
var patience = flag.Duration("patience", 90*time.Second, "the virtual time that a healed cluster may take over each step")

func TestSimulation(t *testing.T) {
	forSeeds(t, 400, func(r *run) {
		defer r.startMounts()()
		r.storm()
		r.heal()
		r.checkRejoins()
	})
}

// plan is what a seed holds constant for a whole run.
type plan struct {
	Founders, Joiners int
	Replicas          int
	// Ruin is the one way in which a run may destroy a node's data. The promise
	// needs a majority's copies, so such a run never lets a log go below three.
	Ruin      ruin
	Pipelined bool
	// Lines gives every log framing=lines.
	Lines bool
	// LostLock cuts a lock's holder off for long enough to lose it, which no other fault does.
	LostLock bool
	// BusyCatalog changes the catalogue enough for it to trim itself, so that nodes catch up from its checkpoints.
	BusyCatalog bool
	// Hosts and MemberMounts count the mounts, which outlive their daemons. Clients with no mount call a node directly.
	Hosts, MemberMounts int
	// WrongClocks counts the founders whose clocks are wrong throughout, a minority. With OnlyPlannedClocks all others are always right.
	WrongClocks       int
	OnlyPlannedClocks bool

	FailureGrace time.Duration
	WriteTimeout time.Duration
	SegmentBytes int64
	Length       time.Duration
}

type ruin string

const (
	noRuin ruin = "none"
	rot    ruin = "rot"
	wipe   ruin = "wipe"
)

func choosePlan(r dice) plan {
	p := plan{
		Founders: pick(r, 1, 3, 3, 3, 3, 5), Replicas: 3, Ruin: noRuin, Pipelined: r.oneIn(3), FailureGrace: time.Hour,
		WriteTimeout: pick(r, time.Second, 4*time.Second, 8*time.Second), SegmentBytes: pick[int64](r, 1<<10, 4<<10, 64<<10),
		Length: r.duration(4*time.Second, 9*time.Second),
	}
	if p.Founders < 5 && r.oneIn(3) {
		p.Joiners = 1 + r.IntN(2)
	}
	if p.Founders > 1 {
		p.Ruin = pick(r, noRuin, noRuin, rot, wipe, stale)
	}
	p.BusyCatalog = r.oneIn(20)
	p.Lines = r.oneIn(3)
	p.LostLock = p.Founders > 1 && r.oneIn(10)
	if p.Founders == 5 && r.oneIn(4) {
		p.Replicas = 5
	}
	if p.Ruin == noRuin && r.oneIn(2) {
		p.FailureGrace = r.duration(500*time.Millisecond, 2*time.Second)
	}
	if r.oneIn(2) {
		p.Hosts, p.MemberMounts = pick(r, 0, 1, 1, 2), r.IntN(2)
		p.LostLock = p.LostLock || r.oneIn(10) && p.Hosts > 0
	}
	return withWrongClocks(p, r, 4)
}

// run is one seed's cluster and all that is known about it.
type run struct {
	plan
	seed        uint64
	archiveRoot string
	network     *network
	nodes       []*node
	mounts      []*mount // those of hosts come first
	history     *history
	began       time.Time
	background  sync.WaitGroup
	stopClocks  func()

	mu       sync.Mutex
	trace    []traceLine
	failures []string
}

type traceLine struct {
	at     time.Duration
	format string
	args   []any
}

func simulate(t *testing.T, seed uint64, choose func(dice) plan, scenario func(*run)) {
	archives, err := os.MkdirTemp("/dev/shm", "tlogfs-sim")
	if err != nil {
		archives = t.TempDir()
	}
	defer os.RemoveAll(archives)

	r := &run{seed: seed, archiveRoot: "file://" + archives}
	r.plan = choose(r.dice("plan"))
	r.history = newHistory(r.Lines)
	defer r.watchForHang().Stop()
	defer r.report(t)
	synctest.Test(t, func(*testing.T) {
		r.began = time.Now()
		r.network = newNetwork(r.dice("network"))
		defer r.stopNodes()
		if r.startNodes() {
			scenario(r)
		}
	})
	r.history.check(r.fail)
}

// storm runs the clients and the faults together.
func (r *run) storm() {
	var actors sync.WaitGroup
	end := time.Now().Add(r.Length)
	for i := range 5 {
		c := r.newClient(i)
		if i < 2*len(r.mounts) {
			c.mount = r.mounts[i%len(r.mounts)]
		}
		actors.Go(func() { c.work(end) })
	}
	if r.BusyCatalog {
		actors.Go(func() { r.newClient(5).churnCatalog(end) })
	}
	if r.LostLock {
		loser := r.newClient(6)
		if len(r.mounts) > 0 {
			loser.mount = pick(loser.dice, r.mounts...)
		}
		actors.Go(func() { loser.loseLock(r.newClient(7)) })
	}
	r.injectFaults(end)
	r.endFaults()
	actors.Wait()
}

func (r *run) log(format string, args ...any) {
	if *showTrace {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.trace = append(r.trace, traceLine{time.Since(r.began), format, args})
	}
}

func (r *run) fail(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

// dice is one actor's own random source.
type dice struct{ *rand.Rand }

func (r *run) dice(actor string) dice {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(r.seed, " ", actor))
	return dice{rand.New(rand.NewChaCha8(seed))}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) duration(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// weighted is something an actor may do, and how often.
type weighted struct {
	weight int
	do     func()
}

// someOf leaves out some of the choices, so that runs differ in kind and rare pairs meet more often.
func someOf(d dice, choices []weighted) (kept []func()) {
	for _, choice := range choices {
		if !d.oneIn(3) {
			for range choice.weight {
				kept = append(kept, choice.do)
			}
		}
	}
	return kept
}
