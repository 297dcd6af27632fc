package logstate

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// MaxLocks bounds the shared locks on one log.
const MaxLocks = 1024

// Holder is who has a lock: one owner within one run of one node.
type Holder struct {
	_     struct{} `cbor:",toarray"`
	Node  uint32
	Boot  uint64
	Owner uint64
	// Fcntl marks locks taken with fcntl, which as on Linux do not exclude those taken with flock.
	Fcntl bool
}

// Lock is a lock on a whole log.
type Lock struct {
	Holder    Holder
	Exclusive bool
}

// Excludes reports whether two locks cannot be held together.
func (l Lock) Excludes(other Lock) bool {
	return l.Holder != other.Holder && l.Holder.Fcntl == other.Holder.Fcntl && (l.Exclusive || other.Exclusive)
}

// LockChange takes, converts or releases a lock.
type LockChange struct {
	Lock    Lock
	Release bool     `cbor:",omitempty"`
	Gone    []Holder `cbor:",omitempty"` // holders whose nodes are lost
	// From has a lock that is to become the new holder's as it is. It needs cluster version 2.
	From *Holder `cbor:",omitempty"`
}

// ErrLocked refuses a lock that another holds.
var ErrLocked = errcode.Conflict.New("the log is locked")

func (s *State) findLock(holder Holder) int {
	return slices.IndexFunc(s.Locks, func(l Lock) bool { return l.Holder == holder })
}

func (s *State) changeLock(c *LockChange) error {
	if c.From != nil {
		return s.handOverLock(*c.From, c.Lock.Holder)
	}
	s.Locks = slices.DeleteFunc(slices.Clone(s.Locks), func(l Lock) bool { return l.Holder == c.Lock.Holder || slices.Contains(c.Gone, l.Holder) })
	switch {
	case c.Release:
	case slices.ContainsFunc(s.Locks, c.Lock.Excludes):
		return ErrLocked
	case len(s.Locks) >= MaxLocks:
		return errcode.TooMany.New("a log may have %d locks", MaxLocks)
	default:
		s.Locks = append(s.Locks, c.Lock)
	}
	return nil
}

func (s *State) handOverLock(from, to Holder) error {
	if s.findLock(to) >= 0 { // Another handle of the same owner has brought it.
		s.Locks = slices.DeleteFunc(slices.Clone(s.Locks), func(l Lock) bool { return l.Holder == from && from != to })
		return nil
	}
	i := s.findLock(from)
	if i < 0 {
		return errcode.LockLost.New("the lock has lapsed")
	}
	s.Locks = slices.Clone(s.Locks)
	s.Locks[i].Holder = to
	return nil
}
