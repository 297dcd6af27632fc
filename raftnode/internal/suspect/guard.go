package suspect

import (
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Log is the part of tlog.Log that a guard uses. Neither method waits for the disk.
type Log interface {
	Tail() tlog.TailState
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

// Compare sets the floor if the tails are enough, and reports whether it did. The first time, it calls
// raiseTerm with the highest term among them, because the replica may also have lost a vote in that term.
func (g *Guard) Compare(mine Tail, others []Tail, voters int, raiseTerm func(past uint64)) bool {
	if mine.State == tlog.Intact || !enoughTails(mine, others, voters) {
		return false
	}
	floor, term := mine.Last, mine.Hard.Term
	for _, t := range others {
		term = max(term, t.Hard.Term)
		if floor.Before(t.Last) {
			floor = t.Last
		}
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
