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
}

// ErrLocked refuses a lock that another holds.
var ErrLocked = errcode.Conflict.New("the log is locked")

func (s *State) findLock(holder Holder) int {
	return slices.IndexFunc(s.Locks, func(l Lock) bool { return l.Holder == holder })
}

func (s *State) changeLock(c *LockChange) error {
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
