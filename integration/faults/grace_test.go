package faults

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// startClosing starts three nodes whose logs close when one of them is lost.
func startClosing(t *testing.T, args ...string) *cluster.Cluster {
	t.Helper()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: args})
	cluster.SetAttrs(t, c.Nodes[0].Mount, "on-failure=close")
	return c
}

func TestALostNodeClosesLogsUnlessTheyRepair(t *testing.T) {
	t.Parallel()
	const grace = 3 * time.Second
	c := startClosing(t, "--failure-grace="+grace.String())
	lost, n := c.Nodes[0], c.Nodes[1]
	var names []string
	for i := range 12 {
		names = append(names, fmt.Sprint("log", i))
		cluster.Must(t, cluster.AppendTo(c.Nodes[i%3].Path(names[i]), names[i]))
	}
	makeLog(t, lost.Path("repair"), "on-failure=repair")
	l := startLoad(t, c.Others(lost), "repair")
	l.progress()

	killedAt := time.Now()
	lost.Kill()
	for _, name := range names {
		cluster.Eventually(t, cluster.AttrIs(n.Path(name), "state", "closed"))
		if time.Since(killedAt) < grace {
			t.Fatalf("%s closed within the grace", name)
		}
		cluster.Must(t, errors.Join(cluster.AttrIs(n.Path(name), "close-reason", lost.Name)(), cluster.Holds(n.Path(name), name)()))
		cluster.WantError(t, "append", cluster.AppendTo(n.Path(name), "more"), syscall.EPERM)
	}
	cluster.Must(t, cluster.AppendTo(n.Path("later"), "made without the lost node"))
	l.progress()

	cluster.Must(t, lost.Start())
	l.finish(c.Nodes)
	if failed := l.failedWrites.Load(); failed > 0 {
		t.Errorf("%d writes to the repair log failed", failed)
	}
	for _, name := range append(names, "repair", "later") {
		awaitCopies(t, c, n, name, 3)
	}
	cluster.Must(t, cluster.AttrIs(n.Path("later"), "state", "open")())
}

func TestRestartsCloseNothing(t *testing.T) {
	t.Parallel()
	const grace = 2 * time.Second
	c := startClosing(t, "--failure-grace="+grace.String())
	makeLog(t, c.Nodes[0].Path("busy"))
	makeLog(t, c.Nodes[1].Path("idle"))
	// The test sleeps because it checks that nothing happens when the grace has passed.
	outlastGrace := func() { time.Sleep(grace + time.Second) }
	stillOpen := func(after string) {
		t.Helper()
		for _, name := range []string{"busy", "idle"} {
			if state := cluster.Attr(t, c.Nodes[0].Path(name), "state"); state != "open" {
				t.Fatalf("after %s, %s is %s", after, name, state)
			}
		}
	}

	for _, n := range c.Nodes {
		l := startLoad(t, c.Others(n), "busy")
		l.progress()
		cluster.Must(t, n.Stop())
		outlastGrace()
		cluster.Must(t, n.Start())
		l.stop()
		if l.failedWrites.Load() > 0 {
			t.Errorf("%d writes failed while %s restarted", l.failedWrites.Load(), n.Name)
		}
		stillOpen("a rolling restart")
		// A child that another test is starting may still have the writers' descriptors, which would make rm EBUSY.
		cluster.Must(t, os.Rename(n.Path("busy"), n.Path("busy."+n.Name)))
		makeLog(t, n.Path("busy"))
	}

	// The last node to stop has no quorum in which to record its clean stop. It is also the last to restart.
	for _, n := range c.Nodes {
		cluster.Must(t, n.Stop())
	}
	cluster.Must(t, errors.Join(c.Nodes[0].Spawn(), c.Nodes[1].Start()))
	outlastGrace()
	cluster.Must(t, c.Nodes[2].Start())
	stillOpen("a full restart")
}

func TestTheGraceRunsOnlyWhileThereIsAQuorum(t *testing.T) {
	t.Parallel()
	const grace = 2 * time.Second
	c := startClosing(t, "--failure-grace="+grace.String())
	log := c.Nodes[0].Path("log")
	makeLog(t, log)
	awaitCopies(t, c, c.Nodes[0], "log", 3)
	for _, n := range c.Others(c.Nodes[0]) {
		n.Kill()
	}
	cluster.Eventually(t, func() error {
		if nodes := nodesSeenBy(t, c.Nodes[0]); nodes[2].Health != "lost" {
			return fmt.Errorf("the nodes are %+v", nodes)
		}
		return nil
	})
	began := time.Now()
	cluster.Must(t, c.Nodes[1].Start())
	cluster.Eventually(t, cluster.AttrIs(log, "close-reason", "n3"))
	if time.Since(began) < grace {
		t.Errorf("the log closed %v after its quorum came back", time.Since(began))
	}
}

func TestTheMaintenanceGraceRunsOut(t *testing.T) {
	t.Parallel()
	c := startClosing(t, "--maintenance-grace=1s")
	makeLog(t, c.Nodes[0].Path("log"))
	cluster.Must(t, c.Nodes[0].Stop())
	cluster.Eventually(t, cluster.AttrIs(c.Nodes[1].Path("log"), "close-reason", "n1"))
}
