package raftnode

import (
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/fingerprint"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	// A new leader's messages wait this long for its check. A check that is slower goes on beside them, so that it cannot stall the group.
	checkHoldTime = 200 * time.Millisecond
	// Further messages are dropped meanwhile, and Raft sends them again.
	maxHeldMessages = 16
	checkAttempts   = 3
	// A replica that refuses its leader asks again this often, until it is known whose history gives way.
	recheckPause = time.Second
	// A node checks at most this many leaders at once, which bounds its reads.
	maxLeaderChecks = 16
)

// Conflict reports that replicas of a group have committed different entries. The history of one node gives way.
type Conflict struct {
	Group tlog.ID
	// Index is that of an entry on which they disagree.
	Index uint64
	// Loser is the node whose history gives way. If it is this one, its replica has been stopped for good.
	Loser NodeID
}

// leaderKey is one leader as heard over one link. Two histories can each have a leader with the same id and term.
type leaderKey struct {
	leader   ReplicaID
	term     uint64
	linkedAt time.Time
}

// leaderCheck asks a new leader whether it has the last entry that this replica has applied. The group's lock guards it.
type leaderCheck struct {
	leaderKey
	holding bool
	held    []*raftpb.Message
	refused bool // the leader has another history, or the one before it had and this one has yet to be compared
	told    bool // the refusal has been logged
}

// entryQuery asks for the fingerprint of an entry. The field names travel between nodes, as do those of entryAnswer and Conflict.
type entryQuery struct {
	Group tlog.ID
	Index uint64
}

type entryAnswer struct {
	Entry   fingerprint.Fingerprint
	Replica ReplicaID
	// The rest is zero unless the replica is in memory. LeadsUpTo is its last index, if it is the leader.
	Term, LeadsUpTo uint64
}

// checkLeader reports whether Raft may see a message now. The first messages of each leader wait for its check.
func (g *Group) checkLeader(m *raftpb.Message) bool {
	kind := m.GetType()
	fromLeader := kind == raftpb.MsgApp || kind == raftpb.MsgHeartbeat || kind == raftpb.MsgSnap
	if c := g.check; kind == raftpb.MsgReadIndexResp && c != nil && c.refused {
		return false // The index is one of another history.
	}
	// A leader of an earlier term may well lack committed entries, and Raft turns it away.
	if !fromLeader || m.GetTerm() < g.replica.Term() || m.GetTo() != uint64(g.self()) {
		return true
	}
	leader := ReplicaID(m.GetFrom())
	key := leaderKey{leader, m.GetTerm(), g.host.Peer(leader.Node()).Since}
	if g.check == nil || g.check.leaderKey != key {
		g.startCheck(key)
	}
	c := g.check
	if c.holding && len(c.held) < maxHeldMessages {
		c.held = append(c.held, m)
	}
	return !c.holding && !c.refused
}

func (g *Group) startCheck(key leaderKey) {
	applied := g.replica.Applied()
	// Every history has the entry that founded the group. A replica whose term was lost to damage may hear from a leader older than its log.
	c := &leaderCheck{leaderKey: key, holding: applied > 1 && key.term >= g.log.Term(applied)}
	// After one contradiction, a leader does not get the benefit of the doubt.
	wary := c.holding && g.check != nil && g.check.refused
	c.refused, c.told = wary, wary && g.check.told
	g.check = c
	if c.holding {
		g.host.workers.Go(func() { g.runCheck(c, applied, wary) })
	}
}

// runCheck ends when the leader has been accepted or replaced, or one of the two has given way.
func (g *Group) runCheck(c *leaderCheck, applied uint64, wary bool) {
	timer := time.AfterFunc(checkHoldTime, func() { g.releaseHeld(c) })
	if wary {
		timer.Stop()
	}
	index, answered := g.findContradiction(c.leaderKey, applied)
	timer.Stop()
	for wary && !answered {
		if !g.awaitRecheck(c) {
			return
		}
		index, answered = g.findContradiction(c.leaderKey, applied)
	}
	if index == 0 {
		if wary {
			g.run(func() { c.refused = false })
		}
		g.releaseHeld(c)
		return
	}
	g.run(func() { c.refused, c.holding, c.held = true, false, nil })
	for !g.resolveConflict(c.leader, index) {
		told := true
		g.run(func() { told, c.told = c.told, true })
		if !told {
			g.host.Logger.Error("the leader has another history, and is refused until more replicas answer and show which one stays",
				"log", g.ID(), "leader", c.leader.Node(), "entry", index)
		}
		if !g.awaitRecheck(c) {
			return
		}
	}
}

// awaitRecheck pauses, and reports whether a check is still that of a running group's leader.
func (g *Group) awaitRecheck(c *leaderCheck) (current bool) {
	if backoff.Sleep(g.host.ctx, recheckPause) {
		g.run(func() { current = g.check == c })
	}
	return current
}

// releaseHeld steps the messages that have waited for a check, in order, and then lets others through.
func (g *Group) releaseHeld(c *leaderCheck) {
	defer g.host.dispatch()
	for more := true; more; {
		more = false
		g.step(func() {
			if len(c.held) > 0 {
				g.replica.Receive(c.held[0])
				c.held = c.held[1:]
			}
			more = len(c.held) > 0
			if !more {
				c.holding, c.held = false, nil
			}
		})
	}
}

// findContradiction returns the index of an applied entry that the leader does not have, or 0 if none is known.
func (g *Group) findContradiction(key leaderKey, applied uint64) (index uint64, answered bool) {
	h := g.host
	select {
	case h.checkSlots <- struct{}{}:
		defer func() { <-h.checkSlots }()
	case <-h.ctx.Done():
		return 0, false
	}
	theirs, err := g.askEntry(key.leader, applied)
	switch {
	// A build of cluster version 1 does not know the question, and a replica that has been rebuilt or cut since proves nothing.
	case err != nil || theirs.Replica != key.leader || theirs.Term < key.term:
		return 0, false
	case theirs.Entry.Index != 0 && fingerprint.Take(g.log, theirs.Entry.Index).Contradicts(theirs.Entry):
		return theirs.Entry.Index, true
	case theirs.LeadsUpTo != 0 && theirs.LeadsUpTo < applied:
		return applied, true
	}
	return 0, true
}

func (g *Group) askEntry(replica ReplicaID, index uint64) (answer entryAnswer, err error) {
	for range checkAttempts {
		err = g.host.call(g.host.ctx, replica.Node(), methodFingerprint, entryQuery{g.ID(), index}, &answer)
		if !errors.Is(err, ErrUncertain) {
			break
		}
	}
	return answer, err
}

func (h *Host) fingerprintFor(q entryQuery) (answer entryAnswer) {
	log := h.Store.Log(q.Group)
	if log == nil {
		return answer
	}
	answer.Replica = ReplicaID(log.Replica())
	if g := h.IfLoaded(q.Group); g != nil {
		g.run(func() { answer.Term, answer.LeadsUpTo = g.replica.Term(), g.replica.LeadsUpTo() })
	}
	answer.Entry = fingerprint.Take(log, q.Index)
	return answer
}

// resolveConflict makes the leader give way if most voters have this replica's entry, and gives way itself if at least
// half are known to have the leader's history. It reports false if too few have answered for either.
// If the leader always won, one returning node could put a whole majority out of service.
func (g *Group) resolveConflict(leader ReplicaID, index uint64) (resolved bool) {
	h := g.host
	mine := fingerprint.Take(g.log, index)
	voters := h.withoutExpelled(g.Members().Voters)
	withMe, withLeader := 0, 1
	for _, voter := range voters {
		switch {
		case voter == leader:
		case voter == g.self() || g.hasEntry(voter, mine):
			withMe++
		case g.sharesHistory(voter, leader, index):
			withLeader++
		}
	}
	conflict := Conflict{Group: g.ID(), Index: index, Loser: h.Node}
	switch {
	case g.Err() != nil: // A group that has stopped knows no voters.
		return false
	case 2*withMe > len(voters):
		conflict.Loser = leader.Node()
		// If this is lost, the leader steps down for want of answers, and finds the conflict as a follower.
		_ = h.call(h.ctx, leader.Node(), methodOutvoted, conflict, new(bool))
	case 2*withLeader < len(voters):
		return false
	}
	h.reportConflict(conflict)
	return true
}

func (g *Group) hasEntry(replica ReplicaID, entry fingerprint.Fingerprint) bool {
	theirs, err := g.askEntry(replica, entry.Index)
	return err == nil && theirs.Entry.Confirms(entry)
}

// sharesHistory reports whether the leader has a voter's entry at index, or its last one. The voter's log may end sooner,
// or either may have been trimmed.
func (g *Group) sharesHistory(voter, leader ReplicaID, index uint64) bool {
	for _, at := range []uint64{index, math.MaxUint64} {
		if theirs, err := g.askEntry(voter, at); err == nil && g.hasEntry(leader, theirs.Entry) {
			return true
		}
	}
	return false
}

func (h *Host) outvoted(conflict Conflict) bool {
	go h.reportConflict(conflict)
	return true
}

func (h *Host) reportConflict(conflict Conflict) {
	if h.ctx.Err() != nil {
		return
	}
	if g := h.IfLoaded(conflict.Group); g != nil && conflict.Loser == h.Node {
		g.stop(fmt.Errorf("%w: its history disagrees with that of other replicas at entry %d", ErrNoReplica, conflict.Index))
	}
	if h.OnConflict != nil {
		h.OnConflict(conflict)
	}
}
