package raftnode

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// Status is a group as one replica sees it.
type Status struct {
	Members Members
	// Leading says that this replica leads and takes proposals.
	Leading bool
	// Unapplied says that the log ends in entries whose fate this replica does not know.
	Unapplied bool
	// Lag is how many committed entries each replica lacks. Only the leader knows.
	Lag map[ReplicaID]uint64
}

// Status describes the group.
func (g *Group) Status() (s Status) {
	g.run(func() {
		s = Status{Members: g.members, Leading: g.ready, Unapplied: g.applied < g.last}
		if g.ready {
			s.Lag = g.lag()
		}
	})
	return s
}

// Members returns the group's replicas as this one knows them.
func (g *Group) Members() (members Members) {
	g.run(func() { members = g.members })
	return members
}

// Votes reports whether this replica has a vote, as far as it knows.
func (g *Group) Votes() (votes bool) {
	g.run(func() { votes = g.canElect() })
	return votes
}

// DropBefore deletes the segments before the checkpoint at index, once that has been applied.
func (g *Group) DropBefore(index uint64) error {
	g.run(func() { index = min(index, g.applied) })
	if err := g.Err(); err != nil {
		return err
	}
	return g.log.DropBefore(index)
}

func (g *Group) lag() map[ReplicaID]uint64 {
	lag := map[ReplicaID]uint64{}
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		lag[ReplicaID(id)] = g.applied - min(p.Match, g.applied)
	})
	return lag
}

// Reconcile takes one step towards the wanted members, if this replica leads, and reports whether
// they have been reached. A voter joins as a learner, and none leaves until all that are wanted vote.
// Raft drops a change it dislikes without a word, so each step is chosen from what is observed.
func (g *Group) Reconcile(want Members) (reached bool) {
	var save bool
	g.run(func() {
		if !g.ready || g.configIndex > g.applied {
			return
		}
		kind, replica, waiting := g.nextChange(want)
		switch {
		case replica == 0:
			if reached = !waiting; reached && g.membersUnsaved {
				g.log.SetCommit(g.applied)
				save, g.membersUnsaved = true, false
			}
		case replica == g.self():
			g.handOff()
		default:
			if g.raft.ProposeConfChange(singleChange(kind, replica)) == nil {
				g.configIndex = g.last + 1
			}
		}
	})
	// The caller may now delete the replicas that have left. A restart that forgot they had would wait for their votes.
	return reached && (!save || g.log.Flush() == nil)
}

func singleChange(kind raftpb.ConfChangeType, replica ReplicaID) *raftpb.ConfChangeV2 {
	return &raftpb.ConfChangeV2{Changes: []*raftpb.ConfChangeSingle{{Type: kind.Enum(), NodeId: new(uint64(replica))}}}
}

func (g *Group) nextChange(want Members) (kind raftpb.ConfChangeType, replica ReplicaID, waiting bool) {
	for _, learner := range g.members.Learners {
		if !want.Has(learner) {
			return raftpb.ConfChangeRemoveNode, learner, false
		}
	}
	for _, wanted := range slices.Concat(want.Voters, want.Learners) {
		if !g.members.Has(wanted) {
			return raftpb.ConfChangeAddLearnerNode, wanted, false
		}
	}
	for _, learner := range g.members.Learners {
		if slices.Contains(want.Voters, learner) {
			if g.caughtUp(learner) && g.host.MajorityLive(append(slices.Clone(g.members.Voters), learner)) {
				return raftpb.ConfChangeAddNode, learner, false
			}
			waiting = true
		}
	}
	if waiting {
		return 0, 0, true
	}
	// The dead go first and the leader last.
	var leaving ReplicaID
	for _, voter := range g.members.Voters {
		if !slices.Contains(want.Voters, voter) && (leaving == 0 || leaving == g.self() || !g.host.Live(voter.Node())) {
			leaving = voter
		}
	}
	switch rest := slices.DeleteFunc(slices.Clone(g.members.Voters), func(r ReplicaID) bool { return r == leaving }); {
	case leaving == 0 || !g.host.MajorityLive(rest):
		return 0, 0, leaving != 0
	case want.Has(leaving):
		return raftpb.ConfChangeAddLearnerNode, leaving, false
	default:
		return raftpb.ConfChangeRemoveNode, leaving, false
	}
}

func (g *Group) caughtUp(replica ReplicaID) (caughtUp bool) {
	// Under load a follower is always a little behind, so it need only have what was applied at the last look.
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if ReplicaID(id) == replica {
			caughtUp = p.State == tracker.StateReplicate && p.Match >= max(g.reconciledAt, g.configIndex)
		}
	})
	g.reconciledAt = g.applied
	return caughtUp && g.host.Live(replica.Node())
}
