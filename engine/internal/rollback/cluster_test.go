package rollback_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/rollback"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// markTime is enough for a mark to be made, and to become durable on the peers.
const markTime = 2 * time.Second

func reopen(t *testing.T, nodes ...*nodetest.Node) {
	t.Helper()
	var starting sync.WaitGroup
	errs := make([]error, len(nodes))
	for i, n := range nodes {
		starting.Go(func() { errs[i] = n.Reopen(t.Context()) })
	}
	starting.Wait()
	nodetest.Must(t, errors.Join(errs...))
}

func awaitWhole(t *testing.T, nodes []*nodetest.Node, log tlog.ID, records ...string) {
	t.Helper()
	for _, n := range nodes {
		nodetest.Eventually(t, "the log is whole", func() bool {
			entry, _ := n.Catalog.Get(log)
			return n.HasReplica(log) && entry.Placement.Stable() && entry.Placement.On(n.Identity.Node) != 0
		})
		n.WantRecords(log, records...)
	}
}

func TestAPutBackNodeRejoins(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		for _, restarts := range []int{0, 2} {
			t.Run(fmt.Sprintf("stopped=%v,restarts=%d", stopped, restarts), func(t *testing.T) {
				nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
					log := nodes[0].Create("a", "one")
					n, old := nodes[1], nodes[1].Identity.Node
					if stopped {
						nodetest.Must(t, n.Close())
					}
					earlier := n.Disk.Copy()
					if stopped {
						reopen(t, n)
					}
					for range restarts {
						reopen(t, n)
					}
					nodes[0].Append(log, "two")
					time.Sleep(markTime)
					n.PutBack(earlier)
					reopen(t, n)
					if n.Identity.Node == old || len(n.Disk.Aside()) == 0 {
						t.Fatalf("it is member %d, was %d, and has set aside %v", n.Identity.Node, old, n.Disk.Aside())
					}
					awaitWhole(t, nodes, log, "one", "two")
					nodetest.Eventually(t, "the others know", func() bool { return len(nodes[0].Ledger.Incidents()) == 1 })
				})
			})
		}
	}
}

func TestEvidenceIsPassedOnAndOutlivesARestart(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n1, n2, n3 := nodes[0], nodes[1], nodes[2]
		log := n1.Create("a", "one")
		n3.Kill()
		earlier, old := n2.Disk.Copy(), n2.Identity.Node
		n1.Append(log, "two")
		time.Sleep(markTime)
		n2.PutBack(earlier)
		reopen(t, n3) // It has never seen the later n2.
		time.Sleep(markTime)
		n1.Kill()
		n3.Kill()
		var starting sync.WaitGroup
		for _, n := range []*nodetest.Node{n3, n2, n1} {
			starting.Go(func() { reopen(t, n) })
			time.Sleep(5 * time.Second)
		}
		starting.Wait()
		if n2.Identity.Node == old {
			t.Fatal("the rollback was missed")
		}
		awaitWhole(t, nodes, log, "one", "two")
	})
}

func TestCrashesAreNotTakenForRollbacksAndAnIdleClusterDoesNotSync(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a")
		for i := range 9 {
			n := nodes[i%3]
			n.Append(log, "record")
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
			n.Kill()
			reopen(t, n)
		}
		time.Sleep(time.Minute)
		var syncs atomic.Int32
		for _, n := range nodes {
			n.Disk.BeforeSync(func() error { syncs.Add(1); return nil })
		}
		time.Sleep(time.Minute)
		for _, n := range nodes {
			if len(n.Ledger.Incidents()) > 0 || len(n.Disk.Aside()) > 0 || syncs.Load() > 0 {
				t.Errorf("%d syncs; %v; %v", syncs.Load(), n.Ledger.Incidents(), n.Disk.Aside())
			}
		}
	})
}

// Only n1 has the evidence, and it is away while the other two commit a second history.
func TestTheHistoryOfAReturningNodeIsSetAsideIfItWasOverwritten(t *testing.T) {
	for name, second := range map[string][]string{"shorter": {"B"}, "as long": {"B", "B", "B"}, "longer": {"B", "B", "B", "B", "B"}} {
		for _, elections := range []int{0, 3} { // With more of them, the first history would win an election.
			for _, names := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s,elections=%d,names=%v", name, elections, names), func(t *testing.T) {
					nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) { fork(t, nodes, second, elections, names, false) })
				})
			}
		}
	}
}

func TestNoHistoryGivesWayUntilAMajorityIsKnown(t *testing.T) {
	for _, elections := range []int{0, 3} {
		t.Run(fmt.Sprint("elections=", elections), func(t *testing.T) {
			nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) { fork(t, nodes, []string{"B"}, elections, true, true) })
		})
	}
}

// fork has n2 be away at first when n1 returns, if undecided is set.
func fork(t *testing.T, nodes []*nodetest.Node, second []string, elections int, names, undecided bool) {
	n1, n2, n3 := nodes[0], nodes[1], nodes[2]
	log := n3.Create("a", "both")
	awaitWhole(t, nodes, log, "both")
	time.Sleep(markTime)
	earlier := n2.Disk.Copy()
	n3.Kill()
	for range elections {
		n1.Kill()
		n2.Kill()
		reopen(t, n1, n2)
		n1.State(log)
	}
	n1.Append(log, "A", "A", "A")
	if names {
		n1.Create("of A", "A")
	}
	n1.WantRecords(log, "both", "A", "A", "A")
	time.Sleep(markTime)
	n1.Kill()
	n2.PutBack(earlier)
	reopen(t, n2, n3)
	n3.Append(log, second...)
	if names {
		n3.Create("of B", "B") // It gets the id that the other had.
	}
	want := append([]string{"both"}, second...)
	n3.WantRecords(log, want...)

	if undecided {
		for range 40 { // Once its marks have passed the lost ones, n2 knows even after a restart that it has served since.
			n3.Chmod(log, 0o644)
			time.Sleep(markTime)
		}
		n2.Kill()
	}
	starting, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_ = n1.Reopen(starting) // It may stop before it is ready.
	if undecided {
		<-starting.Done()
		if err := errors.Join(context.Cause(n1.Life), context.Cause(n3.Life)); err != nil {
			t.Fatalf("a node gave way to one other: %v", err)
		}
		reopen(t, n2)
	}
	nodetest.Eventually(t, "n1 stops", func() bool { return n1.Life.Err() != nil })
	reopen(t, n1)
	if len(n1.Disk.Aside()) == 0 {
		t.Error("n1 has not kept its history")
	}
	awaitWhole(t, nodes, log, want...)
	if names {
		n1.WantRecords(n1.Lookup("of B"), "B")
	}

	nodetest.Eventually(t, "n2 stops, now that the others can do without it", func() bool { return n2.Life.Err() != nil })
	reopen(t, n2)
	awaitWhole(t, nodes, log, want...)
	time.Sleep(markTime)
	for _, n := range nodes {
		status, err := n.Reporter.Status(t.Context(), meta.System, log)
		nodetest.Must(t, err)
		putBack := slices.ContainsFunc(n.Ledger.Incidents(), func(i rollback.Incident) bool { return i.Node == "n2" && !i.IsConflict() })
		if !putBack || !strings.Contains(status.Error, "n1 had committed another history") {
			t.Errorf("%s says %q and %v", n.Config.Name, status.Error, n.Ledger.Incidents())
		}
	}
	if len(n3.Disk.Aside()) > 0 {
		t.Error("n3 gave way")
	}
}
