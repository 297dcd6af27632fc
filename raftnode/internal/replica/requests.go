package replica

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/callback"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/raftnode/internal/membership"
	"github.com/tlogfs/tlogfs/raftnode/internal/proposal"
)

// Propose queues a proposal if this replica leads or may be about to, and otherwise refuses it.
func (r *Replica) Propose(p proposal.Proposal) {
	leader := r.node.LiveLeader()
	mayDecide := leader == r.node.Self.Node() || leader == 0 && r.node.IsVoter()
	if !mayDecide || r.proposals.Full() {
		r.refuse(p.Done, leader)
		return
	}
	r.proposals.Add(p)
	r.needLeader()
}

// Barrier answers done once the replica has applied all that is committed now.
func (r *Replica) Barrier(done callback.Func) {
	if r.node.LiveLeader() == 0 && !r.node.IsVoter() {
		r.refuse(done, 0)
		return
	}
	r.barriers.Add(done)
	r.needLeader()
}

func (r *Replica) refuse(done callback.Func, leader cluster.NodeID) {
	if leader == 0 {
		r.elector.CallForElection()
	}
	r.callbacks.Add(done, nil, cluster.NotLeaderError{Leader: leader})
}

// Reconcile takes one step towards the wanted members. If it asks
// for a flush, they count as reached only once the log has been flushed.
func (r *Replica) Reconcile(want cluster.Members) (reached, flush bool) {
	switch r.reconciler.Step(want) {
	case membership.LeaderMustGo:
		r.HandOff()
	case membership.ReachedUnsaved:
		r.log.SetCommit(r.node.Applied)
		return true, true
	case membership.Reached:
		return true, false
	case membership.Unfinished:
	}
	return false, false
}

// ConfirmMembers takes one step towards a majority knowing that the present members are committed, and reports whether it does.
func (r *Replica) ConfirmMembers() bool { return r.reconciler.Confirm() }

// decideProposals turns queued proposals into entries, and reports whether it did anything.
// It waits for the previous write, so that the proposals that arrive during one sync share the next.
func (r *Replica) decideProposals() bool {
	undecided := r.proposals.Undecided()
	if undecided == 0 || !r.node.Leading || !r.writes.Idle() || r.node.BasicStatus().LeadTransferee != raft.None {
		return false
	}
	// The leadership moves to a node that has lately made all the appends, so that it need not forward them.
	if successor := r.writer.Successor(r.node); successor != 0 {
		r.transferTo(successor)
		return true
	}
	if placeholders := r.proposals.Decide(decider{r}, r.node.Last, r.node.Applied); len(placeholders) > 0 {
		fault.Must(r.node.Step(&raftpb.Message{Type: raftpb.MsgProp.Enum(), From: new(uint64(r.node.Self)), Entries: placeholders}))
		rd := r.node.Ready()
		r.proposals.Fill(rd.Entries)
		r.handleReady(&rd)
	}
	return r.proposals.Undecided() < undecided
}

// decider is the replica as its proposal queue sees it.
type decider struct{ r *Replica }

func (d decider) Decide(p proposal.Proposal) (payload []byte, answer any) {
	payload, answer = d.r.machine.Decide(p.Payload, d.r.node.Members.Voters)
	if payload != nil {
		d.r.writer.Count(p.Origin)
	}
	return payload, answer
}

func (d decider) Answer(done callback.Func, answer any, index uint64) {
	d.r.barriers.AddDecision(done, answer, index)
}

func (d decider) SegmentBytes() int64 { return d.r.machine.SegmentBytes() }
func (d decider) Checkpoint() []byte  { return d.r.applier.Checkpoint().Payload(d.r.log) }
