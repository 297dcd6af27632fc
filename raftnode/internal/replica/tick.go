package replica

import (
	"go.etcd.io/raft/v3/tracker"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/deferral"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
)

// Requests that have made no progress for this long are refused, so that their senders look elsewhere.
const stallTicks = 3 * rawnode.ElectionTicks

// Tick is the event that rawnode.TickInterval has passed. It returns false when the replica has become idle.
func (r *Replica) Tick() bool {
	if r.barriers.TakePassed() {
		r.stalledTicks = 0
	}
	if !r.needsTicks() {
		r.ticking = false
		r.stalledTicks = 0
		r.elector.AllowCampaign()
		r.storage.Clear()
		return false
	}
	r.writes.Tick()
	r.elector.Tick()
	r.tickRequests()
	if r.node.IsLeader() {
		r.tickLeader()
	}
	return true
}

func (r *Replica) tickRequests() {
	r.stalledTicks++
	if !r.requestsPending() || r.node.Leading && !r.writes.Stuck() {
		r.stalledTicks = 0
	}
	if r.stalledTicks >= stallTicks {
		r.proposals.FailUndecided(cluster.NotLeaderError{})
		r.barriers.Fail(cluster.NotLeaderError{})
		r.elector.CallForElection()
	}
	if r.stalledTicks%rawnode.HeartbeatTicks == 1 {
		r.elector.RepeatPreVote()
	}
	r.barriers.Tick()
	if r.requestsPending() {
		r.needLeader()
	}
}

func (r *Replica) tickLeader() {
	r.elector.AllowCampaign()
	var healthy []deferral.Candidate
	r.node.EachProgress(func(id cluster.ReplicaID, p tracker.Progress) {
		if r.node.HealthyFollower(id, p) {
			healthy = append(healthy, deferral.Candidate{Replica: id, Match: p.Match})
		}
	})
	r.outbox.deferred.Choose(healthy, len(r.node.Members.Voters))
	if r.writes.Stuck() || !r.node.System && r.node.Peers.Peer(r.node.Self.Node()).Full {
		r.HandOff()
	}
}

func (r *Replica) requestsPending() bool { return r.proposals.Undecided() > 0 || r.barriers.Pending() }

func (r *Replica) needsTicks() bool {
	node := r.node
	switch {
	case r.requestsPending() || r.elector.Planned():
		return true
	case !node.IsLeader():
		return r.elector.Awake()
	case node.Applied != node.Last:
		return true
	case len(node.Members.Voters)+len(node.Members.Learners) <= 1:
		return false
	case r.elector.Awake():
		return true
	}
	followerBehind := false
	node.EachProgress(func(id cluster.ReplicaID, p tracker.Progress) {
		if peer := node.Peers.Peer(id.Node()); p.Match < node.Last && peer.Live && !peer.Full {
			followerBehind = true
		}
	})
	return followerBehind
}
