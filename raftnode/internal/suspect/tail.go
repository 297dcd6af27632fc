// Package suspect decides who may vote after damage.
//
// A replica has a suspect tail if recovery cut something from the end of its log. If it had acknowledged
// what was cut, its vote could elect a leader that lacks a committed entry. So it neither votes nor
// campaigns until it has a floor that any leader's log must reach: from the tails of enough other replicas,
// from that of the last leader, or from what is left of the write that was cut.
package suspect

import (
	"slices"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

// Tail is how one replica's log ends on its disk. It travels between nodes.
type Tail struct {
	_       struct{} `cbor:",toarray"`
	Replica cluster.ReplicaID
	Last    entry.ID
	Hard    tlog.HardState
	State   tlog.TailState
	// Leading says that the replica leads, or has led in its present term and has all that it appended then.
	Leading bool
}

// TailOf describes a log, and leaves Leading to the caller.
func TailOf(log *tlog.Log) Tail {
	return Tail{Replica: cluster.ReplicaID(log.Replica()), Last: entry.Last(log), Hard: log.HardState(), State: log.Tail()}
}

// enoughTails reports whether every committed entry is within the longest of these logs.
func enoughTails(mine Tail, others []Tail, voters int) bool {
	quorum := voters/2 + 1
	damaged, term := 0, mine.Hard.Term
	for _, t := range others {
		term = max(term, t.Hard.Term)
		if t.State == tlog.Damaged {
			damaged++
		}
	}
	switch {
	case voters == 0:
		return false
	case len(others)-damaged > voters-quorum: // Every quorum includes one of the undamaged others.
		return true
	case mine.State == tlog.Damaged:
		damaged++
	case len(others)+1 >= quorum && slices.ContainsFunc(others, func(t Tail) bool { return t.Leading && t.Hard.Term == term }):
		// A later leader would have needed a vote of this majority. If that was the write which was cut, it has committed nothing here.
		return true
	}
	return len(others) >= voters-1 && damaged < quorum
}
