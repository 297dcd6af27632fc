package raftnode

import (
	"context"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// doubter guards a replica whose recovery cut something. If that had been
// acknowledged, the replica's vote could elect a leader that lacks it. So it
// neither votes nor campaigns until it has seen the tails of enough other
// replicas to know a floor that any leader must reach.
type doubter struct {
	floor      *entryID
	comparedAt time.Time
}

type entryID struct{ Term, Index uint64 }

func (a entryID) before(b entryID) bool {
	return a.Term < b.Term || a.Term == b.Term && a.Index < b.Index
}

// tail is how one replica's log ends on disk.
type tail struct {
	_       struct{} `cbor:",toarray"`
	Replica ReplicaID
	Last    entryID
	Hard    tlog.HardState
	Doubt   tlog.TailState
	Leading bool
}

func (h *Host) tailOf(id tlog.ID) (t tail) {
	if log := h.Store.Log(id); log != nil {
		t = tail{Replica: ReplicaID(log.Replica()), Last: lastEntry(log), Hard: log.HardState(), Doubt: log.Tail()}
	}
	if g := h.IfLoaded(id); g != nil {
		t.Leading = g.Leader() == h.Node
	}
	return t
}

func lastEntry(log *tlog.Log) entryID {
	_, end := log.Bounds()
	last := max(end.Index, 1) - 1
	return entryID{log.Term(last), last}
}

func (g *Group) tail() entryID { return lastEntry(g.log) }

// free reports whether the replica is in no doubt. If it is, it starts finding out.
func (g *Group) free() bool {
	if g.log.Tail() == tlog.Torn && len(g.members.Voters) == 1 && g.members.Voters[0] == g.self() {
		g.log.TrustTail() // there is nobody to ask
	}
	if g.log.Tail() == tlog.Intact {
		return true
	}
	if time.Since(g.comparedAt) > electionTicks*tickInterval {
		g.comparedAt = time.Now()
		go g.compareTails(g.members.Voters)
	}
	return false
}

func (g *Group) mayVoteFor(candidate entryID) bool {
	return g.free() || g.floor != nil && !candidate.before(*g.floor)
}

func (g *Group) compareTails(voters []ReplicaID) {
	ctx, cancel := context.WithTimeout(g.host.ctx, electionTicks*tickInterval)
	defer cancel()
	var others []tail
	for _, voter := range voters {
		if voter == g.self() {
			continue
		}
		// A founding replica that is not on its node's disk has promised nothing yet.
		if tails, err := g.host.askTails(ctx, voter.Node(), []tlog.ID{g.ID()}); err == nil && (tails[0].Replica == voter || tails[0].Replica == 0) {
			others = append(others, tails[0])
		}
	}
	g.run(func() {
		mine := g.host.tailOf(g.ID())
		if mine.Doubt == tlog.Intact || !enoughTails(mine, others, len(voters)) {
			return
		}
		floor, term := mine.Last, g.hard.Term
		for _, t := range others {
			if term = max(term, t.Hard.Term); floor.before(t.Last) {
				floor = t.Last
			}
		}
		if g.floor == nil {
			g.raiseTerm(term) // a vote may have been lost too
		}
		g.floor, g.campaigned = &floor, false
		g.settleDoubt()
		g.needLeader()
	})
}

// enoughTails reports whether every committed entry is within the longest of these logs.
func enoughTails(mine tail, others []tail, voters int) bool {
	quorum, damaged := voters/2+1, 0
	for _, t := range others {
		if t.Doubt == tlog.Damaged {
			damaged++
		}
	}
	switch {
	case voters == 0:
		return false
	case len(others)-damaged > voters-quorum: // every quorum includes one of them
		return true
	case mine.Doubt == tlog.Damaged:
		damaged++
	case slices.ContainsFunc(others, func(t tail) bool { return t.Leading && t.Hard.Term >= mine.Hard.Term }):
		return true
	}
	return len(others) >= voters-1 && damaged < quorum
}

func (g *Group) settleDoubt() {
	if g.floor != nil && !g.tail().before(*g.floor) {
		g.log.TrustTail()
		g.floor = nil
	}
}

// lostEntries handles a leader that counts on entries this replica no longer
// has. Raft never sends those again, so there must be a new term.
func (g *Group) lostEntries(leaderTerm uint64) {
	if g.free() || g.floor != nil {
		g.raiseTerm(leaderTerm)
	}
}

func (g *Group) raiseTerm(past uint64) {
	must(g.raft.Step(&raftpb.Message{Type: raftpb.MsgForgetLeader.Enum(), From: new(raft.LocalAppendThread), Term: new(past + 1)}))
}

func (h *Host) askTails(ctx context.Context, node NodeID, groups []tlog.ID) (tails []tail, err error) {
	reply, err := h.call(ctx, node, methodTails, encode(groups))
	if err == nil {
		err = cbor.Unmarshal(reply, &tails)
	}
	if err == nil && len(tails) != len(groups) {
		err = tlog.ErrMalformed
	}
	return tails, err
}

func (h *Host) serveTails(request []byte) []byte {
	var groups []tlog.ID
	if cbor.Unmarshal(request, &groups) != nil {
		return nil
	}
	tails := make([]tail, len(groups))
	for i, id := range groups {
		tails[i] = h.tailOf(id)
	}
	return encode(tails)
}

// CatchUp wakes those of the groups in which another node is behind this one.
// Idle groups send nothing, so this is how a node learns what it has missed.
func (h *Host) CatchUp(ctx context.Context, node NodeID, groups []tlog.ID) {
	for ids := range slices.Chunk(groups, 1024) {
		tails, err := h.askTails(ctx, node, ids)
		if err != nil {
			return
		}
		for i, theirs := range tails {
			mine := h.tailOf(ids[i])
			if mine.Doubt == tlog.Intact && !theirs.Last.before(mine.Last) && theirs.Hard.Commit >= mine.Last.Index {
				continue
			}
			if g, err := h.Group(ids[i]); err == nil {
				g.run(func() { g.free() })
				g.Wake()
			}
		}
	}
}
