package raftnode

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

const (
	// A spare's appends wait this long at most, which is also how long a write can wait if another follower stalls.
	holdTime = 10 * time.Millisecond
	// Or until they are this large.
	holdBytes = 256 << 10
)

// spares are the followers that a majority can do without. A leader holds their
// appends back for a moment, so that many entries share a message and a sync.
type spares struct {
	spare     []ReplicaID
	held      []*raftpb.Message
	heldBytes int64
	listed    bool // among the host's holders
}

// holders are the groups that hold appends. They let go together, for the same reason.
type holders struct {
	mu     sync.Mutex
	groups []*Group
}

// chooseSpares spares the nodes that were last seen to be slow. All groups
// judge alike, so that their prompt appends go one way and share syncs too.
func (g *Group) chooseSpares() {
	var able []ReplicaID
	var spareMatch uint64
	match := map[ReplicaID]uint64{}
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if replica := ReplicaID(id); g.canTakeOver(replica, &p) {
			if able, match[replica] = append(able, replica), p.Match; slices.Contains(g.spare, replica) {
				spareMatch = max(spareMatch, p.Match)
			}
		}
	})
	for _, replica := range able {
		if match[replica] < spareMatch && !slices.Contains(g.spare, replica) {
			g.host.noteSlow(replica.Node())
		}
	}
	slices.SortStableFunc(able, func(a, b ReplicaID) int { return cmp.Compare(g.host.slowAt(a.Node()), g.host.slowAt(b.Node())) })
	if spare := able[min(len(able), len(g.members.Voters)/2):]; !slices.Equal(spare, g.spare) {
		g.setSpares(spare)
	}
}

func (g *Group) setSpares(spare []ReplicaID) {
	g.spare = spare
	g.sendHeld()
}

// hold reports whether it has taken an append to send later.
func (g *Group) hold(m *raftpb.Message) bool {
	if !slices.Contains(g.spare, ReplicaID(m.GetTo())) {
		return false
	}
	// A probe does not wait, nor a follower that is catching up. Either would be rejected if it overtook what is held.
	if len(m.Entries) == 0 || m.GetIndex() < g.applied {
		g.sendHeld()
		return false
	}
	if !g.listed {
		g.listed = true
		g.host.sendHeldLater(g)
	}
	if g.heldBytes += entriesBytes(m.Entries); g.heldBytes < holdBytes {
		for _, before := range slices.Backward(g.held) {
			if before.GetTo() == m.GetTo() && before.GetTerm() == m.GetTerm() && before.GetIndex()+uint64(len(before.Entries)) == m.GetIndex() {
				before.Entries, before.Commit = append(before.Entries, m.Entries...), m.Commit
				return true
			}
		}
	}
	m.Entries = slices.Clip(m.Entries) // they may lie in Raft's own array
	g.held = append(g.held, m)
	return true
}

// sendHeldIfLarge follows the leader's own write, by when the prompt followers have been sent theirs.
func (g *Group) sendHeldIfLarge() {
	if g.heldBytes >= holdBytes {
		g.sendHeld()
	}
}

func (g *Group) sendHeld() {
	for _, m := range g.held {
		g.host.sendRaft(ReplicaID(m.GetTo()).Node(), g.ID(), m)
	}
	g.held, g.heldBytes = nil, 0
}

func (h *Host) sendHeldLater(g *Group) {
	h.holders.mu.Lock()
	defer h.holders.mu.Unlock()
	if h.holders.groups = append(h.holders.groups, g); len(h.holders.groups) == 1 {
		time.AfterFunc(holdTime, h.sendHeld)
	}
}

func (h *Host) sendHeld() {
	h.holders.mu.Lock()
	groups := h.holders.groups
	h.holders.groups = nil
	h.holders.mu.Unlock()
	for _, g := range groups {
		g.mu.Lock()
		g.listed = false
		g.sendHeld()
		g.mu.Unlock()
	}
	h.flushLanes()
}

func (h *Host) noteSlow(node NodeID) {
	if l := h.link(node); l != nil {
		l.slowAt.Store(int64(time.Since(h.started)))
	}
}

func (h *Host) slowAt(node NodeID) int64 {
	if l := h.link(node); l != nil {
		return l.slowAt.Load()
	}
	return 0
}
