package logstate

import (
	"maps"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// MaxPointers bounds the named pointers of one series.
const MaxPointers = 256

// PointerMove sets or releases a named pointer.
type PointerMove struct {
	Name string
	To   tlog.Position
	// ToStart stands for the first record kept, which a trim may change while the request is on its way.
	ToStart bool    `cbor:",omitempty"`
	From    *uint64 `cbor:",omitempty"` // the record it must be at
	Release bool    `cbor:",omitempty"`
	// MustBeNew and MustExist are XATTR_CREATE and XATTR_REPLACE.
	MustBeNew bool `cbor:",omitempty"`
	MustExist bool `cbor:",omitempty"`

	// The rest needs cluster version 2.
	// Last says that all the log's successors have been deleted, so that it keeps the series' pointers again.
	Last bool `cbor:",omitempty"`
	// Deletions is the state's count when the move was planned.
	Deletions uint64 `cbor:",omitempty"`
}

// CheckRecord returns an error unless a record is kept, or is the next to be written.
func (s *State) CheckRecord(record uint64) error {
	if record > s.Next.Record {
		return errcode.Invalid.New("record %d is past the end of the log, which is %d", record, s.Next.Record)
	}
	return s.CheckStart(tlog.AtRecord(record))
}

// CheckPassed fails with Busy if a pointer that this log keeps has yet to reach a record.
func (s *State) CheckPassed(record uint64) error {
	for _, name := range slices.Sorted(maps.Keys(s.Pointers)) {
		if at := s.Pointers[name]; at.Record < record {
			return errcode.Busy.New("pointer %s has %d unread records; read them, or release the pointer", name, record-at.Record)
		}
	}
	return nil
}

// CheckMove returns why a move is refused wherever it leads, if there is a reason.
func (s *State) CheckMove(m *PointerMove) error {
	switch at, exists := s.Pointers[m.Name]; {
	case !exists && (m.Release || m.MustExist):
		return errcode.NoAttribute.New("there is no pointer %s", m.Name)
	case m.Release:
	case exists && m.MustBeNew:
		return errcode.Exists.New("pointer %s exists", m.Name)
	case m.From != nil && !exists:
		return errcode.Conflict.New("there is no pointer %s to move from %d", m.Name, *m.From)
	case m.From != nil && *m.From != at.Record:
		return errcode.Conflict.New("pointer %s is at %d, not %d", m.Name, at.Record, *m.From)
	case !exists && len(s.Pointers) >= MaxPointers:
		return errcode.TooMany.New("a log may have %d pointers", MaxPointers)
	}
	return nil
}

func (s *State) movePointer(m PointerMove) (result uint64, err error) {
	if s.Rotated() && !m.Last {
		return LookAgain, nil
	}
	if err := s.CheckMove(&m); err != nil {
		return 0, err
	}
	if m.ToStart && !s.BeginsAfter(m.To.Record) {
		m.To = s.First
	}
	var lookAgain bool
	switch {
	case m.Release:
	case s.Origin != nil && m.To.Record <= s.Origin.Record:
		lookAgain, err = s.checkReachBack(&m)
	default:
		err = s.CheckRecord(m.To.Record)
	}
	if lookAgain {
		return LookAgain, nil
	}
	s.Pointers = meta.With(s.Pointers, m.Name, m.To, m.Release)
	return 0, err
}
