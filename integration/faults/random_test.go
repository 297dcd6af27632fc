package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var (
	seed          = flag.Uint64("seed", 1, "chooses the faults of TestRandomFaults")
	faultDuration = flag.Duration("faults", 15*time.Second, "how long TestRandomFaults goes on")
)

// roundDuration is how long faults go on before the cluster is healed and checked.
const roundDuration = 15 * time.Second

// fault breaks something, calls hold, and repairs it.
type fault struct {
	name   string
	inject func(victim, other *cluster.Node, hold func()) error
}

// TestRandomFaults runs alone: while a node is paused, this process cannot start a program.
func TestRandomFaults(t *testing.T) {
	// With a fourth node and a short grace, replicas move while the faults go on.
	c := cluster.UnstartedForTest(t, cluster.Config{
		Nodes: 4, Args: []string{"--failure-grace=2s", "--write-timeout=2s", "--segment-size=16KiB"},
		// This is long enough for a call to be made again on another node.
		Clients: 2, ClientArgs: []string{"--write-timeout=6s"},
	})
	mounts := slices.Concat(c.Nodes, c.Clients)
	w := newNetwork(t, c)
	disk := newSmallDisk(t, c, c.Nodes[0], "192M")
	cluster.Must(t, c.Start())

	var injectors []*injector
	for i, faults := range [][]fault{networkFaults(c, w), processFaults(c), diskFaults(disk), hostNetworkFaults(c, w), hostProcessFaults(c)} {
		injectors = append(injectors, &injector{t: t, nodes: c.Nodes, faults: faults, random: rand.New(rand.NewPCG(*seed, uint64(i)))})
	}
	var acknowledged, failed, reads, lostLocks, logs int64
	began := time.Now()
	for round := 1; time.Since(began) < *faultDuration && !t.Failed(); round++ {
		dir := fmt.Sprintf("round%d", round)
		cluster.Must(t, os.Mkdir(c.Nodes[0].Path(dir), 0o755))
		cluster.SetAttrs(t, c.Nodes[0].Path(dir), "on-failure=repair")
		kept := filepath.Join(dir, "kept")
		trimmed := filepath.Join(dir, "trimmed")
		makeLog(t, c.Nodes[1].Path(kept))
		makeLog(t, c.Nodes[2].Path(trimmed), "pointer.seen=start", "retain.records=1")
		locked := filepath.Join(dir, "locked")
		makeLog(t, c.Clients[0].Path(locked))
		l := startLoad(t, mounts, kept, trimmed)
		l.consume(mounts, trimmed)
		l.contend(mounts[len(c.Nodes)-1:], locked)
		var shortLived []shortLivedLog
		l.workers.Go(func() { shortLived = runShortLivedLogs(l.ctx, mounts, dir) })

		ctx, cancel := context.WithTimeout(l.ctx, min(roundDuration, *faultDuration))
		var injecting sync.WaitGroup
		for _, in := range injectors {
			injecting.Go(func() { in.run(ctx) })
		}
		injecting.Wait()
		cancel()
		// This takes most of a round's time, during which no other fault could begin or end.
		if round%2 == 0 && !t.Failed() {
			pauseLockHolder(t, l)
		}

		acknowledged += int64(l.finish(mounts))
		lostLocks += l.lostLocks.Load()
		failed += l.failedWrites.Load()
		reads += l.reads.Load()
		logs += int64(len(shortLived))
		awaitCopies(t, c, c.Nodes[0], kept, 3)
		awaitCopies(t, c, c.Nodes[0], trimmed, 3)
		for i, log := range shortLived {
			cluster.Eventually(t, func() error { return log.check(mounts[i%len(mounts)]) })
		}
		cluster.Must(t, cluster.RemoveAttr(c.Nodes[0].Path(trimmed), "pointer.seen"))
		cluster.Eventually(t, func() error { return os.RemoveAll(c.Nodes[round%len(c.Nodes)].Path(dir)) })
		t.Logf("after round %d: %d writes acknowledged, %d failed, %d reads, %d lost locks, %d short-lived logs", round, acknowledged, failed, reads, lostLocks, logs)
	}
	for _, n := range c.Nodes {
		cluster.Must(t, n.Stop())
		_, err := n.CLI("verify", n.Data)
		cluster.Must(t, err)
	}
}

// injector runs its faults in shuffled order and repeats none until all have run, so that even a short run has them all.
type injector struct {
	t      *testing.T
	nodes  []*cluster.Node
	faults []fault
	random *rand.Rand
	// pending holds the indexes of the faults that have yet to run in this shuffle.
	pending []int
}

func (in *injector) run(ctx context.Context) {
	// A fault's turn lasts this long on average. Some outlast the grace and the write timeout.
	turn := roundDuration / time.Duration(max(len(in.faults), 2))
	for cluster.Sleep(ctx, time.Duration(in.random.Int64N(int64(turn)))) {
		if len(in.pending) == 0 {
			in.pending = in.random.Perm(len(in.faults))
		}
		f := in.faults[in.pending[0]]
		order := in.random.Perm(len(in.nodes))
		in.pending = in.pending[1:]
		victim := in.nodes[order[0]]
		other := in.nodes[order[1]]
		lasts := time.Duration(in.random.Int64N(int64(turn)))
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
			return respawn(victim)
		}},
		{"stop the first", func(victim, _ *cluster.Node, hold func()) error {
			err := victim.Stop()
			hold()
			return errors.Join(err, respawn(victim))
		}},
		{"kill all but the first", func(victim, _ *cluster.Node, _ func()) error {
			for _, n := range c.Others(victim) {
				n.Kill()
			}
			return respawn(c.Others(victim)...)
		}},
	}
}

// respawn starts nodes and waits until they have opened their data. It does not wait for a quorum, because a partition may prevent one.
func respawn(nodes ...*cluster.Node) (err error) {
	for _, n := range nodes {
		err = errors.Join(err, n.Spawn())
	}
	for _, n := range nodes {
		err = errors.Join(err, cluster.WaitFor(cluster.Patience, func() error {
			socket, err := net.Dial("unix", n.Socket())
			if err != nil {
				return err
			}
			return socket.Close()
		}))
	}
	return err
}

// hostOf chooses a client mount by the nodes that a fault was given.
func hostOf(c *cluster.Cluster, victim, other *cluster.Node) *cluster.Node {
	if victim.Name < other.Name {
		return c.Clients[0]
	}
	return c.Clients[1]
}

func hostNetworkFaults(c *cluster.Cluster, w *network) []fault {
	partition := func(name string, part func(host, victim *cluster.Node) error) fault {
		return fault{name, func(victim, other *cluster.Node, hold func()) error {
			host := hostOf(c, victim, other)
			err := part(host, victim)
			hold()
			return errors.Join(err, w.rejoin(host))
		}}
	}
	return []fault{
		partition("cut a host from every node", func(host, _ *cluster.Node) error { return w.cutHost(host, c.Nodes...) }),
		partition("cut a host from all but the first", func(host, victim *cluster.Node) error { return w.cutHost(host, c.Others(victim)...) }),
		partition("deafen a host to all but the first", func(host, victim *cluster.Node) error { return w.deafen(host, c.Others(victim)...) }),
	}
}

func hostProcessFaults(c *cluster.Cluster) []fault {
	onHost := func(name string, begin, end func(host *cluster.Node) error) fault {
		return fault{name, func(victim, other *cluster.Node, hold func()) error {
			host := hostOf(c, victim, other)
			err := begin(host)
			hold()
			return errors.Join(err, end(host))
		}}
	}
	// A daemon that can reach no node exits, and its supervisor starts it again.
	restart := func(host *cluster.Node) error { return cluster.WaitFor(cluster.Patience, host.Start) }
	return []fault{
		onHost("kill a host's daemon", func(host *cluster.Node) error { host.Kill(); return nil }, restart),
		onHost("stop a host's daemon", func(host *cluster.Node) error { return host.Stop() }, restart),
		onHost("pause a host", func(host *cluster.Node) error { return host.Pause() }, func(host *cluster.Node) error { return host.Resume() }),
	}
}

// pauseLockHolder pauses a host that has the load's lock, until another mount has taken that.
func pauseLockHolder(t *testing.T, l *load) {
	var host *cluster.Node
	cluster.Eventually(t, func() error {
		if host = l.lockHolder.Load(); host == nil || host.Servers == nil {
			return errors.New("no host takes the lock")
		}
		return nil
	})
	t.Logf("%s pause %s until it has lost its lock", time.Now().Format(time.StampMilli), host.Name)
	cluster.Must(t, host.Pause())
	err := cluster.WaitFor(cluster.Patience, func() error {
		if holder := l.lockHolder.Load(); holder == nil || holder == host {
			return errors.New("nobody has got the lock of a paused host")
		}
		return nil
	})
	cluster.Must(t, errors.Join(err, host.Resume()))
}

func diskFaults(disk smallDisk) []fault {
	return []fault{{"fill the disk of n1", func(_, _ *cluster.Node, hold func()) error {
		err := disk.fill()
		hold()
		return errors.Join(err, disk.free())
	}}}
}

// shortLivedLog is a log that is written, renamed, closed and archived, as far as the faults allow.
type shortLivedLog struct {
	name string
	// steps counts the steps that succeeded. The step after those may or may not have taken effect.
	steps int
}

const (
	written = iota + 1
	renamed
	closed
	archiving
)

func runShortLivedLogs(ctx context.Context, nodes []*cluster.Node, dir string) (logs []shortLivedLog) {
	for cluster.Sleep(ctx, readPause) {
		log := shortLivedLog{name: filepath.Join(dir, fmt.Sprint("short", len(logs)))}
		for _, step := range []func(path string) error{
			func(path string) error { return cluster.AppendTo(path, log.name) },
			func(path string) error { return os.Rename(path, path+".done") },
			func(path string) error { return os.Chmod(path+".done", 0o444) },
			func(path string) error { return cluster.SetAttr(path+".done", "archive", "") },
		} {
			if step(nodes[(len(logs)+log.steps)%len(nodes)].Path(log.name)) != nil {
				break
			}
			log.steps++
		}
		logs = append(logs, log)
	}
	return logs
}

func (log shortLivedLog) check(n *cluster.Node) error {
	path := n.Path(log.name + ".done")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && log.steps < renamed {
		path = n.Path(log.name)
	}
	data, err := os.ReadFile(path)
	if log.steps < written && (errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0) {
		return nil
	}
	state, _ := cluster.GetAttr(path, "state")
	if err == nil && (string(data) != log.name || log.steps >= closed && state == "open" || log.steps == archiving && state != "archived") {
		return fmt.Errorf("after %d steps %s is %s and holds %q", log.steps, path, state, data)
	}
	return err
}
