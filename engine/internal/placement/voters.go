package placement

import (
	"cmp"
	"slices"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

const maxCatalogVoters = 5

// fitness orders the nodes that could vote on the catalogue, best first.
type fitness uint8

const (
	voterWithinGrace fitness = iota
	liveLearner
	lostVoter
	downLearner // It cannot be promoted while it is down.
)

// CatalogMembers gives the catalogue's votes to the five fittest of some nodes, and makes the others learners.
func CatalogMembers(nodes Nodes, members []catalog.Member, voters []raftnode.ReplicaID) (want raftnode.Members) {
	fitnessOf := func(m catalog.Member) fitness {
		switch votes := slices.Contains(voters, catalog.ReplicaOn(m.ID)); {
		case votes && !nodes.Lost(m):
			return voterWithinGrace
		case nodes.Peer(m.ID).Live:
			return liveLearner
		case votes:
			return lostVoter
		}
		return downLearner
	}
	ranked := slices.SortedStableFunc(slices.Values(members), func(a, b catalog.Member) int { return cmp.Compare(fitnessOf(a), fitnessOf(b)) })
	for i, m := range ranked {
		if i < maxCatalogVoters && fitnessOf(m) != downLearner {
			want.Voters = append(want.Voters, catalog.ReplicaOn(m.ID))
		} else {
			want.Learners = append(want.Learners, catalog.ReplicaOn(m.ID))
		}
	}
	return want
}
