package logstate

import (
	"sort"

	"github.com/tlogfs/tlogfs/tlog"
)

// Plan is what the retention settings ask for, given a replica's segments.
type Plan struct {
	// Allowed counts the sealed segments that may go once no open reader needs them.
	Allowed int
	// Forced counts those that the hard cap removes whoever needs them.
	Forced int
	// Roll asks for a new segment, because records in the live one are due to go.
	Roll bool
}

// Plan applies the retention settings. A segment goes only if every "keep at least" that is set still holds without it.
func (s *State) Plan(sealed []tlog.Segment, live tlog.Segment, nowNanos int64) (plan Plan) {
	settings := &s.Attrs.Settings
	if !settings.Retains() || s.Phase.Allows(Trim) != nil {
		return plan
	}
	needed := s.Needed()
	expendable := func(end tlog.Point) bool {
		bytes, records, age := settings.RetainBytes, settings.RetainRecords, settings.RetainAge
		return (bytes.Set || records.Set || age.Set) && end.Record <= needed &&
			(!bytes.Set || s.Next.Offset-end.Offset >= bytes.Value) &&
			(!records.Set || s.Next.Record-end.Record >= records.Value) &&
			(!age.Set || nowNanos-end.Time >= int64(age.Value))
	}
	overCap := func(start tlog.Point) bool {
		return settings.RetainMaxBytes.Set && start.Offset < s.Next.Offset && s.Next.Offset-start.Offset > settings.RetainMaxBytes.Value
	}
	plan.Allowed = sort.Search(len(sealed), func(i int) bool { return !expendable(sealed[i].End) })
	plan.Forced = sort.Search(len(sealed), func(i int) bool { return !overCap(sealed[i].Start) })
	// Without an age, a busy log whose pointers keep up would start a segment at every look.
	plan.Roll = live.End.Record > live.Start.Record && (overCap(live.Start) || expendable(live.End) && (settings.RetainAge.Set || s.Phase == Closed))
	return plan
}
