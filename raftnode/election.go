package raftnode

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

const (
	// A woken group is ticked for long enough that Raft's own election timer fires.
	wakeTicks = 2*electionTicks + 2
	// Requests that have got nowhere for this long are refused, so that their senders look elsewhere.
	stallTicks = 3 * electionTicks
	// A leader hands off when one write takes this long.
	stuckTicks = 2 * electionTicks

	// Leadership follows a writer that has had the log to itself for this many entries and this long.
	followEntries = 16
	followAfter   = 500 * time.Millisecond
)

type election struct {
	ticking         bool
	awakeTicks      int // left, whatever else there is to do
	stalledTicks    int
	campaignIn      int // ticks, plus one; 0 if no campaign is planned
	campaigned      bool
	origin          origin
	distrustedUntil time.Time
}

// origin is the node that the latest entries all came from.
type origin struct {
	node    NodeID
	entries int
	since   time.Time
}

// Wake makes sure that the group has a leader, and that the leader looks after its followers.
// A replica with no vote asks the voters to hold the election.
func (g *Group) Wake() {
	g.run(func() {
		g.needLeader()
		if g.Leader() == 0 {
			g.callForElection()
		}
		if g.role == raft.StateLeader {
			g.awakeTicks = max(g.awakeTicks, 2*heartbeatTicks)
		}
	})
}

// DistrustLeader starts Raft's election timer even though the leader's node is alive, because it does not answer.
func (g *Group) DistrustLeader() { g.run(func() { g.awakeTicks = wakeTicks; g.needLeader() }) }

// canElect reports whether a request may as well wait here for an election.
func (g *Group) canElect() bool { return slices.Contains(g.members.Voters, g.self()) }

// callForElection is how a replica with no vote gets a leader. The voters may be idle, and trust
// one that has stepped down. A pre-vote that nobody could grant wakes them, or the leader if there is one.
func (g *Group) callForElection() {
	if g.canElect() {
		return
	}
	for _, voter := range g.members.Voters {
		g.send(&raftpb.Message{Type: raftpb.MsgPreVote.Enum(), From: new(uint64(g.self())), To: new(uint64(voter)), Term: new(g.hard.Term + 1)})
	}
}

func (g *Group) needLeader() {
	g.lastUsed = time.Now()
	if g.Leader() != 0 {
		return
	}
	g.awakeTicks = wakeTicks
	if g.campaignIn > 0 || g.campaigned {
		return
	}
	g.campaignIn = 1
	if g.lead.Load() != raft.None {
		// The other followers have just lost their leader too. Taking turns avoids a split vote.
		g.campaignIn += 2 * g.rank()
		must(g.raft.ForgetLeader())
	}
}

// rank is this replica's place among the live voters.
func (g *Group) rank() (rank int) {
	for _, voter := range g.members.Voters {
		if voter < g.self() && g.host.Live(voter.Node()) {
			rank++
		}
	}
	return rank
}

func (g *Group) campaignIfDue() bool {
	if g.campaignIn != 1 || g.writing || len(g.unwritten) > 0 {
		return false
	}
	g.campaignIn = 0
	if g.Leader() != 0 || !g.mayLead() {
		return false
	}
	g.campaigned = true
	must(g.raft.Campaign())
	return true
}

func (g *Group) mayLead() bool {
	unfit := g.host.leaving.Load() || time.Now().Before(g.distrustedUntil)
	return g.free() && (!unfit || len(g.members.Voters) == 1) && !g.stuck()
}

func (g *Group) stuck() bool { return g.writing && g.writeTicks >= stuckTicks }

// hearCandidate reports whether Raft should see a request for a vote.
func (g *Group) hearCandidate(m *raftpb.Message) bool {
	if g.role == raft.StateLeader {
		// The candidate has merely not heard from this idle leader.
		g.awakeTicks = max(g.awakeTicks, 2*heartbeatTicks)
		must(g.raft.Step(&raftpb.Message{Type: raftpb.MsgBeat.Enum(), From: new(raft.LocalAppendThread)}))
		return true
	}
	// An idle follower's clock stands still, so Raft would trust its leader for ever.
	leader := g.Leader()
	if leader == 0 || m.GetFrom() == g.lead.Load() || g.host.Peer(leader).Leaving {
		must(g.raft.ForgetLeader())
	}
	if g.awakeTicks = wakeTicks; leader == 0 {
		g.learnCommit(entryID{m.GetRejectHint(), m.GetCommit()})
	}
	theirs := entryID{m.GetLogTerm(), m.GetIndex()}
	if leader == 0 && theirs.before(g.tail()) && g.campaignIn == 0 && !g.campaigned {
		g.campaignIn = 1 + g.rank()
	}
	return g.mayVoteFor(theirs)
}

// learnCommit takes a candidate's word for an entry that is committed. A learner with the
// longest log may not have heard of its own promotion, and only a leader could otherwise
// tell it: it would neither campaign nor vote for the others, who now need its vote.
func (g *Group) learnCommit(committed entryID) {
	if committed.Index <= g.hard.Commit || committed.Term == 0 || g.writing || len(g.unwritten) > 0 || g.log.Term(committed.Index) != committed.Term {
		return
	}
	must(g.raft.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: new(nobody), Term: new(g.hard.Term), Commit: &committed.Index}))
	must(g.raft.ForgetLeader())
}

func (g *Group) requestsPending() bool { return len(g.queued) > 0 || g.barriersPending() }

// busy reports whether the group needs ticks.
func (g *Group) busy() bool {
	if g.requestsPending() || g.campaignIn > 0 {
		return true
	}
	if g.role != raft.StateLeader {
		return g.awakeTicks > 0
	}
	busy := g.applied != g.last || g.awakeTicks > 0 && len(g.members.Voters)+len(g.members.Learners) > 1
	if !busy && len(g.members.Voters)+len(g.members.Learners) > 1 {
		g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			node := ReplicaID(id).Node()
			busy = busy || p.Match < g.last && g.host.Live(node) && !g.host.Full(node)
		})
	}
	return busy
}

func (g *Group) tick() {
	if !g.busy() {
		g.ticking, g.campaigned, g.stalledTicks = false, false, 0
		g.host.setAwake(g, false)
		g.storage.clear()
		return
	}
	g.awakeTicks = max(g.awakeTicks-1, 0)
	g.writeTicks++
	if g.campaignIn > 1 {
		g.campaignIn--
	}
	if g.role == raft.StateLeader || g.mayLead() {
		g.raft.Tick()
	} else {
		g.raft.TickQuiesced() // lets the leader's lease run out, with no campaign
	}
	if g.stalledTicks++; !g.requestsPending() || g.ready && !g.stuck() {
		g.stalledTicks = 0
	} else if g.stalledTicks >= stallTicks {
		g.failQueued(NotLeaderError{})
		g.failBarriers(NotLeaderError{})
		g.callForElection()
	}
	// Those who said no may have noticed the leader's silence since. Asking again is harmless, and sooner than Raft's timer.
	if g.role == raft.StatePreCandidate && g.stalledTicks%heartbeatTicks == 1 && g.mayLead() {
		must(g.raft.Campaign())
	}
	g.tickBarriers()
	if g.requestsPending() {
		g.needLeader()
	}
	if g.role != raft.StateLeader {
		return
	}
	g.campaigned = false
	g.chooseSpares()
	if g.stuck() || g.ID() != SystemGroup && g.host.Full(g.host.Node) {
		g.handOff()
	}
}

// handOff asks the follower that is furthest on to lead, and reports whether there was one.
func (g *Group) handOff() bool {
	var best ReplicaID
	var bestMatch uint64
	if g.role == raft.StateLeader {
		g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			if g.canTakeOver(ReplicaID(id), &p) && p.Match >= bestMatch {
				best, bestMatch = ReplicaID(id), p.Match
			}
		})
	}
	if best != 0 {
		g.transferTo(best)
	}
	return best != 0
}

func (g *Group) canTakeOver(replica ReplicaID, p *tracker.Progress) bool {
	peer := g.host.Peer(replica.Node())
	return replica != g.self() && !p.IsLearner && p.State == tracker.StateReplicate && peer.Live && !peer.Leaving && !peer.Full
}

func (g *Group) transferTo(replica ReplicaID) {
	g.awakeTicks, g.origin = wakeTicks, origin{} // Raft gives up a transfer only on a tick
	g.setSpares(nil)
	g.raft.TransferLeader(uint64(replica))
}

func (g *Group) countOrigin(node NodeID) {
	if node != g.origin.node {
		g.origin = origin{node: node, since: time.Now()}
	}
	g.origin.entries++
}

// followWriter moves leadership to the writer's node, and reports whether it tried.
func (g *Group) followWriter() (moved bool) {
	o := g.origin
	if o.node == 0 || o.node == g.host.Node || o.entries < followEntries || time.Since(o.since) < followAfter {
		return false
	}
	i := slices.IndexFunc(g.members.Voters, func(r ReplicaID) bool { return r.Node() == o.node })
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		moved = moved || i >= 0 && ReplicaID(id) == g.members.Voters[i] && g.canTakeOver(ReplicaID(id), &p) && p.Next > g.last
	})
	if moved {
		g.transferTo(g.members.Voters[i])
	}
	return moved
}
