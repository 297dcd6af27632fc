package sim

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine"
)

// The product promises 2 s. The default leaves the difference to real machines. docs/raft.md adds up the parts.
var longestPause = flag.Duration("failover", 1800*time.Millisecond, "the virtual time for which a frozen leader may pause a writer")

// TestAFrozenLeaderPausesWritersBriefly silences a log's leader under writers on the other nodes, with and without replicas.
func TestAFrozenLeaderPausesWritersBriefly(t *testing.T) {
	healthy := func(d dice) plan {
		return plan{Founders: pick(d, 3, 3, 5), Replicas: pick(d, 3, 5), Ruin: noRuin, FailureGrace: time.Hour, WriteTimeout: 8 * time.Second, SegmentBytes: 64 << 10}
	}
	forPlans(t, 60, healthy, func(r *run) {
		if err := r.freezeLeader(r.dice("failover")); err != nil {
			r.fail("error: %v", err)
		}
	})
}

func (r *run) freezeLeader(d dice) error {
	// Nodes that start together notice a silence together, and then compete. Others refuse the first that notices.
	if d.oneIn(2) {
		for _, n := range r.nodes {
			n.kill(d.duration(0, 200*time.Millisecond))
			time.Sleep(d.duration(0, 50*time.Millisecond))
		}
	}
	if !r.eventually("the nodes", func() error { return r.awaitNodes(r.nodes) }) {
		return nil
	}
	creator := pick(d, r.nodes...).running()
	log, err := asRoot(creator.engine).Create(creator.ctx, "log", 0o644)
	if err != nil {
		return err
	}
	if err := log.Set(creator.ctx, "replicas", fmt.Sprint(min(r.Replicas, r.Founders))); err != nil {
		return err
	}
	c := r.newClient(0)
	c.via = creator
	if !r.eventually("the replicas", func() error { return c.checkPlaced(log.ID) }) {
		return nil
	}

	var writers sync.WaitGroup
	defer writers.Wait()
	freezeIn := d.duration(100*time.Millisecond, 700*time.Millisecond)
	end := time.Now().Add(freezeIn + time.Second)
	for _, i := range d.Perm(len(r.nodes))[:1+d.IntN(len(r.nodes))] {
		writer := r.newClient(1 + i)
		writer.via = r.nodes[i].running()
		writers.Go(func() { writer.writeThroughFailover(log.ID, end) })
	}
	time.Sleep(freezeIn)
	status, err := log.Status(creator.ctx)
	if err != nil {
		return err
	}
	// To the other nodes, one that is frozen is one whose connections stay open and silent.
	leader := r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n.name == status.Leader })]
	what, _ := r.cutOff(leader.name, r.nodes, inbound|outbound)
	r.log("FAULT %s", what)
	leader.kill(time.Hour)
	return nil
}

// checkPlaced succeeds once a log has as many replicas as it should.
func (c *client) checkPlaced(log engine.ID) error {
	status, err := c.status(log)
	if err == nil && (len(status.Replicas) != min(c.Replicas, c.Founders) || len(status.Nodes) != len(status.Replicas)) {
		return fmt.Errorf("its status is %+v", *status)
	}
	time.Sleep(200 * time.Millisecond) // New replicas get their votes in this time.
	return err
}

// writeThroughFailover requires that every append succeeds soon, unless the writer's own node is the one that is lost.
func (c *client) writeThroughFailover(log engine.ID, end time.Time) {
	ctx := c.via.ctx
	file, err := findLog(ctx, c.via.engine, log, false)
	var w *engine.Writer
	if err == nil {
		w, err = file.OpenWriter(ctx, engine.WriterOptions{})
	}
	if err == nil {
		defer w.Close(ctx)
	}
	pace := pick(c.dice, 10*time.Millisecond, 50*time.Millisecond, 800*time.Millisecond)
	for err == nil && time.Now().Before(end) {
		began := time.Now()
		err = w.Append(ctx, []byte("record\n"))
		if pause := time.Since(began); pause > *longestPause && ctx.Err() == nil {
			c.fail("slow: an append on %s took %v", c.via.name, pause)
		}
		time.Sleep(c.dice.duration(0, pace))
	}
	if err != nil && ctx.Err() == nil {
		c.fail("error: a writer on %s: %v", c.via.name, err)
	}
}
