// Package rollback recognises a node that has been put back from an earlier copy of its data directory.
//
// Such a node has forgotten votes and records that it promised, and cannot tell by itself. So each node advances a
// mark when it starts and soon after it writes, and its peers keep the latest that they have seen. They show those in
// every handshake, and a node that is shown a mark of its own which it never made has been put back.
// A mark is durable before anyone sees it, so no crash can look like that.
//
// The package also spreads the news of such incidents. Ledger.mu is a leaf.
package rollback

import (
	"math/rand/v2"
	"slices"
)

// A node remembers this many of its runs, and takes any mark from before them for its own.
const maxRuns = 256

// Mark is a moment in the life of a data directory.
type Mark struct {
	_    struct{} `cbor:",toarray"`
	Disk string
	// Run is chosen at random at each start, so that a copy cannot repeat a mark by counting up to it.
	Run uint64
	// Count rises through all the runs.
	Count uint64
}

type run struct {
	_        struct{} `cbor:",toarray"`
	ID, Last uint64
	// HadQuorum says that the node was linked to most members, and so may have helped to commit something.
	HadQuorum bool
}

// past is the marks that a data directory has made.
type past struct {
	Runs []run `cbor:"1,keyasint"`
	// Forgotten is the last count of the runs that have been dropped.
	Forgotten uint64 `cbor:"2,keyasint,omitempty"`
}

func (p *past) present() *run { return &p.Runs[len(p.Runs)-1] }

func (p *past) beginRun() {
	next := run{ID: rand.Uint64(), Last: 1}
	if len(p.Runs) > 0 {
		next.Last = p.present().Last + 1
	}
	if len(p.Runs) >= maxRuns {
		p.Forgotten = p.Runs[0].Last
		p.Runs = p.Runs[1:]
	}
	p.Runs = append(p.Runs, next)
}

func (p *past) includes(m Mark) bool {
	return m.Count <= p.Forgotten || slices.ContainsFunc(p.Runs, func(r run) bool { return r.ID == m.Run && m.Count <= r.Last })
}

// hadQuorumSince reports whether the node is sure to have had a quorum since it lost a mark.
func (p *past) hadQuorumSince(lost Mark) bool {
	if lost.Run == p.present().ID { // The whole machine was put back, with its memory.
		return false
	}
	since := false
	for _, r := range p.Runs {
		since = since || r.Last >= lost.Count // No run in the copy had counted that far.
		if r.HadQuorum && (since || r.ID == p.present().ID) {
			return true
		}
		since = since || r.ID == lost.Run
	}
	return false
}
