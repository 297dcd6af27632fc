package replica

import (
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/election"
	"github.com/tlogfs/tlogfs/raftnode/internal/suspect"
)

// Wake makes sure that the group has a leader, and that the leader looks after its followers.
func (r *Replica) Wake() {
	r.needLeader()
	if r.node.LiveLeader() == 0 {
		r.elector.CallForElection()
	}
	if r.node.IsLeader() {
		r.elector.Announce()
	}
}

// DistrustLeader starts Raft's election timer even if the leader's node is alive.
func (r *Replica) DistrustLeader() {
	r.elector.StartTimer()
	r.needLeader()
}

func (r *Replica) needLeader() {
	r.lastUsed = time.Now()
	r.elector.NeedLeader()
}

func (r *Replica) takeLead() {
	_, live := r.log.Segments()
	r.node.Leading = true
	r.ledTerm = r.node.Hard.Term
	r.proposals.Lead(live.End.Byte)
	r.reconciler.Lead()
	r.machine.Lead()
}

// HandOff asks a leader's best follower to take over, and reports whether there was one.
func (r *Replica) HandOff() bool {
	successor := election.Successor(r.node)
	if successor != 0 {
		r.transferTo(successor)
	}
	return successor != 0
}

func (r *Replica) transferTo(successor cluster.ReplicaID) {
	r.elector.StartTimer() // Raft gives up a transfer only on a tick.
	r.writer = election.Writer{}
	r.outbox.deferred.Reset()
	r.node.TransferLeader(uint64(successor))
}

// CheckTail starts a comparison of tails if this replica's is suspect.
func (r *Replica) CheckTail() { r.guard.Trusted(r.node.Members.Voters) }

// HasLed reports whether the replica has led in its present term, and all that it appended then is on its disk.
func (r *Replica) HasLed() bool {
	return r.ledTerm != 0 && r.ledTerm == r.node.Hard.Term && r.writes.Idle()
}

// TailsFetched is the event that Work.CompareTails asked for. The group had so many voters when the fetch began.
func (r *Replica) TailsFetched(others []suspect.Tail, voters int) {
	raiseTerm := func(past uint64) { r.node.RaiseTerm(max(past, r.node.Hard.Term)) }
	if r.guard.Compare(suspect.TailOf(r.log), others, voters, raiseTerm) {
		r.elector.AllowCampaign()
		r.needLeader()
	}
}

// candidate is the replica as its elector sees it.
type candidate struct{ r *Replica }

// Fit is false while entries wait to be read, because Raft reads all unapplied entries before it campaigns, and panics if it gets none.
func (c candidate) Fit() bool {
	return c.r.guard.Trusted(c.r.node.Members.Voters) && !c.r.writes.Stuck() && !c.r.applyWaits
}

func (c candidate) DiskIdle() bool         { return c.r.writes.Idle() && !c.r.applyWaits }
func (c candidate) Send(m *raftpb.Message) { c.r.outbox.send(m) }
