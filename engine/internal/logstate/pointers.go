package logstate

import (
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// MaxPointers bounds the named pointers of one log.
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
}

// CheckRecord returns an error unless a record is kept, or is the next to be written.
func (s *State) CheckRecord(record uint64) error {
	if record > s.Next.Record {
		return errcode.Invalid.New("record %d is past the end of the log, which is %d", record, s.Next.Record)
	}
	return s.CheckStart(tlog.AtRecord(record))
}

func (s *State) movePointer(m PointerMove) error {
	if m.ToStart {
		m.To = s.First
	}
	at, exists := s.Pointers[m.Name]
	switch {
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
	default:
		if err := s.CheckRecord(m.To.Record); err != nil {
			return err
		}
	}
	s.Pointers = meta.With(s.Pointers, m.Name, m.To, m.Release)
	return nil
}
