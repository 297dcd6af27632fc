package suspect

import (
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A voter that does not answer may have had this replica's lost vote, in a term that nobody else has heard of.
// It gets a term further only with each campaign whose pre-vote succeeds and whose votes are all lost.
const unheardTerms = 1 << 16

// Log is the part of tlog.Log that a guard uses. No method waits for the disk.
type Log interface {
	Tail() tlog.TailState
	Reach() (reach tlog.Reach, known bool)
	TrustTail()
}

// Guard keeps one replica out of elections while its tail is suspect.
type Guard struct {
	log  Log
	self cluster.ReplicaID

	floor      *entry.ID // nil until enough tails have been seen
	comparedAt time.Time
	compare    bool // a comparison is wanted
}

// NewGuard returns the guard of a replica's log.
func NewGuard(log Log, self cluster.ReplicaID) *Guard { return &Guard{log: log, self: self} }

// Trusted reports whether the tail is above suspicion. If it is not, a comparison of tails falls due, at most once per election timeout.
func (g *Guard) Trusted(voters []cluster.ReplicaID) bool {
	if g.log.Tail() == tlog.Torn && len(voters) == 1 && voters[0] == g.self {
		g.log.TrustTail() // There is nobody to ask.
	}
	if g.log.Tail() == tlog.Intact {
		return true
	}
	if time.Since(g.comparedAt) > rawnode.ElectionTimeout {
		g.comparedAt = time.Now()
		g.compare = true
	}
	return false
}

// KnowsFloor reports whether the tail is trusted, or enough other tails have been seen.
func (g *Guard) KnowsFloor(voters []cluster.ReplicaID) bool {
	return g.Trusted(voters) || g.floor != nil
}

// MayVoteFor reports whether a candidate with this last entry has all that the replica may have acknowledged.
func (g *Guard) MayVoteFor(candidate entry.ID, voters []cluster.ReplicaID) bool {
	return g.Trusted(voters) || g.floor != nil && !candidate.Before(*g.floor)
}

// TakeComparison reports whether the caller must fetch the other voters' tails and pass them to Compare.
func (g *Guard) TakeComparison() bool {
	due := g.compare
	g.compare = false
	return due
}

// Compare sets the floor if there is a proof of one, and reports whether it did. The first time, it calls
// raiseTerm with a term past any in which the replica may have lost a vote.
//
// If the tails are not enough, the last entry of the write that was cut will do. The replica then votes just as it
// would if it still had that write.
func (g *Guard) Compare(mine Tail, others []Tail, voters int, raiseTerm func(past uint64)) bool {
	if mine.State == tlog.Intact {
		return false
	}
	floor, term := mine.Last, mine.Hard.Term
	for _, t := range others {
		term = max(term, t.Hard.Term)
		if floor.Before(t.Last) {
			floor = t.Last
		}
	}
	if !enoughTails(mine, others, voters) {
		reach, known := g.log.Reach()
		floor = entry.ID{Term: reach.Term, Index: reach.Index}
		// An earlier floor may be the end of a log that has been lost since. With no majority, a floor is of no use yet.
		if !known || g.floor != nil && !floor.Before(*g.floor) || len(others) < voters/2 || voters == 0 {
			return false
		}
	}
	if len(others) < voters-1 {
		term += unheardTerms
	}
	if g.floor == nil {
		raiseTerm(term)
	}
	g.floor = &floor
	g.Resolve(mine.Last)
	return true
}

// CatchingUp reports whether the floor is known and the log has yet to reach it.
func (g *Guard) CatchingUp() bool { return g.floor != nil }

// Resolve ends the suspicion if a log with this last durable entry has reached the floor.
func (g *Guard) Resolve(last entry.ID) {
	if g.floor != nil && !last.Before(*g.floor) {
		g.log.TrustTail()
		g.floor = nil
	}
}
