package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// eventually repeats try until it succeeds, and fails the run if that takes longer than -patience.
func (r *run) eventually(what string, try func() error) bool {
	deadline := time.Now().Add(*patience)
	pause := 20 * time.Millisecond
	for {
		err := try()
		if err == nil {
			return true
		}
		if time.Now().After(deadline) {
			if r.lacksProof() {
				return false
			}
			r.fail("stuck: %s: %v", what, err)
			r.traceNodes()
			return false
		}
		time.Sleep(pause)
		pause = min(pause*3/2, 5*time.Second)
	}
}

// traceNodes shows what each node knows by itself.
func (r *run) traceNodes() {
	for _, n := range r.nodes {
		p := n.running()
		if p == nil {
			continue
		}
		r.log("STATE %s: %v", n.name, p.engine.Cluster().Nodes)
		for i := range len(directory{}) {
			if file, err := asRoot(p.engine).Find(p.ctx, name(i).String(), engine.FindOptions{Local: true}); err == nil {
				status, err := file.Status(p.ctx)
				r.log("STATE %s: log %d: %v", n.name, file.ID, err)
				if err == nil {
					r.log("STATE     %s, %d to %d, on %v", status.State, status.First, status.Next, status.Replicas)
				}
			}
		}
	}
}

// awaitNodes succeeds if the nodes are up, are active members, and see each other.
func (r *run) awaitNodes(nodes []*node) error {
	for _, n := range nodes {
		p := n.running()
		if p == nil {
			return fmt.Errorf("%s is not running", n.name)
		}
		ctx, cancel := context.WithTimeout(p.ctx, time.Second)
		defer cancel()
		if err := p.engine.Ready(ctx); err != nil {
			return fmt.Errorf("%s: %w", n.name, err)
		}
		members := p.engine.Cluster().Nodes
		for _, other := range nodes {
			i := slices.IndexFunc(members, func(m engine.Node) bool { return m.Name == other.name })
			if i >= 0 && members[i].State == "draining" {
				_ = p.engine.Session().ResumeNode(ctx, other.name)
			}
			if i < 0 || members[i].Health != "up" || members[i].State != "active" {
				return fmt.Errorf("%s sees %+v", n.name, members)
			}
		}
	}
	return nil
}

// heal requires that, with no more faults, every log works again and has all its replicas.
func (r *run) heal() {
	c := r.newClient(9)
	var logs []meta.Entry
	step := func(what string, try func() error) bool {
		return r.eventually(what, func() error {
			if !c.move() {
				return errors.New("a node is down")
			}
			return try()
		})
	}
	healed := step("the nodes", func() error { return r.awaitNodes(r.nodes) }) && step("the directory", func() (err error) {
		for i := range len(directory{}) { // A lookup waits until no intent holds the name.
			if _, err := c.lookupName(name(i)); err != nil && !errors.Is(err, errcode.NotFound) {
				return err
			}
		}
		logs, err = c.list()
		return err
	})
	if !healed {
		return
	}
	for _, entry := range logs {
		log := entry.ID
		c.history.with(log, func(l *logHistory) { l.survived = true })
		// Replicas come first: they must catch up without an append to wake them.
		healed = healed && step(fmt.Sprint("replicating log ", log), func() error { return c.checkReplicas(log) }) &&
			step(fmt.Sprint("locking log ", log), func() error { return c.checkLockIsFree(log) }) &&
			step(fmt.Sprint("appending to log ", log), func() error { return c.finishLog(log) })
	}
	_ = healed && step("freeing handles", r.checkHandles) && step("freeing replicas", c.checkGarbage)
}

func (c *client) status(log engine.ID) (*engine.Status, error) {
	file, err := findLog(c.via.ctx, c.via.engine, log, false)
	if err != nil {
		return nil, err
	}
	return file.Status(c.via.ctx)
}

func (c *client) checkReplicas(log engine.ID) error {
	status, err := c.status(log)
	if err != nil {
		return err
	}
	var want int
	_, _ = fmt.Sscan(status.Settings["replicas"], &want)
	want = min(want, len(c.nodes))
	if len(status.Nodes) != want || len(status.Replicas) != want || status.State == "archiving" {
		return fmt.Errorf("its status is %+v", *status)
	}
	for _, n := range c.nodes {
		if !slices.Contains(status.Nodes, n.name) {
			continue
		}
		p := n.running()
		if p == nil {
			return fmt.Errorf("%s is down", n.name)
		}
		c.via = p
		if next, err := c.readView(log, engine.View{Local: true}); err != nil || next < status.Next {
			return errors.Join(fmt.Errorf("%s has %d records of %d", n.name, next, status.Next), err)
		}
	}
	return nil
}

// finishLog appends to a log if it is open, closes it, and reads what has not been read.
func (c *client) finishLog(log engine.ID) error {
	state, err := c.stat(log)
	if err != nil {
		return err
	}
	if phaseOf(state) == phaseOpen {
		if err := c.tryBatch(log, false); err != nil {
			return err
		}
		if !c.history.asked(log, uncertainFraming) {
			if err := c.writeReframed(log); err != nil {
				return err
			}
		}
		c.closeLog(log)
		if state, err = c.stat(log); err != nil || phaseOf(state) == phaseOpen {
			return errors.Join(errors.New("it does not close"), err)
		}
	}
	_, err = c.readView(log, engine.View{From: new(tlog.AtRecord(c.history.firstUnread(log)))})
	return err
}

// checkGarbage requires that no disk has segments of a log that is deleted or placed elsewhere.
func (c *client) checkGarbage() error {
	logs, err := c.list()
	if err != nil {
		return err
	}
	holders := map[engine.ID][]string{}
	for _, entry := range logs {
		status, err := c.status(entry.ID)
		if err != nil {
			return err
		}
		holders[entry.ID] = status.Nodes
	}
	return c.checkSegments(holders)
}

// checkSegments requires that the only segments are those of some logs, on the nodes given for each.
func (c *client) checkSegments(holders map[engine.ID][]string) error {
	for _, n := range c.nodes {
		var files []string
		n.change(func() { files, _ = n.disk.Mount().List() })
		for _, file := range files {
			var log engine.ID
			if _, err := fmt.Sscanf(file, "%016x-", &log); err == nil && log != 0 && strings.HasSuffix(file, ".tlog") && !slices.Contains(holders[log], n.name) {
				return fmt.Errorf("%s still has %s", n.name, file)
			}
		}
	}
	return nil
}
