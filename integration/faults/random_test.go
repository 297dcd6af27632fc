package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var (
	seed          = flag.Uint64("seed", 1, "chooses the faults of TestRandomFaults")
	faultDuration = flag.Duration("faults", 15*time.Second, "how long TestRandomFaults goes on")
)

// roundDuration is how long faults go on before the cluster is healed and checked.
const roundDuration = 15 * time.Second

// fault breaks something, calls hold, and mends it.
type fault struct {
	name   string
	inject func(victim, other *cluster.Node, hold func()) error
}

// TestRandomFaults runs alone: while a node is paused, this process cannot start a program.
func TestRandomFaults(t *testing.T) {
	// With a fourth node and a short grace, replicas move while the faults go on.
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 4, Args: []string{"--failure-grace=2s", "--write-timeout=2s", "--segment-size=16KiB"}})
	w, disk := newNetwork(t, c), newSmallDisk(t, c, c.Nodes[0], "192M")
	cluster.Must(t, c.Start())

	var injectors []*injector
	for i, faults := range [][]fault{networkFaults(c, w), processFaults(c), diskFaults(disk)} {
		injectors = append(injectors, &injector{t: t, nodes: c.Nodes, faults: faults, random: rand.New(rand.NewPCG(*seed, uint64(i)))})
	}
	var acknowledged, failed, reads, lives int64
	for round, began := 1, time.Now(); time.Since(began) < *faultDuration && !t.Failed(); round++ {
		dir := fmt.Sprintf("round%d", round)
		cluster.Must(t, os.Mkdir(c.Nodes[0].Path(dir), 0o755))
		cluster.SetAttrs(t, c.Nodes[0].Path(dir), "on-failure=repair")
		kept, trimmed := filepath.Join(dir, "kept"), filepath.Join(dir, "trimmed")
		makeLog(t, c.Nodes[1].Path(kept))
		makeLog(t, c.Nodes[2].Path(trimmed), "pointer.seen=start", "retain.records=1")
		l := startLoad(t, c.Nodes, kept, trimmed)
		l.consume(c.Nodes, trimmed)
		var shortLives []shortLife
		l.workers.Go(func() { shortLives = liveShortLives(l.ctx, c.Nodes, dir) })

		ctx, cancel := context.WithTimeout(l.ctx, min(roundDuration, *faultDuration))
		var injecting sync.WaitGroup
		for _, in := range injectors {
			injecting.Go(func() { in.run(ctx) })
		}
		injecting.Wait()
		cancel()

		acknowledged += int64(l.finish(c.Nodes))
		failed, reads, lives = failed+l.failedWrites.Load(), reads+l.reads.Load(), lives+int64(len(shortLives))
		awaitCopies(t, c, c.Nodes[0], kept, 3)
		awaitCopies(t, c, c.Nodes[0], trimmed, 3)
		for i, life := range shortLives {
			cluster.Eventually(t, func() error { return life.check(c.Nodes[i%len(c.Nodes)]) })
		}
		cluster.Must(t, cluster.RemoveAttr(c.Nodes[0].Path(trimmed), "pointer.seen"))
		cluster.Eventually(t, func() error { return os.RemoveAll(c.Nodes[round%len(c.Nodes)].Path(dir)) })
		t.Logf("after round %d: %d writes acknowledged, %d failed, %d reads, %d short-lived logs", round, acknowledged, failed, reads, lives)
	}
	for _, n := range c.Nodes {
		cluster.Must(t, n.Stop())
		_, err := n.CLI("verify", n.Data)
		cluster.Must(t, err)
	}
}

// injector deals its faults like cards, so that even a short run has them all.
type injector struct {
	t      *testing.T
	nodes  []*cluster.Node
	faults []fault
	random *rand.Rand
	deck   []int
}

func (in *injector) run(ctx context.Context) {
	// A fault's turn lasts this long on average. Some outlast the grace and the write timeout.
	turn := roundDuration / time.Duration(max(len(in.faults), 2))
	for cluster.Sleep(ctx, time.Duration(in.random.Int64N(int64(turn)))) {
		if len(in.deck) == 0 {
			in.deck = in.random.Perm(len(in.faults))
		}
		f, order := in.faults[in.deck[0]], in.random.Perm(len(in.nodes))
		in.deck = in.deck[1:]
		victim, other, lasts := in.nodes[order[0]], in.nodes[order[1]], time.Duration(in.random.Int64N(int64(turn)))
		in.t.Logf("%s %s (%s, %s) for %v", time.Now().Format(time.StampMilli), f.name, victim.Name, other.Name, lasts.Round(time.Millisecond))
		if err := f.inject(victim, other, func() { cluster.Sleep(ctx, lasts) }); err != nil {
			in.t.Errorf("%s: %v", f.name, err)
			return
		}
	}
}

func networkFaults(c *cluster.Cluster, w *network) []fault {
	partition := func(name string, part func(victim, other *cluster.Node) error) fault {
		return fault{name, func(victim, other *cluster.Node, hold func()) error {
			err := part(victim, other)
			hold()
			return errors.Join(err, w.heal())
		}}
	}
	return []fault{
		partition("isolate the first", func(victim, _ *cluster.Node) error { return w.isolate(victim) }),
		partition("deafen the first", func(victim, _ *cluster.Node) error { return w.deafen(victim, c.Others(victim)...) }),
		partition("cut between the two", func(victim, other *cluster.Node) error { return w.cut(victim, other) }),
		partition("cut both from the rest", func(victim, other *cluster.Node) error {
			rest := c.Others(victim, other)
			return errors.Join(w.cut(victim, rest...), w.cut(other, rest...))
		}),
	}
}

func processFaults(c *cluster.Cluster) []fault {
	return []fault{
		{"pause the first", func(victim, _ *cluster.Node, hold func()) error {
			err := victim.Pause()
			hold()
			return errors.Join(err, victim.Resume())
		}},
		{"kill the first", func(victim, _ *cluster.Node, hold func()) error {
			victim.Kill()
			hold()
			return relaunch(victim)
		}},
		{"stop the first", func(victim, _ *cluster.Node, hold func()) error {
			err := victim.Stop()
			hold()
			return errors.Join(err, relaunch(victim))
		}},
		{"kill all but the first", func(victim, _ *cluster.Node, _ func()) error {
			for _, n := range c.Others(victim) {
				n.Kill()
			}
			return relaunch(c.Others(victim)...)
		}},
	}
}

// relaunch waits for the nodes' mounts, and not for a quorum, which a partition may deny them.
func relaunch(nodes ...*cluster.Node) (err error) {
	for _, n := range nodes {
		err = errors.Join(err, n.Launch())
	}
	for _, n := range nodes {
		err = errors.Join(err, cluster.WaitFor(cluster.Patience, func() error {
			var info unix.Statfs_t
			if err := unix.Statfs(n.Mount, &info); err != nil || info.Type != unix.FUSE_SUPER_MAGIC {
				return errors.Join(fmt.Errorf("%s is not mounted", n.Name), err)
			}
			return nil
		}))
	}
	return err
}

func diskFaults(disk smallDisk) []fault {
	return []fault{{"fill the disk of n1", func(_, _ *cluster.Node, hold func()) error {
		err := disk.fill()
		hold()
		return errors.Join(err, disk.free())
	}}}
}

// shortLife is a log that is written, renamed, closed and archived, as far as the faults allow.
type shortLife struct {
	name string
	// steps counts those that succeeded. The next may have happened or not.
	steps int
}

const (
	written = iota + 1
	renamed
	closed
	archiving
)

func liveShortLives(ctx context.Context, nodes []*cluster.Node, dir string) (lives []shortLife) {
	for cluster.Sleep(ctx, readPause) {
		life := shortLife{name: filepath.Join(dir, fmt.Sprint("short", len(lives)))}
		for _, step := range []func(path string) error{
			func(path string) error { return cluster.AppendTo(path, life.name) },
			func(path string) error { return os.Rename(path, path+".done") },
			func(path string) error { return os.Chmod(path+".done", 0o444) },
			func(path string) error { return cluster.SetAttr(path+".done", "archive", "") },
		} {
			if step(nodes[(len(lives)+life.steps)%len(nodes)].Path(life.name)) != nil {
				break
			}
			life.steps++
		}
		lives = append(lives, life)
	}
	return lives
}

func (life shortLife) check(n *cluster.Node) error {
	path := n.Path(life.name + ".done")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && life.steps < renamed {
		path = n.Path(life.name)
	}
	data, err := os.ReadFile(path)
	if life.steps < written && (errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0) {
		return nil
	}
	state, _ := cluster.GetAttr(path, "state")
	if err == nil && (string(data) != life.name || life.steps >= closed && state == "open" || life.steps == archiving && state != "archived") {
		return fmt.Errorf("after %d steps %s is %s and holds %q", life.steps, path, state, data)
	}
	return err
}
