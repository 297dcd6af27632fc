package logstate

import (
	"cmp"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

// This file has a log's part in its series, all of which needs cluster version 2. Package series explains how the parts work together.

// LookAgain is the result of a PointerMove or a Release that did nothing, because the series has changed since it was planned.
const LookAgain = 1

// Origin is what came before a successor in its series.
type Origin struct {
	// Series is the id of the series' first log.
	Series tlog.ID `cbor:"1,keyasint"`
	// Record is the number of the successor's first record.
	Record uint64 `cbor:"2,keyasint,omitempty"`
	// Offset is where the successor would begin if the logs of the series were laid end to end.
	Offset uint64 `cbor:"3,keyasint,omitempty"`
	// Time is that of the last record before it. No record of the successor is stamped earlier.
	Time int64 `cbor:"4,keyasint,omitempty"`
}

// Ending is how a rotated log ended.
type Ending struct {
	Next tlog.Position `cbor:"1,keyasint,omitzero"`
	// FirstTime and LastTime are the commit times of its first and last records, or 0 if it had none.
	FirstTime int64 `cbor:"2,keyasint,omitempty"`
	LastTime  int64 `cbor:"3,keyasint,omitempty"`
}

// Inheritance is the state that passes from a log to its successor.
type Inheritance struct {
	Pointers map[string]tlog.Position `cbor:"1,keyasint,omitempty"`
	Floor    uint64                   `cbor:"2,keyasint,omitempty"`
}

// Handover is what a log fixes in the step that rotates it.
type Handover struct {
	Ending      Ending      `cbor:"1,keyasint,omitzero"`
	Inheritance Inheritance `cbor:"2,keyasint,omitzero"`
}

// Release asks the log that keeps a series' pointers whether a predecessor may lose its records before some record.
// Once it has agreed, no pointer can be put among them behind the back of whoever removes them.
type Release struct {
	Before uint64 `cbor:"1,keyasint,omitempty"`
	// Trim says that the records are to be trimmed. Otherwise their log is to be deleted, and an intent holds it.
	Trim bool `cbor:"2,keyasint,omitempty"`
	// Last is as in PointerMove.
	Last bool `cbor:"3,keyasint,omitempty"`
}

// Rotated reports whether the log has handed its numbering and its pointers to a successor.
func (s *State) Rotated() bool { return s.Handover != nil }

// InSeries reports whether the log has, or once had, a predecessor or a successor.
func (s *State) InSeries() bool { return s.Origin != nil || s.Rotated() }

// BeginsAfter reports whether a record belongs to one of the log's predecessors.
func (s *State) BeginsAfter(record uint64) bool { return s.Origin != nil && record < s.Origin.Record }

// SeriesOffset turns an offset in this log into one that is counted through the whole series.
func (s *State) SeriesOffset(offset uint64) uint64 {
	if s.Origin == nil {
		return offset
	}
	return s.Origin.Offset + offset
}

// UnbrokenFrom is the first record after which retention has trimmed nothing, in this log or in a predecessor.
func (s *State) UnbrokenFrom() uint64 {
	if s.Origin != nil && s.First.Record == s.Origin.Record {
		return s.Floor
	}
	return s.First.Record
}

// earliestStamp is the least time that the next record may be given, which keeps the times of a series in order.
func (s *State) earliestStamp() int64 {
	if s.LastTime == 0 && s.Origin != nil {
		return s.Origin.Time
	}
	return s.LastTime
}

// handOver gives up the pointers, in the step that closes the log. firstTime is as in IntentStep.
func (s *State) handOver(firstTime int64) {
	ending := Ending{Next: s.Next, LastTime: s.LastTime}
	if s.LastTime != 0 {
		ending.FirstTime = cmp.Or(s.FirstTime, firstTime, s.LastTime)
	}
	s.Handover = &Handover{ending, Inheritance{Pointers: s.Pointers, Floor: s.UnbrokenFrom()}}
	s.Pointers = nil
}

func (s *State) release(r *Release) (uint64, error) {
	if s.Rotated() && !r.Last {
		return LookAgain, nil
	}
	if err := s.CheckPassed(r.Before); err != nil {
		return 0, err
	}
	if r.Trim {
		s.Floor = max(s.Floor, r.Before)
	} else {
		s.Deletions++
	}
	return 0, nil
}

// checkReachBack judges the move of a pointer to a record that lies in a predecessor, or at the end of one.
func (s *State) checkReachBack(m *PointerMove) (lookAgain bool, err error) {
	if at, exists := s.Pointers[m.Name]; exists && m.To.Record >= at.Record {
		return false, nil // The pointer has held these records all along.
	}
	if m.To.Record >= s.UnbrokenFrom() {
		return m.Deletions != s.Deletions, nil
	}
	if m.ToStart {
		return true, nil
	}
	return false, errcode.Trimmed.New("retention has removed records from there on: the series is unbroken from record %d", s.UnbrokenFrom())
}
