package sim

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// nemesis causes faults, which overlap and mostly end by themselves.
type nemesis struct {
	*run
	dice    dice
	end     time.Time
	victim  *node // the only node whose data may be ruined
	wiped   bool
	lasting sync.WaitGroup
}

func (r *run) injectFaults(end time.Time) {
	m := &nemesis{run: r, dice: r.dice("faults"), end: end}
	m.victim = pick(m.dice, r.nodes[:r.Founders]...)
	choices := []weighted{
		{3, func() { m.cutPower(m.anyNode()) }}, {2, func() { m.cutPower(r.nodes...) }}, {2, m.cutPowerInSync},
		{2, m.kill}, {1, m.terminate}, {1, m.failSync}, {1, m.stallSyncs}, {1, m.jumpClock},
	}
	if len(r.nodes) > 1 {
		choices = append(choices, weighted{4, m.partition}, weighted{3, m.spoilWeather}, weighted{3, m.resetLinks}, weighted{1, m.drain})
	}
	if r.Ruin == noRuin {
		choices = append(choices, weighted{1, m.fillDisks}, weighted{1, m.runOut})
	}
	if r.Ruin == noRuin && r.Founders > 1 && (r.WrongClocks == 0 || !r.OnlyPlannedClocks) { // A removal could leave the wrong clocks a majority.
		choices = append(choices, weighted{1, m.remove})
	}
	faults := someOf(m.dice, choices)
	switch r.Ruin {
	case rot:
		faults = append(faults, m.rot, m.rot, m.rot, m.rot)
	case stale:
		faults = append(faults, slices.Repeat([]func(){m.staleFiles()}, 6)...)
	case wipe:
		faults = append(faults, m.wipe, m.wipe, m.wipe, m.wipe)
	default:
		faults = append(faults, m.kill)
	}
	faults = append(faults, m.mountFaults()...)
	pace := pick(m.dice, 600*time.Millisecond, 1200*time.Millisecond, 2500*time.Millisecond)
	time.Sleep(m.dice.duration(0, pace))
	for time.Now().Before(end) {
		pick(m.dice, faults...)()
		time.Sleep(m.dice.duration(0, pace))
	}
	m.lasting.Wait()
}

// endFaults cancels the faults that have not happened yet, and lets every node start.
func (r *run) endFaults() {
	for _, n := range r.nodes {
		n.change(func() {
			n.atSync = nil
			n.downUntil = time.Time{}
		})
	}
	for _, m := range r.mounts {
		m.setAmbush(nil)
	}
	r.log("the faults end")
}

func (m *nemesis) anyNode() *node { return pick(m.dice, m.nodes...) }

// faultLength chooses how long a fault lasts.
func (m *nemesis) faultLength() time.Duration {
	return m.dice.duration(0, pick(m.dice, 200*time.Millisecond, 1500*time.Millisecond, 4*time.Second))
}

// undoLater ends a fault after a while.
func (m *nemesis) undoLater(what string, undo func()) {
	pause := min(m.faultLength(), time.Until(m.end))
	m.log("FAULT %s, for %v", what, pause)
	m.lasting.Go(func() {
		time.Sleep(pause)
		undo()
	})
}

func (m *nemesis) survival() float64 { return pick(m.dice, 0, 0, 0.5, 0.9) }

func (m *nemesis) cutPower(nodes ...*node) {
	for _, n := range nodes {
		survival := m.survival()
		downtime := m.faultLength() / time.Duration(len(nodes))
		m.log("FAULT power loss on %s, survival %v, for %v", n.name, survival, downtime)
		n.cutPower(survival, downtime)
	}
}

func (m *nemesis) atSomeSync(n *node, do func() error) {
	n.change(func() {
		n.atSync = do
		n.syncsLeft = m.dice.IntN(20)
	})
}

// cutPowerInSync cuts the power during a sync, when the disk has unsynced data to lose.
func (m *nemesis) cutPowerInSync() {
	n := m.anyNode()
	survival := m.survival()
	downtime := m.faultLength() / 2
	struck := pick(m.dice, []*node{n}, m.nodes)
	m.atSomeSync(n, func() error {
		for _, n := range struck {
			m.log("FAULT power loss in a sync on %s, survival %v, for %v", n.name, survival, downtime)
			n.cutPower(survival, downtime)
		}
		return crashable.ErrPowerLost
	})
}

func (m *nemesis) failSync() {
	n := m.anyNode()
	m.atSomeSync(n, func() error {
		m.log("FAULT failed sync on %s", n.name)
		return syscall.EIO
	})
}

func (m *nemesis) kill() {
	n := m.anyNode()
	downtime := m.faultLength()
	m.log("FAULT kill %s, for %v", n.name, downtime)
	n.kill(downtime)
}

func (m *nemesis) terminate() {
	n := m.anyNode()
	downtime := m.faultLength()
	m.log("FAULT stop %s, for %v", n.name, downtime)
	n.terminate(downtime)
}

func (m *nemesis) stallSyncs() {
	n := m.anyNode()
	pause := m.faultLength()
	m.log("FAULT stuck syncs on %s, for %v", n.name, pause)
	n.change(func() { n.stuckUntil = time.Now().Add(pause) })
}

func (m *nemesis) fillDisks() {
	for _, n := range pick(m.dice, []*node{m.anyNode()}, m.nodes) {
		n.change(func() {
			if disk := n.disk; disk != nil {
				free, total, _ := disk.Mount().Space()
				disk.Resize(total - free + pick[uint64](m.dice, 0, 160<<10))
				m.undoLater("full disk on "+n.name, func() { disk.Resize(diskBytes) })
			}
		})
	}
}

// partition cuts one node off in one direction or both, from one other or from all.
func (m *nemesis) partition() {
	n := m.anyNode()
	others := pick(m.dice, []*node{m.anyNode()}, m.nodes, m.nodes)
	m.undoLater(m.cutOff(n.name, others, pick(m.dice, outbound, inbound, outbound|inbound)))
}

// direction is which of a node's frames a partition drops.
type direction uint8

const (
	outbound direction = 1 << iota
	inbound
)

// cutOff partitions a machine from some nodes until undo is called.
func (r *run) cutOff(machine string, others []*node, directions direction) (what string, undo func()) {
	var pairs [][2]string
	for _, other := range others {
		if other.name != machine && directions&outbound != 0 {
			pairs = append(pairs, [2]string{machine, other.name})
		}
		if other.name != machine && directions&inbound != 0 {
			pairs = append(pairs, [2]string{other.name, machine})
		}
	}
	what = "partition"
	for _, pair := range pairs {
		r.network.cut(pair[0], pair[1], 1)
		what += " " + pair[0] + ">" + pair[1]
	}
	return what, func() {
		for _, pair := range pairs {
			r.network.cut(pair[0], pair[1], -1)
		}
	}
}

func (m *nemesis) spoilWeather() {
	m.network.setWeather(weather{pick(m.dice, 0, 0.02, 0.2), pick(m.dice, 0, 0.02, 0.2), pick(m.dice, 0, 0.1, 0.5)})
	m.undoLater("lost, late and duplicated frames", func() { m.network.setWeather(weather{}) })
}

func (m *nemesis) resetLinks() {
	for range 1 + m.dice.IntN(8) {
		a, b := m.anyNode(), m.anyNode()
		m.log("FAULT reset between %s and %s", a.name, b.name)
		m.network.reset(a.name, b.name)
		time.Sleep(m.dice.duration(0, 60*time.Millisecond))
	}
}

func (m *nemesis) drain()  { m.manage("drain", (*engine.Session).DrainNode) }
func (m *nemesis) remove() { m.manage("remove", (*engine.Session).RemoveNode) }

func (m *nemesis) manage(what string, command func(*engine.Session, context.Context, string) error) {
	target := m.anyNode()
	// The others join through the first node, and one that began alone would found a cluster of its own again.
	if p := m.anyNode().running(); p != nil && (target != m.nodes[0] || m.Joiners == 0) {
		m.lasting.Go(func() {
			m.log("FAULT %s %s: %v", what, target.name, command(p.engine.Session(), p.ctx, target.name))
		})
	}
}

// wipe replaces the victim's disk, perhaps while a partition hides that from another node.
func (m *nemesis) wipe() {
	if m.wiped {
		return
	}
	m.wiped = true
	if m.dice.oneIn(2) {
		m.partition()
	}
	m.tearSoon()
	m.log("FAULT wipe %s", m.victim.name)
	m.victim.cutPower(0, m.faultLength())
	m.victim.change(func() { m.victim.wiped = true })
}

// rot flips a bit on the victim's disk, and then may give it the best chance to be elected.
func (m *nemesis) rot() {
	n := m.victim
	m.tearSoon()
	restart := m.dice.oneIn(2)
	if restart {
		m.cutPower(n)
	}
	n.change(func() {
		names, _ := n.disk.Mount().List()
		names = slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasSuffix(name, ".tlog") && !strings.HasPrefix(name, "journal")
		})
		if len(names) == 0 {
			return
		}
		name := pick(m.dice, names...)
		n.disk.Alter(name, func(content []byte) []byte {
			if used := len(bytes.TrimRight(content, "\x00")); used > 0 {
				at := m.dice.IntN(used)
				content[at] ^= 1 << m.dice.IntN(8)
				m.log("FAULT rot on %s, at byte %d of %s", n.name, at, name)
			}
			return content
		})
	})
	if m.dice.oneIn(2) {
		n.change(func() { n.downUntil = time.Time{} })
		for _, other := range m.nodes {
			if other != n {
				m.log("FAULT kill %s, to favour %s", other.name, n.name)
				other.kill(m.dice.duration(100*time.Millisecond, time.Second))
			}
		}
	}
}
