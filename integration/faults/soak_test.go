package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var soakDuration = flag.Duration("soak", 10*time.Second, "how long TestSoak goes on")

// gauge is something that must not grow by more than slack while a steady load goes on.
type gauge struct {
	metric string
	slack  float64
}

var gauges = []gauge{
	{"go_goroutines", 15},
	// Replicas of deleted logs count until they are collected.
	{"tlogfs_loaded_replicas", 20},
	{"process_open_fds", 10},
	{"go_memstats_heap_alloc_bytes", 3 << 20},
	{"process_resident_memory_bytes", 24 << 20},
}

func get(n *cluster.Node, path string) (string, error) {
	response, err := http.Get("http://" + n.MetricsAddress() + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// metrics returns a node's metrics, after it has run the garbage collector.
func metrics(t *testing.T, n *cluster.Node) map[string]float64 {
	t.Helper()
	_, err := get(n, "/debug/pprof/heap?gc=1")
	cluster.Must(t, err)
	text, err := get(n, "/metrics")
	cluster.Must(t, err)
	values := map[string]float64{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 2 {
			values[fields[0]], _ = strconv.ParseFloat(fields[1], 64)
		}
	}
	return values
}

func TestSoak(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Metrics: true, Args: []string{"--segment-size=64KiB", "--max-open-segments=16", "--scrub-interval=5s"}})
	makeLog(t, c.Nodes[0].Path("steady"), "retain.bytes=128KiB")

	ctx, cancel := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	repeat := func(wait time.Duration, work func(turn int, n, next *cluster.Node) error) {
		workers.Go(func() {
			for turn := 0; cluster.Sleep(ctx, wait); turn++ {
				if err := work(turn, c.Nodes[turn%3], c.Nodes[(turn+1)%3]); err != nil {
					t.Error(err)
					cancel()
				}
			}
		})
	}
	repeat(20*time.Millisecond, func(turn int, n, _ *cluster.Node) error {
		return cluster.AppendTo(n.Path("steady"), string(record(turn)))
	})
	repeat(200*time.Millisecond, useSteadyLog)
	repeat(200*time.Millisecond, runLifeCycle)

	const samples = 20
	series := map[string][]float64{}
	for i := 0; i < samples && cluster.Sleep(ctx, *soakDuration/samples); i++ {
		for _, n := range c.Nodes {
			values := metrics(t, n)
			for _, g := range gauges {
				series[n.Name+g.metric] = append(series[n.Name+g.metric], values[g.metric])
			}
		}
	}
	if t.Failed() {
		return
	}
	// The first quarter is skipped, because caches fill during it. Taking the minimum of several samples ignores short-lived use.
	for _, n := range c.Nodes {
		for _, g := range gauges {
			values := series[n.Name+g.metric]
			early := slices.Min(values[samples/4 : samples/2])
			late := slices.Min(values[samples*3/4:])
			t.Logf("%s %s: %.0f, then %.0f", n.Name, g.metric, early, late)
			if early == 0 || late > early+g.slack {
				t.Errorf("%s: %s is not flat: %.0f", n.Name, g.metric, values)
			}
		}
	}
}

// useSteadyLog locks a log, moves a pointer and reads. It releases all that it opens.
func useSteadyLog(_ int, n, next *cluster.Node) error {
	file, err := os.Open(n.Path("steady"))
	if err != nil {
		return err
	}
	defer file.Close()
	follower, err := os.Open(next.Path("steady@end,follow"))
	if err != nil {
		return err
	}
	defer follower.Close()
	_, readErr := os.ReadFile(next.Path("steady@pointer=p,json"))
	// The pointer does not exist until the first turn has set it.
	if errors.Is(readErr, syscall.EINVAL) {
		readErr = nil
	}
	return errors.Join(readErr, syscall.Flock(int(file.Fd()), syscall.LOCK_SH), cluster.SetAttr(n.Path("steady"), "pointer.p", "end"))
}

func runLifeCycle(turn int, n, next *cluster.Node) error {
	name := fmt.Sprint("life", turn)
	old := next.Path(name + ".1")
	return errors.Join(
		cluster.AppendTo(n.Path(name), name),
		cluster.SetAttr(next.Path(name), "rotate", name+".1"),
		cluster.SetAttr(old, "archive", ""),
		cluster.WaitFor(cluster.Patience, cluster.AttrIs(old, "state", "archived")),
		cluster.Holds(old, name)(),
		os.Remove(old),
		os.Remove(n.Path(name)),
	)
}

func TestRestartsLeaveNoDescriptors(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: []string{"--segment-size=256"}})
	restarted, want := c.Nodes[1], ""
	var first []int
	for round := range 20 {
		if round%2 == 0 {
			restarted.Kill()
		} else {
			cluster.Must(t, restarted.Stop())
		}
		cluster.Must(t, restarted.Start())
		cluster.Must(t, cluster.AppendTo(restarted.Path("log"), string(record(round))))
		want += string(record(round))
		// The first count must include the connections to every peer.
		awaitHealth(t, c, "up")
		// Segments that are read stay open, up to a limit of their own, so only the other descriptors are counted.
		cluster.Eventually(t, func() error {
			var counts []int
			for i, n := range c.Nodes {
				counts = append(counts, descriptorsBesideSegments(t, n))
				if first != nil && counts[i] > first[i]+2 {
					return fmt.Errorf("after %d restarts %s has %d descriptors, and at first it had %d", round+1, n.Name, counts[i], first[i])
				}
			}
			if first == nil {
				first = counts
			}
			return nil
		})
	}
	cluster.Must(t, cluster.Holds(restarted.Path("log"), want)())
}

func descriptorsBesideSegments(t *testing.T, n *cluster.Node) (count int) {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.PID()))
	cluster.Must(t, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && !strings.HasSuffix(target, ".tlog") {
			count++
		}
	}
	return count
}
