package mount

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// TestBlockedFollowers does not run in parallel, because it compares latencies.
func TestBlockedFollowers(t *testing.T) {
	count := scaled(1000, 50)
	c := start(t, 1)
	node := c.Nodes[0]
	cluster.Must(t, echo(node.Path("quiet")))
	typical := func() time.Duration {
		times := make([]time.Duration, scaled(201, 51))
		for i := range times {
			began := time.Now()
			cluster.Must(t, echo(node.Path("busy"), "x\n"))
			read(t, node.Path("busy"))
			times[i] = time.Since(began)
		}
		slices.Sort(times)
		// The tenth percentile is used because slower samples mostly measure other load on the machine.
		return times[len(times)/10]
	}
	alone := typical()

	output := open(t, c.Dir+"/followed", appending)
	var followers []*exec.Cmd
	var starting errgroup.Group
	starting.SetLimit(50)
	for range count {
		// A shell starts background jobs with SIGINT ignored, and cat would inherit that from the test.
		cmd := c.Group().Command("env", "--default-signal=INT", "cat", node.Path("quiet@follow"))
		cmd.Stdout = output
		starting.Go(cmd.Start)
		followers = append(followers, cmd)
	}
	cluster.Must(t, starting.Wait())
	cluster.Must(t, echo(node.Path("quiet"), "x"))
	cluster.Eventually(t, cluster.Holds(output.Name(), strings.Repeat("x", count)))
	crowded := typical()
	usage, err := node.Usage()
	cluster.Must(t, err)
	if crowded > 5*alone+2*time.Millisecond || usage.PeakRSSBytes > 256<<20 {
		t.Error("the followers cost too much")
	}

	began := time.Now()
	for _, cmd := range followers {
		cluster.Must(t, cmd.Process.Signal(os.Interrupt))
	}
	for _, cmd := range followers {
		equal(t, fmt.Sprint(cmd.Wait()), "signal: "+syscall.SIGINT.String())
	}
	t.Logf("append and read took %v alone and %v beside %d followers, with %d MiB at most; all exited in %v",
		alone, crowded, count, usage.PeakRSSBytes>>20, time.Since(began))
}
