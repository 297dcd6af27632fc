package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/server"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

const diskBytes = 1 << 30

// node is a machine, whose daemon is started again whenever it ends.
type node struct {
	run     *run
	name    string
	founder bool
	clock   wallClock

	mu         sync.Mutex
	dice       dice
	disk       *crashable.Disk
	process    *process // nil while the node is down
	downUntil  time.Time
	stuckUntil time.Time
	// atSync, if set, runs in place of a sync once syncsLeft more have passed.
	atSync    func() error
	syncsLeft int
	wiped     bool // the next start has a new disk
	retired   bool
}

// process is one run of a node's daemon.
type process struct {
	node     *node
	name     string
	engine   *engine.Engine // nil until it has opened
	endpoint *endpoint
	// ctx ends when the process dies or is told to stop. What it says after that is not believed.
	ctx  context.Context
	stop context.CancelFunc
	// unplugged ends when the process can send no more to hosts.
	unplugged context.Context
	unplug    context.CancelFunc
	started   time.Time
	mounts    *server.Server
	// mount is set, with name and ctx alone, if this stands for a mount.
	mount *mount
}

// startNodes founds the cluster, and reports whether that worked.
func (r *run) startNodes() bool {
	for i := range r.Founders + r.Joiners {
		n := &node{run: r, name: fmt.Sprint("n", i+1), founder: i < r.Founders, wiped: true}
		n.dice = r.dice(n.name)
		if !n.founder {
			n.downUntil = time.Now().Add(n.dice.duration(0, r.Length))
		}
		r.nodes = append(r.nodes, n)
	}
	r.stopClocks = r.misleadClocks()
	for _, n := range r.nodes {
		r.background.Go(n.supervise)
	}
	return r.eventually("founding", r.found)
}

// found succeeds once the founders form a cluster that has the latest rules, and whose new logs get the plan's framing.
func (r *run) found() error {
	if err := r.awaitNodes(r.nodes[:r.Founders]); err != nil {
		return err
	}
	for _, n := range r.nodes[:r.Founders] {
		if version := n.running().engine.Cluster().Version; version < tlog.LatestVersion {
			return fmt.Errorf("%s is at cluster version %d", n.name, version)
		}
	}
	if !r.Lines {
		return nil
	}
	p := r.nodes[0].running()
	top, err := asRoot(p.engine).FindID(p.ctx, meta.Root, engine.FindOptions{})
	if err != nil {
		return err
	}
	return top.Set(p.ctx, "framing", "lines")
}

func (r *run) stopNodes() {
	r.stopClocks()
	for _, n := range r.nodes {
		n.mu.Lock()
		n.retired = true
		n.mu.Unlock()
		n.terminate(0)
	}
	r.background.Wait()
	time.Sleep(10 * time.Second) // Every timeout runs out in this time, so a goroutine that is left has leaked.
}

// running returns the node's process if it is serving, and otherwise nil.
func (n *node) running() *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.process; p != nil && p.engine != nil {
		return p
	}
	return nil
}

// hasStarted reports whether the node has ever run.
func (n *node) hasStarted() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.disk != nil
}

func (n *node) supervise() {
	for {
		n.mu.Lock()
		if n.retired {
			n.mu.Unlock()
			return
		}
		if time.Now().Before(n.downUntil) {
			n.mu.Unlock()
			time.Sleep(20 * time.Millisecond)
			continue
		}
		if n.wiped {
			n.wiped = false
			n.disk = crashable.New(diskBytes)
			n.disk.BeforeSync(n.beforeSync)
		}
		p := &process{node: n, name: n.name, endpoint: n.run.network.listen(n.name)}
		p.ctx, p.stop = context.WithCancel(context.Background())
		p.unplugged, p.unplug = context.WithCancel(context.Background())
		n.process = p
		config := n.config(p)
		n.mu.Unlock()

		n.run.log("%s starts", n.name)
		err := n.serve(p, config)
		if p.ctx.Err() == nil {
			n.ended(err)
		}
	}
}

// serve returns when the process has ended, and says why if that was its own doing.
func (n *node) serve(p *process, config engine.Config) error {
	defer p.unplug()
	e, err := engine.Open(p.ctx, config)
	if err != nil {
		return err
	}
	n.mu.Lock()
	p.engine, p.mounts, p.started = e, server.New(e, config.Logger), time.Now()
	n.mu.Unlock()
	select {
	case <-p.ctx.Done():
	case <-e.Done():
		err = e.Err()
	}
	p.mounts.Close()
	_ = e.Close() // Close fails if the disk has lost power.
	p.endpoint.unplug(true)
	return err
}

// ended does what an operator would about a daemon that has exited.
func (n *node) ended(cause error) {
	n.run.log("%s exited: %v", n.name, cause)
	refused := strings.HasPrefix(cause.Error(), "refused by ")
	switch {
	case errors.Is(cause, syscall.EIO):
		n.cutPower(0, 100*time.Millisecond) // The kernel drops what it could not sync.
		return
	case strings.Contains(cause.Error(), "it can join again with an empty data directory"):
		n.mu.Lock()
		n.wiped = true
		n.mu.Unlock()
	case n.run.Ruin == stale && errors.As(cause, new(*tlog.LossError)):
	case !refused && !errors.Is(cause, syscall.ENOSPC):
		n.run.fail("exit: %s: %v", n.name, cause)
	}
	n.kill(300 * time.Millisecond)
}

func (n *node) config(p *process) engine.Config {
	r := n.run
	c := engine.Config{
		Name: n.name, Disk: n.disk.Mount(), ArchiveRoots: []string{r.archiveRoot},
		FailureGrace: r.FailureGrace, WriteTimeout: r.WriteTimeout, SegmentBytes: r.SegmentBytes, ScrubInterval: 7 * time.Second,
	}
	c.Store = tlog.Options{JournalBytes: 64 << 10, IndexBytes: 512, MaxOpenFiles: 16}
	c.Clock = n.clock.now
	c.Logger = slog.New(daemonLog{r, p})
	if len(r.nodes) > 1 {
		c.Network, c.Address = p.endpoint, n.name
	}
	switch {
	case !n.founder:
		c.Join = r.nodes[0].name
	case r.Founders > 1:
		c.Peers = map[string]string{}
		for _, founder := range r.nodes[:r.Founders] {
			c.Peers[founder.name] = founder.name
		}
	}
	return c
}

func (n *node) beforeSync() error {
	n.mu.Lock()
	pause := max(n.dice.duration(100*time.Microsecond, time.Duration(pick(n.dice, 1, 1, 3, 20))*time.Millisecond), time.Until(n.stuckUntil))
	var instead func() error
	n.syncsLeft--
	if n.syncsLeft < 0 {
		instead = n.atSync
		n.atSync = nil
	}
	n.mu.Unlock()
	time.Sleep(pause)
	if instead != nil {
		return instead()
	}
	return nil
}

// change alters the node under its lock.
func (n *node) change(alter func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	alter()
}

// end stops the process, if there is one, and keeps the node down for a while.
func (n *node) end(downtime time.Duration, how func(*process)) {
	n.change(func() {
		if p := n.process; p != nil {
			n.process = nil
			n.downUntil = time.Now().Add(downtime)
			p.stop()
			how(p)
		}
	})
}

func (n *node) terminate(downtime time.Duration) { n.end(downtime, func(*process) {}) }

func (n *node) kill(downtime time.Duration) {
	n.end(downtime, func(p *process) {
		p.unplug()
		p.endpoint.unplug(true)
		n.disk.Kill()
	})
}

// cutPower lets each unsynced sector survive with a probability.
func (n *node) cutPower(survival float64, downtime time.Duration) {
	n.end(downtime, func(p *process) {
		p.unplug()
		p.endpoint.unplug(false)
		n.disk.Crash(n.dice.Rand, survival)
	})
}

// daemonLog traces what a daemon logs. Nothing but rot gives it cause to log an error.
type daemonLog struct {
	run     *run
	process *process
}

func (l daemonLog) Enabled(_ context.Context, level slog.Level) bool {
	return l.process.ctx.Err() == nil && (*showTrace || level >= slog.LevelError)
}

func (l daemonLog) Handle(_ context.Context, record slog.Record) error {
	text := record.Message
	record.Attrs(func(a slog.Attr) bool { text += " " + a.String(); return true })
	l.run.log("%s logs: %s", l.process.name, text)
	if record.Level >= slog.LevelError && (!l.run.Ruin.spoilsRecords() || !strings.Contains(text, "unreadable")) {
		l.run.fail("error: %s logged: %s", l.process.name, text)
	}
	return nil
}

func (l daemonLog) WithAttrs([]slog.Attr) slog.Handler { return l }
func (l daemonLog) WithGroup(string) slog.Handler      { return l }
