package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// stale is the ruin in which one node's files are deleted, or replaced with older copies, while it is down.
const stale ruin = "stale"

// spoilsRecords reports whether a node may find that it cannot read its own copy of some records.
func (r ruin) spoilsRecords() bool { return r == rot || r == stale }

// olderCopy is the victim's disk as it was while one of its processes ran.
type olderCopy struct {
	crashable.Copy
	of *process
}

// staleFiles returns a fault that first copies the victim's disk, and from then on damages one file at a time.
func (m *nemesis) staleFiles() func() {
	var older olderCopy
	return func() {
		n := m.victim
		if older.of == nil {
			n.change(func() {
				if p := n.process; p != nil && p.engine != nil {
					older = olderCopy{n.disk.Copy(), p}
				}
			})
			time.Sleep(m.dice.duration(0, time.Second))
		}
		if m.dice.oneIn(3) {
			m.partition()
		}
		// An operator replaces one disk at a time, and so waits after a node has come back as a new member.
		if p := n.running(); p != nil && !n.hasRejoined() {
			m.spoilFile(p, older)
		}
	}
}

// spoilFile leaves out the older copies that nothing on the node can tell from a crash at the time of the copy:
// those of a segment, and of the journal of the same run.
func (m *nemesis) spoilFile(victim *process, older olderCopy) {
	n := m.victim
	n.end(m.faultLength(), func(p *process) {
		p.unplug()
		p.endpoint.unplug(true)
		n.disk.Kill()
		if p != victim {
			return
		}
		names, _ := n.disk.Mount().List()
		name := pick(m.dice, disk.TableFile, pick(m.dice, names...), pick(m.dice, names...))
		if (name == disk.TableFile || strings.HasPrefix(name, "journal") && older.of != p) && older.of != nil && !m.dice.oneIn(3) {
			m.log("FAULT an older %s on %s", name, n.name)
			n.disk.PutBack(older.Copy, name)
		} else {
			m.log("FAULT %s deleted on %s", name, n.name)
			n.disk.PutBack(crashable.Copy{}, name)
		}
	})
}

func (n *node) hasRejoined() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.disk != nil && slices.Contains(n.disk.Aside(), disk.TableFile)
}

// checkRejoins fails if a node has given up its data for no reason. The history would not show that.
func (r *run) checkRejoins() {
	rejoined := len(slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return !n.hasRejoined() }))
	if rejoined > 1 || rejoined > 0 && (r.Ruin == noRuin || r.Ruin == wipe) {
		r.fail("error: %d nodes have set their data aside", rejoined)
	}
}
