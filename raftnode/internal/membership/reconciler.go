package membership

import (
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
)

// Outcome is what a step of reconciling leaves to its caller.
type Outcome uint8

// The outcomes of a step.
const (
	// Unfinished asks for another step later.
	Unfinished Outcome = iota
	// LeaderMustGo asks for a transfer of leadership, because the leader is the next to leave.
	LeaderMustGo
	// ReachedUnsaved is Reached, except that the disk may not yet say that the last change is committed.
	ReachedUnsaved
	// Reached says that the group has the wanted members.
	Reached
)

// Reconciler proposes a leader's changes of members.
type Reconciler struct {
	node *rawnode.Node

	proposedAt uint64 // the index of the last change proposed
	checkedAt  uint64 // what was applied when a learner was last checked
	unsaved    bool
	confirming bool // the last change proposed is that of Confirm
}

// NewReconciler returns the reconciler of a node.
func NewReconciler(node *rawnode.Node) *Reconciler { return &Reconciler{node: node} }

// Lead forgets what the replica did in earlier terms.
func (r *Reconciler) Lead() {
	r.proposedAt, r.confirming = 0, false
	r.checkedAt = r.node.Applied
}

// Applied notes that a change of members has been applied.
func (r *Reconciler) Applied() { r.unsaved = r.unsaved || !r.confirming }

// Step takes one step towards the wanted members, if the replica leads. Raft drops a change that
// it dislikes without an error, so each step is chosen from the members that are observed.
func (r *Reconciler) Step(want cluster.Members) Outcome {
	if !r.node.Leading || r.proposedAt > r.node.Applied {
		return Unfinished
	}
	step, reached := next(r.node.Members, want, r.node.Self, r.node.Peers, r.caughtUp)
	switch {
	case reached && r.unsaved:
		r.unsaved = false
		return ReachedUnsaved
	case reached:
		return Reached
	case step.replica == r.node.Self:
		return LeaderMustGo
	case step.replica != 0:
		r.propose(step, false)
	}
	return Unfinished
}

// Confirm reports whether a majority has stored that the present members are committed. A follower stores the
// commit index only with a later entry, so the leader proposes a change that changes nothing.
func (r *Reconciler) Confirm() bool {
	if !r.node.Leading || r.proposedAt > r.node.Applied {
		return false
	}
	confirmed := r.confirming
	if !confirmed {
		r.propose(change{raftpb.ConfChangeAddNode, r.node.Self}, true)
	}
	return confirmed
}

func (r *Reconciler) propose(step change, confirming bool) {
	if err := r.node.ProposeConfChange(rawnode.SingleChange(step.kind, step.replica)); err == nil {
		r.proposedAt, r.confirming = r.node.Last+1, confirming
	}
}

// caughtUp asks only for what was applied at the last check, because under load a follower is always a little behind.
func (r *Reconciler) caughtUp(learner cluster.ReplicaID) (caughtUp bool) {
	r.node.EachProgress(func(id cluster.ReplicaID, p tracker.Progress) {
		if id == learner {
			caughtUp = p.State == tracker.StateReplicate && p.Match >= max(r.checkedAt, r.proposedAt)
		}
	})
	r.checkedAt = r.node.Applied
	return caughtUp && r.node.Peers.Peer(learner.Node()).Live
}
