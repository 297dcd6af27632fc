package logstate

import (
	"sort"
	"time"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// A trim gives the log a new inode number, so a log is not trimmed for each record that falls due. Inside a segment it is
// trimmed once it exceeds retain.bytes and retain.records by an eighth, and retain.age by a sixteenth or maxAgeSlack.
const maxAgeSlack = time.Hour

// A live segment that has no age to go by is sealed once this much of it has been trimmed.
// Otherwise a busy log whose pointers keep up would start a segment at every trim.
const minRollBytes = 256 << 10

// Plan is what the retention settings ask for, given a replica's segments.
type Plan struct {
	// Allowed counts the sealed segments that may go once no open reader needs them.
	Allowed int
	// Forced counts those that the hard cap removes whoever needs them.
	Forced int
	// Roll asks for a new segment, because records in the live one have gone or are due to go.
	Roll bool
}

// Trims reports whether retention applies to the log.
func (s *State) Trims() bool { return s.Attrs.Settings.Retains() && s.Phase.Allows(Trim) == nil }

// Plan applies the retention settings to whole segments. A segment goes only if every "keep at least" that is set still
// holds without it. agreed is the time that most members' clocks have reached, or 0 if that is not known.
func (s *State) Plan(sealed []tlog.Segment, live tlog.Segment, agreed int64) (plan Plan) {
	if !s.Trims() {
		return plan
	}
	plan.Allowed = sort.Search(len(sealed), func(i int) bool { return agreed < s.expendableAt(sealed[i].End) })
	plan.Forced = sort.Search(len(sealed), func(i int) bool { return agreed < s.forcedAt(sealed[i]) })
	eager := s.Attrs.Settings.RetainAge.Set || s.Phase == Closed
	partlyTrimmed := s.First.Record > live.Start.Record && (eager || s.First.Offset-live.Start.Offset >= minRollBytes)
	plan.Roll = live.End.Record > live.Start.Record && (agreed >= s.forcedAt(live) || partlyTrimmed || eager && agreed >= s.expendableAt(live.End))
	return plan
}

// SegmentDueAt is when Plan will first let a segment go, if the log stays as it is.
func (s *State) SegmentDueAt(segment tlog.Segment) int64 {
	if !s.Trims() || segment.End.Record <= s.First.Record {
		return Never
	}
	return min(s.expendableAt(segment.End), s.forcedAt(segment))
}

// minAge is how old a record must be before retention may remove it. It reports false if age does not matter.
func (s *State) minAge() (time.Duration, bool) {
	settings := &s.Attrs.Settings
	return max(time.Duration(settings.RetainAge.Value), settings.ProtectFor), settings.RetainAge.Set || settings.ProtectFor != 0
}

// expendableAt is when all that is set to be kept, and every pointer of this log, can do without the records before a point.
func (s *State) expendableAt(end tlog.Point) int64 {
	bytes, records := s.Attrs.Settings.RetainBytes, s.Attrs.Settings.RetainRecords
	switch age, byAge := s.minAge(); {
	case !bytes.Set && !records.Set && !s.Attrs.Settings.RetainAge.Set, end.Record > s.Needed():
		return Never
	case s.Next.Offset-end.Offset < bytes.Value, s.Next.Record-end.Record < records.Value:
		return Never
	case byAge:
		return after(end.Time, age)
	}
	return 0
}

// forcedAt is when the hard cap removes a segment.
func (s *State) forcedAt(segment tlog.Segment) int64 {
	settings := &s.Attrs.Settings
	switch limit := settings.RetainMaxBytes; {
	case !limit.Set || segment.Start.Offset >= s.Next.Offset || s.Next.Offset-segment.Start.Offset <= limit.Value:
		return Never
	case settings.ProtectFor != 0:
		return after(segment.End.Time, settings.ProtectFor)
	}
	return 0
}

// HasExcess reports whether the log is large enough to be trimmed inside a segment.
func (s *State) HasExcess() bool {
	exceeds := func(have uint64, keep meta.Limit) bool { return have >= keep.Value+keep.Value/8 }
	settings := &s.Attrs.Settings
	return s.Trims() && s.First.Record < s.Needed() && exceeds(s.Size(), settings.RetainBytes) && exceeds(s.Next.Record-s.First.Record, settings.RetainRecords)
}

// ExcessDueAt is when a log that HasExcess is to be trimmed inside a segment. oldest is the point after its first record.
func (s *State) ExcessDueAt(oldest tlog.Point) int64 {
	age, _ := s.minAge()
	return after(s.expendableAt(oldest), min(age/16, maxAgeSlack))
}

// Kept returns the first record that each setting keeps, for a log whose excess is due.
func (s *State) Kept(agreed int64) (kept []tlog.Seek) {
	settings := &s.Attrs.Settings
	if settings.RetainBytes.Set {
		kept = append(kept, tlog.AtOffset(s.Next.Offset-settings.RetainBytes.Value))
	}
	if settings.RetainRecords.Set {
		kept = append(kept, tlog.AtRecord(s.Next.Record-settings.RetainRecords.Value))
	}
	if age, byAge := s.minAge(); byAge {
		kept = append(kept, tlog.AtTime(agreed-int64(age)+1))
	}
	return kept
}
