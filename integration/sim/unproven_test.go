package sim

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
	"github.com/tlogfs/tlogfs/tlog/disk/overlay"
)

// tearSoon may tear a write of another node than the victim, so that the two faults meet.
func (m *nemesis) tearSoon() {
	n, downtime := m.anyNode(), m.faultLength()/2
	if n == m.victim || m.dice.oneIn(2) {
		return
	}
	m.atSomeSync(n, func() error {
		m.log("FAULT torn write on %s, for %v", n.name, downtime)
		n.cutPower(0.6, downtime)
		return crashable.ErrPowerLost
	})
}

// onDisk is what a node's disk says of one replica.
type onDisk struct {
	node       *node
	voters     []raftnode.ReplicaID
	tail       tlog.TailState
	last       tlog.Reach
	reach      tlog.Reach
	knowsReach bool
}

// survey is what all the disks say.
type survey struct {
	members  map[raftnode.NodeID]bool // those that still have their disks
	replicas map[engine.ID]map[raftnode.ReplicaID]onDisk
}

// add reads a node's disk without changing it. One that does not open has nothing to vouch with.
func (s survey) add(n *node) {
	var original *crashable.Disk
	n.change(func() { original = n.disk })
	if original == nil {
		return
	}
	copied := overlay.NewTable(overlay.NewFiles(original.Mount()))
	copyRow := func(key, value []byte) error { return copied.Commit([]disk.Row{{Key: key, Value: value}}) }
	if original.Mount().Scan(nil, copyRow) != nil {
		return
	}
	options := tlog.Options{JournalBytes: 64 << 10, Logger: slog.New(slog.DiscardHandler), CanRepair: func(*tlog.Store) bool { return true }}
	store, err := tlog.Open(copied, options)
	if err != nil {
		return
	}
	defer store.Close()
	for _, log := range store.Logs() {
		id := raftnode.ReplicaID(log.Replica())
		members, _ := raftnode.CommittedMembers(log) // A blank replica knows none.
		_, end := log.Bounds()
		found := onDisk{node: n, voters: members.Voters, tail: log.Tail(), last: tlog.Reach{Term: log.Term(end.Index - 1), Index: end.Index - 1}}
		found.reach, found.knowsReach = log.Reach()
		if s.replicas[log.ID()] == nil {
			s.replicas[log.ID()] = map[raftnode.ReplicaID]onDisk{}
		}
		s.replicas[log.ID()][id] = found
		s.members[id.Node()] = true
	}
}

// provable reports whether the disks show that a replica with a suspect tail could vote and lose nothing.
func (s survey) provable(log engine.ID, self raftnode.ReplicaID) bool {
	mine := s.replicas[log][self]
	gone, witnesses := 0, 0
	for _, voter := range mine.voters {
		other := s.replicas[log][voter]
		switch {
		case voter == self:
		case !s.members[voter.Node()]:
			gone++
		case mine.knowsReach && other.tail == tlog.Intact && slices.Equal(other.voters, mine.voters) &&
			(other.last.Term > mine.reach.Term || other.last.Term == mine.reach.Term && other.last.Index >= mine.reach.Index):
			return true // It has all that the cut write had.
		case other.tail != tlog.Damaged:
			witnesses++
		}
	}
	// Otherwise every majority that may have acknowledged the write must have a member that can be asked.
	return len(mine.voters) > 0 && (gone == 0 || witnesses > (len(mine.voters)-1)/2)
}

// lacksProof reports whether a run that is stuck is right to be: a group has lost a voter, and nothing on any
// disk shows that a write which another has cut was never acknowledged. The group must then say so.
func (r *run) lacksProof() bool {
	if r.Ruin == noRuin {
		return false
	}
	s := survey{map[raftnode.NodeID]bool{}, map[engine.ID]map[raftnode.ReplicaID]onDisk{}}
	for _, n := range r.nodes {
		s.add(n)
	}
	for _, log := range slices.Sorted(maps.Keys(s.replicas)) { // The catalogue is first, as nothing works without it.
		for id, replica := range s.replicas[log] {
			r.log("STATE log %d, replica %x on %s: voters %x, tail %v, last %v, cut up to %v", log, id, replica.node.name, replica.voters, replica.tail, replica.last, replica.reach)
			p := replica.node.running()
			if replica.tail == tlog.Intact || p == nil || s.provable(log, id) {
				continue
			}
			err := use(p, log)
			if errors.Is(err, errcode.Unavailable) && !strings.Contains(err.Error(), "nothing acknowledged is missing") {
				r.fail("unexplained: log %d waits for a proof, and %s says: %v", log, p.name, err)
			}
			if err != nil {
				r.log("log %d rightly waits, for the tail on %s: %v", log, p.name, err)
				return true
			}
		}
	}
	return false
}

// use asks a group for something that needs its quorum.
func use(p *process, log engine.ID) error {
	if log == raftnode.SystemGroup {
		_, err := asRoot(p.engine).Find(p.ctx, ".", engine.FindOptions{})
		return err
	}
	file, err := findLog(p.ctx, p.engine, log, true)
	if err == nil {
		_, err = file.Stat(p.ctx)
	}
	return err
}
