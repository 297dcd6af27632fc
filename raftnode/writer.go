package raftnode

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// writer takes Raft's writes to the disk. A group has one write under way at
// most, and the next takes all that has come meanwhile, so acknowledgements
// leave in log order whichever way the store makes them durable.
type writer struct {
	unwritten  []*raftpb.Message
	writing    bool
	writeTicks int // how long the current write has taken
	// lentTo, during one event, takes the write that the store cannot queue, which would otherwise get a goroutine.
	lentTo    *[]*raftpb.Message
	unloading bool // the group failed, and is forgotten when its write ends
}

func entriesBytes(entries []*raftpb.Entry) (total int64) {
	for _, e := range entries {
		total += int64(len(e.Data))
	}
	return total
}

func (g *Group) queueWrite(m *raftpb.Message) {
	g.lastUsed = time.Now()
	if !g.writing && len(g.unwritten) == 0 && g.needsNoSync(m) {
		g.skipWrite(m)
		return
	}
	g.host.unwrittenBytes.Add(entriesBytes(m.Entries))
	g.unwritten = append(g.unwritten, m)
}

// needsNoSync reports whether a write changes no more than the commit index, which can be learned again.
func (g *Group) needsNoSync(m *raftpb.Message) bool {
	if len(m.Entries) > 0 || m.Snapshot != nil {
		return false
	}
	stored := g.log.HardState()
	return m.Term == nil || m.GetTerm() == stored.Term && m.GetVote() == stored.Vote
}

func (g *Group) skipWrite(m *raftpb.Message) {
	if m.Commit != nil {
		g.log.SetCommit(m.GetCommit())
	}
	g.route(m.Responses)
}

func (h *Host) forgetUnwritten(writes []*raftpb.Message) {
	for _, m := range writes {
		h.unwrittenBytes.Add(-entriesBytes(m.Entries))
	}
}

func (g *Group) startWrite() {
	lent := g.lentTo
	g.lentTo = nil
	if g.writing || len(g.unwritten) == 0 {
		return
	}
	// A snapshot is a write by itself.
	n := 1
	for n < len(g.unwritten) && g.unwritten[n].Snapshot == nil && g.unwritten[0].Snapshot == nil {
		n++
	}
	batch := g.unwritten[:n:n]
	g.unwritten, g.writing, g.writeTicks = g.unwritten[n:], true, 0
	hard, entries := g.combine(batch)
	switch {
	case batch[0].Snapshot == nil && g.log.Queue(hard, entries, func(err error) { g.endWrite(batch, err) }):
	case lent != nil:
		*lent = batch
	default:
		go g.write(batch)
	}
}

// combine returns what the disk must hold after all of a batch.
func (g *Group) combine(batch []*raftpb.Message) (hard tlog.HardState, entries []tlog.Entry) {
	hard = g.log.HardState()
	for _, m := range batch {
		if m.Term != nil {
			hard = tlog.HardState{Term: m.GetTerm(), Vote: m.GetVote(), Commit: m.GetCommit()}
		}
		if len(m.Entries) > 0 && len(entries) > 0 { // later entries replace earlier ones
			entries = entries[:max(m.Entries[0].GetIndex(), entries[0].Index)-entries[0].Index]
		}
		entries = slices.Grow(entries, len(m.Entries))
		for _, e := range m.Entries {
			entries = append(entries, fromRaft(e))
		}
	}
	return hard, entries
}

// write is for the batches that the store cannot queue.
func (g *Group) write(batch []*raftpb.Message) {
	hard, entries := g.combine(batch)
	var err error
	snapshot := batch[0].Snapshot
	if snapshot != nil {
		err = g.log.Reset(hard, snapshotEntry(snapshot))
	}
	if err == nil && (snapshot == nil || len(entries) > 0) {
		err = g.log.Write(hard, entries)
	}
	g.endWrite(batch, err)
	g.host.dispatch()
}

func (g *Group) endWrite(batch []*raftpb.Message, err error) {
	g.host.forgetUnwritten(batch)
	if !g.step(func() { g.writing = false; must(err); g.written(batch) }) {
		g.writeEnded()
	}
}

// writeEnded follows a write to the log of a group that has stopped.
func (g *Group) writeEnded() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.writing = false; g.unloading {
		g.forgetWhenWritten(faultPause)
	}
}

func (g *Group) written(batch []*raftpb.Message) {
	g.quietCommit = true
	if snapshot := batch[0].Snapshot; snapshot != nil {
		g.restoreCheckpoint(snapshotEntry(snapshot))
		g.members = membersOf(snapshot.GetMetadata().GetConfState())
		g.storage.clear()
		g.finishBarriers()
		g.announce()
	}
	for _, m := range batch {
		g.storage.add(m.Entries)
		g.route(m.Responses)
	}
	for len(g.unwritten) > 0 && g.needsNoSync(g.unwritten[0]) {
		g.skipWrite(g.unwritten[0])
		g.unwritten = g.unwritten[1:]
	}
	g.sendHeldIfLarge()
	g.settleDoubt()
}
