package programs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// TestRollingUpgrade restarts every node and then a client mount on another build. Meanwhile each program
// logs without a pause, on a member's mount and on the client mount.
func TestRollingUpgrade(t *testing.T) {
	needPrograms(t)
	cluster.Need(t, "root")
	other, err := cluster.OtherBinary()
	cluster.Must(t, err)
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Clients: 1, TempDir: installed("clusters")})

	var runs []*steadyRun
	for _, host := range []*cluster.Node{c.Nodes[0], c.Clients[0]} {
		for _, w := range writers {
			if slices.Contains([]string{"nginx", "Python File", "Python WatchedFile", "logback"}, w.name) {
				runs = append(runs, newSteadyRun(t, host, w, false))
			} else if w.name == "sh >>" || w.name == "sh >> each line" {
				runs = append(runs, newSteadyRun(t, host, w, true))
			}
		}
	}
	var stop atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	defer stop.Store(true)
	for _, r := range runs {
		running.Go(func() { r.logUntil(&stop) })
	}
	for _, host := range append(slices.Clone(c.Nodes), c.Clients...) {
		awaitProgress(t, runs)
		cluster.Must(t, host.Stop())
		// Every program on this host gets to wait for the daemon.
		time.Sleep(300 * time.Millisecond)
		host.Binary = other
		cluster.Must(t, host.Start())
	}
	awaitProgress(t, runs)
	stop.Store(true)
	running.Wait()
	for _, r := range runs {
		t.Run(r.name, r.check)
	}
}

// steadyRun is one program that logs for as long as the upgrade lasts.
type steadyRun struct {
	*site
	name   string
	logger *logger
	// before is the log as it was before the upgrade.
	before  os.FileInfo
	batches atomic.Int64
	ended   atomic.Bool
}

// newSteadyRun starts a program in a directory of its own, which with bound it sees through a bind mount, as a container would.
func newSteadyRun(t *testing.T, host *cluster.Node, w writer, bound bool) *steadyRun {
	group, err := cluster.NewGroup("")
	cluster.Must(t, err)
	t.Cleanup(func() { cluster.Must(t, group.Close()) })
	r := &steadyRun{name: host.Name + "/" + w.name}
	dir, err := os.MkdirTemp(host.Mount, "")
	cluster.Must(t, err)
	if bound {
		r.name += " through a bind mount"
		target := filepath.Join(group.Dir, "bound")
		cluster.Must(t, errors.Join(os.Mkdir(target, 0o755), group.DetachAtClose(target)))
		cluster.Must(t, syscall.Mount(dir, target, "", syscall.MS_BIND, ""))
		dir = target
	}
	r.site = &site{dirs: map[node]string{local: dir}, mounted: true, group: group, outcome: outcome{arrived: tally{}}}
	r.logger = w.start(r.site)
	r.logger.write(1)
	cluster.Must(t, r.err)
	r.before, err = os.Stat(r.log(local))
	cluster.Must(t, err)
	return r
}

func (r *steadyRun) logUntil(stop *atomic.Bool) {
	defer r.ended.Store(true)
	for !stop.Load() && r.err == nil {
		r.logger.write(5)
		r.batches.Add(1)
	}
}

// awaitProgress waits until each program has logged a whole batch, or has failed.
func awaitProgress(t *testing.T, runs []*steadyRun) {
	for _, r := range runs {
		want := r.batches.Load() + 2
		cluster.Eventually(t, func() error {
			if r.batches.Load() < want && !r.ended.Load() {
				return fmt.Errorf("%s is not logging", r.name)
			}
			return nil
		})
	}
}

func (r *steadyRun) check(t *testing.T) {
	r.logger.stop()
	r.collectFiles()
	if complaints := r.complaints(); r.err != nil || complaints != nil {
		t.Fatalf("error %v; the program said %q", r.err, complaints)
	}
	for n := range r.written {
		if r.arrived[n] != 1 {
			t.Fatalf("line %d of %d is there %d times", n, r.written, r.arrived[n])
		}
	}
	after, err := os.Stat(r.log(local))
	cluster.Must(t, err)
	if !os.SameFile(r.before, after) {
		t.Errorf("st_dev or st_ino has changed, from %+v to %+v", r.before.Sys(), after.Sys())
	}
	t.Logf("%d lines, each once", r.written)
}
