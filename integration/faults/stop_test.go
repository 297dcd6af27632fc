package faults

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// This test is not parallel, because it measures time.
func TestNodesThatStopTogetherDoNotWaitForEachOther(t *testing.T) {
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	times := make([]time.Duration, 5)
	for round := range times {
		cluster.Must(t, c.Start())
		for _, n := range c.Nodes {
			cluster.Must(t, cluster.AppendTo(n.Path(n.Name), "text"))
		}
		var stopping errgroup.Group
		began := time.Now()
		for _, n := range c.Nodes {
			stopping.Go(n.Stop)
		}
		cluster.Must(t, stopping.Wait())
		times[round] = time.Since(began)
	}
	slices.Sort(times)
	t.Log(times)
	// The slowest round is ignored, because a busy machine can delay one.
	if times[len(times)-2] > 900*time.Millisecond {
		t.Error("stopping is slow")
	}
}

// The inotify event for one writer's record needs the kernel's inode lock, which the other writer holds while it
// waits for a quorum. The node must be able to stop all the same.
func TestANodeStopsWhileItsWritersWaitForEver(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "root")
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: []string{"--write-timeout=0"}})
	n := c.Nodes[0]
	var writers sync.WaitGroup
	for range 2 {
		file, err := cluster.OpenToAppend(n.Path("log"))
		cluster.Must(t, err)
		writers.Go(func() {
			defer file.Close()
			for err == nil {
				_, err = file.WriteString("x")
			}
		})
	}
	cluster.Eventually(t, func() error {
		status, err := cluster.StatusOf(n.Path("log"))
		if status.Next < 100 {
			return errors.Join(errors.New("the writers have yet to get going"), err)
		}
		return err
	})
	for _, other := range c.Others(n) {
		other.Kill()
	}
	// The inotify event for the last record becomes due during this sleep.
	cluster.Sleep(t.Context(), time.Second)
	cluster.Must(t, n.Stop())
	// The writers now wait for the next daemon. A forced unmount ends that, though their files keep it from succeeding.
	_ = unix.Unmount(n.Mount, unix.MNT_FORCE)
	writers.Wait()
}
