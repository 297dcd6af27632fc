package replica

import (
	"time"

	"go.etcd.io/raft/v3/tracker"

	"github.com/tlogfs/tlogfs/raftnode/internal/barrier"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
)

// Status is a group as one replica sees it.
type Status struct {
	Members cluster.Members
	// Leading says that this replica leads and takes proposals.
	Leading bool
	// Unapplied says that the log ends in entries that this replica has not applied, and that may never commit.
	Unapplied bool
	// Lag is how many committed entries each replica lacks. Only the leader knows.
	Lag map[cluster.ReplicaID]uint64
}

// Status describes the group.
func (r *Replica) Status() Status {
	node := r.node
	status := Status{Members: node.Members, Leading: node.Leading, Unapplied: node.Applied < node.Last}
	if node.Leading {
		status.Lag = map[cluster.ReplicaID]uint64{}
		node.EachProgress(func(id cluster.ReplicaID, p tracker.Progress) {
			status.Lag[id] = node.Applied - min(p.Match, node.Applied)
		})
	}
	return status
}

// Members returns the group's replicas as this one knows them.
func (r *Replica) Members() cluster.Members { return r.node.Members }

// Lead is the leader according to Raft, or 0. Its node may be dead.
func (r *Replica) Lead() cluster.ReplicaID { return r.node.Lead }

// Applied is the index of the last entry applied.
func (r *Replica) Applied() uint64 { return r.node.Applied }

// Term is the replica's present term.
func (r *Replica) Term() uint64 { return r.node.Hard.Term }

// LeadsUpTo is the index of the last entry, durable or not, if this replica is the leader, and otherwise 0.
func (r *Replica) LeadsUpTo() uint64 {
	if !r.node.IsLeader() {
		return 0
	}
	return r.node.Last
}

// Current reports whether a proof shows that this replica has applied all that was committed when the proof was made.
func (r *Replica) Current(proof barrier.LeaderProof) bool {
	return barrier.Proves(proof, r.node) && r.node.Applied == r.node.Hard.Commit
}

// Ticking reports whether the replica is in use.
func (r *Replica) Ticking() bool { return r.ticking }

// LastUsed is when the replica last had a request or a write.
func (r *Replica) LastUsed() time.Time { return r.lastUsed }
