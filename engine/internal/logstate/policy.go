package logstate

import (
	"math"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// This file says when a closed log is to be archived and deleted, and until when its records are protected.
// Times are Unix nanoseconds. All of it needs cluster version 2.

// Never is the time of what is not going to fall due unless the log changes.
const Never = math.MaxInt64

// after adds a length to a time, and gives Never where that would overflow.
func after(at int64, length time.Duration) int64 {
	if at > Never-int64(length) {
		return Never
	}
	return at + int64(length)
}

// endTime is the time of a closed log's last record or, if it had none, of its closing.
func (s *State) endTime() int64 {
	if s.LastTime != 0 {
		return s.LastTime
	}
	return max(s.ClosedAt, s.Attrs.Mtime)
}

// ArchiveAt is when a closed log that archive.after has kept on the nodes is to be archived.
func (s *State) ArchiveAt() int64 {
	settings := &s.Attrs.Settings
	if s.Phase != Closed || !s.AwaitsArchive || settings.ArchiveOnClose == "" {
		return Never
	}
	return after(max(s.ClosedAt, s.LastTime), time.Duration(settings.ArchiveAfter.Value))
}

func (s *State) startDueArchive(now int64) error {
	if now < s.ArchiveAt() {
		return errNotDue
	}
	return s.startJob(Job{Archive: true, Destination: s.Attrs.Settings.ArchiveOnClose})
}

// ExpireAt is when the log is to be deleted, unless a pointer or a running copy holds it then.
func (s *State) ExpireAt() int64 {
	settings := &s.Attrs.Settings
	if !settings.ExpireAfter.Set || s.Phase == Open || s.Phase == Deleted || s.Phase == Closed && settings.Protect {
		return Never
	}
	return max(after(s.endTime(), time.Duration(settings.ExpireAfter.Value)), s.ProtectedUntil())
}

// ProtectedUntil is when a timed protect lets go of the last record, or 0 if it holds none.
func (s *State) ProtectedUntil() int64 {
	if s.Attrs.Settings.ProtectFor == 0 || s.First.Record == s.Next.Record {
		return 0
	}
	return after(s.LastTime, s.Attrs.Settings.ProtectFor)
}

// CheckUnprotected refuses the deletion of a log whose records a timed protect holds. agreed is
// the time that most members' clocks have reached, or 0 if that is not known.
func (s *State) CheckUnprotected(agreed int64) error {
	until := s.ProtectedUntil()
	if agreed >= until {
		return nil
	}
	return errcode.NotPermitted.New("protect=%s holds the log's last record until %s, and nobody can remove it earlier",
		s.Attrs.Settings.Get("protect"), time.Unix(0, until).UTC().Format(time.RFC3339))
}

// errNotDue refuses a step of a policy that was planned from an earlier state. Its code is not one for which the step is retried at once.
var errNotDue = errcode.Already.New("the step is no longer due")
