package rollback

import (
	"slices"
	"testing"
)

func (p *past) mark() Mark { return Mark{Run: p.present().ID, Count: p.present().Last} }

func TestACopyCannotCountUpToAMarkThatItNeverMade(t *testing.T) {
	var original past
	original.beginRun()
	early := original.mark()
	copied := past{Runs: slices.Clone(original.Runs)}
	original.present().Last++
	sameRun := original.mark()
	original.beginRun()
	laterRun := original.mark()
	for range 10 {
		copied.beginRun()
		copied.present().Last += 100
		if !copied.includes(early) || copied.includes(sameRun) || copied.includes(laterRun) {
			t.Fatalf("%+v misjudges a mark", copied)
		}
	}
	if copied.hadQuorumSince(sameRun) {
		t.Error("it has had no quorum")
	}
	copied.Runs[0].HadQuorum = true
	if copied.hadQuorumSince(sameRun) || copied.hadQuorumSince(laterRun) {
		t.Error("that quorum was before the copy was taken")
	}
	copied.Runs[2].HadQuorum = true
	if !copied.hadQuorumSince(sameRun) || !copied.hadQuorumSince(laterRun) {
		t.Error("that quorum was after the copy was put back")
	}
}

func TestANodeOwnsTheMarksOfRunsThatItHasForgotten(t *testing.T) {
	var p past
	var marks []Mark
	for range 3 * maxRuns {
		p.beginRun()
		marks = append(marks, p.mark())
	}
	if len(p.Runs) != maxRuns || slices.ContainsFunc(marks, func(m Mark) bool { return !p.includes(m) }) {
		t.Errorf("it keeps %d runs, or disowns a mark", len(p.Runs))
	}
}
