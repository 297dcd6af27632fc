package logstate

import (
	"errors"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// gives applies an op as a machine does, keeping the change only if it succeeds.
func gives(t *testing.T, s *State, op Op, want error) {
	t.Helper()
	next := *s
	if _, err := next.apply(&op, nil, 0); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	} else if err == nil {
		*s = next
	}
}

// trimmed returns a log that has had ten records, and keeps those from first.
func trimmed(first uint64) *State {
	return &State{First: tlog.Position{Record: first, Offset: first}, Next: tlog.Position{Record: 10, Offset: 10}, TrimmedTime: 1, LastTime: 2}
}

func TestLocksAreLimited(t *testing.T) {
	var s State
	lock := func(owner uint64, release bool) Op {
		return Op{Lock: &LockChange{Lock: Lock{Holder: Holder{Owner: owner}}, Release: release}}
	}
	for owner := range uint64(MaxLocks) {
		gives(t, &s, lock(owner, false), nil)
	}
	gives(t, &s, lock(MaxLocks, false), errcode.TooMany)
	gives(t, &s, lock(0, false), nil) // it has one already
	gives(t, &s, lock(0, true), nil)
	gives(t, &s, lock(MaxLocks, false), nil)
}

func TestExportsAreLimitedApartFromTheArchive(t *testing.T) {
	s, export := &State{Phase: Closed}, Op{Start: &Job{}}
	gives(t, s, Op{Start: &Job{Archive: true}}, nil)
	for range 2 {
		for range MaxExports {
			gives(t, s, export, nil)
		}
		gives(t, s, export, errcode.TooMany)
		gives(t, s, Op{CancelExports: true}, nil)
	}
	if len(s.Jobs) != MaxExports+1 || !s.ArchiveJob().Running() {
		t.Errorf("the jobs are %+v", s.Jobs)
	}
}

func TestTheStartIsWhereverATrimHasLeftIt(t *testing.T) {
	s := trimmed(4)
	gives(t, s, Op{Pointer: &PointerMove{Name: "p"}}, errcode.Trimmed)
	gives(t, s, Op{Start: &Job{}}, errcode.Trimmed)
	gives(t, s, Op{Pointer: &PointerMove{Name: "p", ToStart: true}}, nil)
	gives(t, s, Op{Start: &Job{FromStart: true}}, nil)
	if s.Pointers["p"] != s.First || s.Jobs[0].First != s.First {
		t.Errorf("the pointer is at %v and the export at %v", s.Pointers["p"], s.Jobs[0].First)
	}
}

func TestFramingStaysFixedWhenEveryRecordIsTrimmed(t *testing.T) {
	lines := Op{Change: &meta.Change{Setting: &meta.XattrChange{Name: "framing", Value: "lines"}}}
	gives(t, trimmed(10), lines, errcode.NotPermitted)
	gives(t, &State{First: tlog.Position{Record: 10}, Next: tlog.Position{Record: 10}}, lines, nil) // made to hold a copy
}
