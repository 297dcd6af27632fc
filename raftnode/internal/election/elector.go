// Package election decides when a replica campaigns, and to whom a leader hands over.
//
// An idle group is not ticked, so Raft's own election timer stands still. A follower trusts its leader
// for as long as the leader's node is alive, and an election starts when a request finds no leader.
package election

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// A woken group is ticked for long enough that Raft's own election timer fires.
	wakeTicks = 2*rawnode.ElectionTicks + 2
	// A leader with news for its followers is ticked for long enough to send them a heartbeat.
	announceTicks = 2 * rawnode.HeartbeatTicks
	// Replicas that would campaign together take turns of this length.
	turnTicks = 2
)

// Replica is what an elector needs to know of the rest of its replica.
type Replica interface {
	// Fit reports whether the replica's log and disk allow it to lead.
	Fit() bool
	// DiskIdle reports whether all of Raft's writes are durable and all committed entries are applied.
	DiskIdle() bool
	// Send sends a message to another replica.
	Send(m *raftpb.Message)
}

// Elector holds one replica's election timers.
type Elector struct {
	node    *rawnode.Node
	log     *tlog.Log
	replica Replica
	// The replica does not campaign before this time, unless it is the only voter.
	distrustedUntil time.Time

	awakeTicks int // the group is ticked this many more times, even with nothing else to do
	campaignIn int // the ticks until a campaign, plus one; 0 if none is planned
	campaigned bool
}

// New returns an elector with no campaign planned.
func New(node *rawnode.Node, log *tlog.Log, replica Replica, distrustedUntil time.Time) *Elector {
	return &Elector{node: node, log: log, replica: replica, distrustedUntil: distrustedUntil}
}

// Awake reports whether the group has been woken and has ticks left.
func (e *Elector) Awake() bool { return e.awakeTicks > 0 }

// Planned reports whether a campaign is planned.
func (e *Elector) Planned() bool { return e.campaignIn > 0 }

// StartTimer keeps the group ticking for a whole election timeout.
func (e *Elector) StartTimer() { e.awakeTicks = wakeTicks }

// Announce keeps a leader ticking until it has sent a heartbeat.
func (e *Elector) Announce() { e.awakeTicks = max(e.awakeTicks, announceTicks) }

// AllowCampaign lets NeedLeader plan another campaign. Until then, retries are left to Raft's timer.
func (e *Elector) AllowCampaign() { e.campaigned = false }

// Follow stops the timers, because another replica leads.
func (e *Elector) Follow() {
	e.awakeTicks = 0
	e.campaignIn = 0
	e.campaigned = false
}

// NeedLeader plans a campaign if there is no live leader.
func (e *Elector) NeedLeader() {
	if e.node.LiveLeader() != 0 {
		return
	}
	e.StartTimer()
	if e.campaignIn > 0 || e.campaigned {
		return
	}
	e.campaignIn = 1
	if e.node.Lead != 0 {
		// The other followers have just lost their leader too. Taking turns avoids a split vote.
		e.campaignIn += turnTicks * e.rank()
		fault.Must(e.node.ForgetLeader())
	}
}

// rank is this replica's place among the live voters.
func (e *Elector) rank() (rank int) {
	for _, voter := range e.node.Members.Voters {
		if voter < e.node.Self && e.node.Peers.Peer(voter.Node()).Live {
			rank++
		}
	}
	return rank
}

// CallForElection is how a replica with no vote gets a leader. The voters may be idle, and trust a
// leader that has stepped down. Raft gives a learner no way to tell them, so it sends a made-up
// pre-vote for an empty log. Nobody can grant that, but it wakes the voters, or the leader if there is one.
func (e *Elector) CallForElection() {
	if e.node.IsVoter() {
		return
	}
	for _, voter := range e.node.Members.Voters {
		e.replica.Send(&raftpb.Message{Type: raftpb.MsgPreVote.Enum(), From: new(uint64(e.node.Self)), To: new(uint64(voter)), Term: new(e.node.Hard.Term + 1)})
	}
}

// CampaignIfDue starts the planned campaign when its time has come, and reports whether it did.
func (e *Elector) CampaignIfDue() bool {
	if e.campaignIn != 1 || !e.replica.DiskIdle() {
		return false
	}
	e.campaignIn = 0
	if e.node.LiveLeader() != 0 || !e.MayLead() {
		return false
	}
	e.campaigned = true
	fault.Must(e.node.Campaign())
	return true
}

// MayLead reports whether the replica may campaign.
func (e *Elector) MayLead() bool {
	reluctant := e.node.Peers.Peer(e.node.Self.Node()).Leaving || time.Now().Before(e.distrustedUntil)
	return e.replica.Fit() && (!reluctant || e.node.SingleVoter())
}

// Tick advances the elector's timers and Raft's.
func (e *Elector) Tick() {
	e.awakeTicks = max(e.awakeTicks-1, 0)
	if e.campaignIn > 1 {
		e.campaignIn--
	}
	if e.node.IsLeader() || e.MayLead() {
		e.node.Tick()
	} else {
		e.node.TickQuiesced() // This lets the leader's lease run out with no campaign.
	}
}

// RepeatPreVote asks again, because those who refused may since have noticed
// the leader's silence. That is harmless, and sooner than Raft's timer.
func (e *Elector) RepeatPreVote() {
	if e.node.Role == raft.StatePreCandidate && e.MayLead() {
		fault.Must(e.node.Campaign())
	}
}

// HearCandidate wakes the replica for a vote or pre-vote request, before Raft sees it.
func (e *Elector) HearCandidate(request *raftpb.Message) {
	if e.node.IsLeader() {
		// The candidate has merely not heard from this idle leader.
		e.Announce()
		e.node.SendHeartbeats()
		return
	}
	// An idle follower's clock stands still, so Raft would trust its leader for ever.
	leader := e.node.LiveLeader()
	if leader == 0 || request.GetFrom() == uint64(e.node.Lead) || e.node.Peers.Peer(leader).Leaving {
		fault.Must(e.node.ForgetLeader())
	}
	e.StartTimer()
	if leader != 0 {
		return
	}
	e.learnCommit(entry.ID{Term: request.GetRejectHint(), Index: request.GetCommit()}, request.GetTerm()-1)
	behind := LastEntryOf(request).Before(entry.Last(e.log))
	forVote := request.GetType() == raftpb.MsgVote
	switch {
	case forVote && e.node.Role == raft.StateCandidate && request.GetTerm() == e.node.Hard.Term:
		// The vote may be split, and Raft's timer would take up to a second. If either wins, its first message cancels this.
		e.campaignIn = 1 + turnTicks*(1+e.rank())
	case forVote && !behind && request.GetTerm() > e.node.Hard.Term:
		// This replica is about to give its vote, and a campaign of its own would unseat the winner.
		e.campaignIn = 0
		e.campaigned = true
	case behind && e.campaignIn == 0 && !e.campaigned:
		e.campaignIn = 1 + e.rank()
	}
}

// LastEntryOf returns the end of a candidate's log.
func LastEntryOf(request *raftpb.Message) entry.ID {
	return entry.ID{Term: request.GetLogTerm(), Index: request.GetIndex()}
}

// AttachCommit puts this replica's last committed entry into its pre-vote request, for learnCommit.
// The index and term travel in Commit and RejectHint, which Raft does not use in that message.
func (e *Elector) AttachCommit(request *raftpb.Message) {
	request.Commit = new(e.node.Hard.Commit)
	request.RejectHint = new(e.log.Term(e.node.Hard.Commit))
}

// learnCommit takes a candidate's word that an entry is committed. A learner with the longest log may not
// know that its own promotion has committed, and in plain Raft only a leader could tell it. It would
// neither campaign nor vote for a shorter log, so the others, who now need its vote, could elect nobody.
//
// The made-up message makes this replica a follower. So it must not end a candidacy, and it leaves a pre-candidate free to try again.
func (e *Elector) learnCommit(committed entry.ID, candidateTerm uint64) {
	if e.node.Role == raft.StateCandidate {
		return
	}
	if committed.Index > e.node.Hard.Commit && committed.Term != 0 && e.replica.DiskIdle() && e.log.Term(committed.Index) == committed.Term {
		e.node.CommitTo(committed.Index, candidateTerm)
		e.campaigned = false
	}
}
