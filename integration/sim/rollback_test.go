package sim

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// markTime is more than a write takes to get a mark that is durable on the peers.
const markTime = 3 * time.Second

// steadyCluster is a plan whose members change only if the scenario changes them.
func steadyCluster(d dice) plan {
	p := choosePlan(d)
	for p.Founders == 1 {
		p = choosePlan(d)
	}
	p.Joiners, p.Replicas = 0, 3
	p.Ruin, p.FailureGrace = noRuin, time.Hour
	p.Hosts, p.MemberMounts = 0, 0
	return p
}

// whileClientsWork runs faults beside the usual workload, which lasts until they have ended.
func (r *run) whileClientsWork(faults func(*nemesis)) {
	var clients sync.WaitGroup
	done := make(chan struct{})
	for i := range 3 {
		c := r.newClient(i)
		clients.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
					c.work(time.Now().Add(time.Second))
				}
			}
		})
	}
	m := &nemesis{run: r, dice: r.dice("faults"), end: time.Now().Add(r.Length)}
	faults(m)
	m.lasting.Wait()
	r.endFaults()
	close(done)
	clients.Wait()
}

// One node is put back from a copy of its disk, while a node that has seen it later can be reached. Another node may
// have missed all since the copy, and may be cut off from the rest, so that the two would make a quorum with no memory.
func TestRollback(t *testing.T) {
	forPlans(t, 12, steadyCluster, func(r *run) {
		r.whileClientsWork((*nemesis).rollBack)
		r.heal()
	})
}

func (m *nemesis) rollBack() {
	order := m.dice.Perm(len(m.nodes))
	victim, absent, knowing := m.nodes[order[0]], m.nodes[order[1]], m.nodes[order[2]]
	pause := func() { time.Sleep(m.dice.duration(0, time.Second)) }
	pause()
	if m.dice.oneIn(2) {
		m.log("FAULT kill %s, until the rollback", absent.name)
		absent.kill(time.Hour)
	}
	restart := func() {
		pick(m.dice, victim.kill, victim.terminate, func(downtime time.Duration) { victim.cutPower(0, downtime) })(m.dice.duration(0, time.Second))
	}
	if m.dice.oneIn(2) {
		restart()
	}
	pause()
	var earlier crashable.Copy
	victim.change(func() { earlier = victim.disk.Copy() })
	m.log("FAULT copy the disk of %s", victim.name)
	for range m.dice.IntN(3) {
		pause()
		restart()
	}
	if !m.eventually("writing after the copy", victim.changeCatalog) {
		return
	}
	time.Sleep(markTime + m.dice.duration(0, time.Second))

	m.log("FAULT put %s back", victim.name)
	victim.cutPower(0, time.Hour)
	victim.change(func() { victim.disk.PutAllBack(earlier) })
	undo := func() {}
	if m.dice.oneIn(2) {
		_, undo = m.cutOff(absent.name, []*node{knowing}, outbound|inbound)
	}
	for _, n := range []*node{victim, absent} {
		n.change(func() { n.downUntil = time.Now().Add(m.dice.duration(0, time.Second)) })
	}
	time.Sleep(m.dice.duration(time.Second, 3*time.Second))
	undo()
	m.eventually("setting the copy aside", func() error {
		if len(victim.disk.Aside()) == 0 {
			return errors.New("nothing has been set aside")
		}
		return nil
	})
}

// changeCatalog returns nil once the node has stored a change that means nothing to the workload.
func (n *node) changeCatalog() error {
	p := n.running()
	if p == nil {
		return errDied
	}
	top, err := asRoot(p.engine).FindID(p.ctx, meta.Root, engine.FindOptions{})
	if err == nil {
		err = top.Set(p.ctx, "retain.idle-reader", "10m")
	}
	if err == nil {
		err = p.engine.Ready(p.ctx)
	}
	return err
}

// Two nodes cannot reach each other, through other faults and afterwards. All that a healed cluster must do works all the same.
func TestRelay(t *testing.T) {
	forPlans(t, 12, steadyCluster, func(r *run) {
		d := r.dice("cut")
		order := d.Perm(len(r.nodes))
		cut, from := r.nodes[order[0]], r.nodes[order[1]]
		what, undo := r.cutOff(cut.name, []*node{from}, pick(d, outbound, inbound, outbound|inbound))
		r.log("FAULT %s, to the end", what)
		r.whileClientsWork(func(m *nemesis) {
			for time.Now().Before(m.end) {
				time.Sleep(m.dice.duration(0, 3*time.Second))
				pick(m.dice, m.kill, m.terminate, m.partition, m.spoilWeather, m.resetLinks)()
			}
		})
		r.eventually("working on both sides of the cut", func() error { return r.workThrough(cut, from) })
		r.heal()
		undo()
		r.eventually("linking directly again", func() error {
			if !r.network.linkedSince(cut.name, from.name, time.Now()) {
				return errors.New("they have no link of their own")
			}
			return nil
		})
	})
}

// workThrough succeeds if each of some nodes can list the logs, and stat and read every one, whichever node leads it.
func (r *run) workThrough(nodes ...*node) error {
	for i, n := range nodes {
		c := r.newClient(7 + i)
		if c.via = n.running(); c.via == nil {
			return errDied
		}
		logs, err := c.list()
		if err != nil {
			return err
		}
		for _, log := range logs {
			if _, err := c.stat(log.ID); err != nil {
				return err
			}
			if _, err := c.readView(log.ID, engine.View{}); err != nil {
				return err
			}
		}
	}
	return nil
}
