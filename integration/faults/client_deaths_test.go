package faults

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestAClientMountRidesOutTheDeathOfEachNode(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{
		Nodes: 3, Clients: 2, Configure: func(n *cluster.Node) { n.Mount = "" },
		ConfigureClient: func(n *cluster.Node) { n.Servers = n.Servers[:1] },
	})
	here, there := c.Clients[0], c.Clients[1]
	open := func(path string, flags int) *os.File {
		file, err := os.OpenFile(path, flags, 0o644)
		cluster.Must(t, err)
		t.Cleanup(func() { file.Close() })
		return file
	}
	const appending, writers = os.O_WRONLY | os.O_CREATE | os.O_APPEND, 4
	holder, rival := open(here.Path("locked"), appending), open(there.Path("locked"), appending)
	cluster.Must(t, errors.Join(syscall.Flock(int(holder.Fd()), syscall.LOCK_EX), cluster.AppendTo(here.Path("log"), "")))

	var stopping atomic.Bool
	var written [writers]atomic.Int64
	var writing, following sync.WaitGroup
	t.Cleanup(func() {
		stopping.Store(true)
		writing.Wait()
	})
	for w := range writers {
		file := open(c.Clients[w%2].Path("log"), appending)
		writing.Go(func() {
			for ; !stopping.Load(); time.Sleep(time.Millisecond) {
				if _, err := fmt.Fprintln(file, w, written[w].Load()); err != nil {
					t.Errorf("writer %d: %v", w, err)
					return
				}
				written[w].Add(1)
			}
		})
	}
	var followed []string
	follower := bufio.NewScanner(open(there.Path("log@follow"), os.O_RDONLY))
	following.Go(func() {
		for follower.Scan() {
			followed = append(followed, follower.Text())
		}
	})
	goesOn := func(after string) {
		t.Helper()
		for w := range written {
			goal := written[w].Load() + 5
			cluster.Eventually(t, func() error {
				if written[w].Load() < goal && !t.Failed() {
					return fmt.Errorf("writer %d is stuck after %s", w, after)
				}
				return nil
			})
		}
		cluster.WantError(t, "a rival's lock after "+after, syscall.Flock(int(rival.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EAGAIN)
		_, err := fmt.Fprintln(holder, after)
		cluster.Must(t, err)
	}

	for _, n := range c.Nodes {
		n.Kill()
		goesOn("killing " + n.Name)
		cluster.Must(t, n.Start())
	}
	for _, n := range c.Nodes {
		cluster.Must(t, n.Restart())
		goesOn("restarting " + n.Name)
	}
	leader := leaderOf(t, c, here.Path("log"))
	cluster.Must(t, leader.Pause())
	goesOn("pausing the leader")
	cluster.Must(t, leader.Resume())
	goesOn("continuing the leader")

	stopping.Store(true)
	writing.Wait()
	cluster.Must(t, os.Chmod(here.Path("log"), 0o444))
	following.Wait()
	cluster.Must(t, errors.Join(follower.Err(), cluster.Holds(here.Path("log"), strings.Join(followed, "\n")+"\n")()))
	var next [writers]int64
	for _, line := range followed {
		var w int
		var number int64
		if _, err := fmt.Sscan(line, &w, &number); err != nil || number != next[w] {
			t.Fatalf("%q came when the writers were at %v", line, next)
		}
		next[w]++
	}
	for w := range written {
		if next[w] != written[w].Load() {
			t.Errorf("writer %d wrote %d lines, and the log has %d", w, written[w].Load(), next[w])
		}
	}
}
