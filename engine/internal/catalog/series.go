package catalog

import (
	"cmp"
	"slices"
	"sort"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

// A series is a log and its successors by rotation under cluster version 2, which number their records as one. Its logs
// are its parts. The catalogue knows where each part begins and ends, so a search of a series wakes no log's group.

// Series returns the id of the first log of the entry's series, which may have been deleted. A log that is in no series is its own.
func (e *Entry) Series() tlog.ID {
	if e.Origin != nil {
		return e.Origin.Series
	}
	return e.ID
}

// SeriesOffset turns an offset in a log into one that is counted through its whole series.
func (e *Entry) SeriesOffset(offset uint64) uint64 {
	if e.Origin != nil {
		return e.Origin.Offset + offset
	}
	return offset
}

// TimeBefore is the time of the series' last record before this log, or 0.
func (e *Entry) TimeBefore() int64 {
	if e.Origin != nil {
		return e.Origin.Time
	}
	return 0
}

// lastTime is the time of the series' last record up to the end of a rotated log.
func (e *Entry) lastTime() int64 { return max(e.Ending.LastTime, e.TimeBefore()) }

// Follows reports whether a log begins where an earlier one of its series ended.
func (e *Entry) Follows(earlier *Entry) bool {
	return earlier.Ending != nil && earlier.Ending.Next.Record == e.Start.Record
}

// Genesis returns the state that a log begins with.
func (e *Entry) Genesis() *logstate.State {
	state := &logstate.State{Attrs: e.Attrs, First: e.Start, Next: e.Start, Origin: e.Origin}
	if e.Inheritance != nil {
		state.Pointers, state.Floor = e.Inheritance.Pointers, e.Inheritance.Floor
	}
	return state
}

// link makes a successor carry on where a log has ended.
func (c *Catalog) link(log, successor tlog.ID, h *logstate.Handover) {
	c.update(log, func(e *Entry) { e.Ending = new(h.Ending) })
	old := c.entries[log]
	c.update(successor, func(e *Entry) {
		if e.Start.Record < h.Ending.Next.Record { // Otherwise the rotation has asked for its start, and may leave a gap.
			e.Start = tlog.Position{Record: h.Ending.Next.Record}
		}
		e.Origin = &logstate.Origin{Series: old.Series(), Record: e.Start.Record, Offset: old.SeriesOffset(h.Ending.Next.Offset), Time: old.lastTime()}
		e.Inheritance = new(h.Inheritance)
	})
}

// seriesIndex has the parts of each series that still have names, oldest first. Successors have higher ids.
type seriesIndex map[tlog.ID][]*Entry

func byID(e *Entry, id tlog.ID) int { return cmp.Compare(e.ID, id) }

func (x seriesIndex) add(e *Entry) {
	if e.Origin != nil || e.Ending != nil {
		i, _ := slices.BinarySearchFunc(x[e.Series()], e.ID, byID)
		x[e.Series()] = slices.Insert(x[e.Series()], i, e)
	}
}

func (x seriesIndex) remove(e *Entry) {
	parts := x[e.Series()]
	switch i, found := slices.BinarySearchFunc(parts, e.ID, byID); {
	case !found:
	case len(parts) == 1:
		delete(x, e.Series())
	default:
		x[e.Series()] = slices.Delete(parts, i, i+1)
	}
}

// Parts returns the logs of a series that still exist, oldest first. It returns none for a log that is in no series.
func (c *Catalog) Parts(series tlog.ID) []*Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.series[series])
}

// NewestPart returns the last log of a series that still exists, or nil.
func (c *Catalog) NewestPart(series tlog.ID) *Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if parts := c.series[series]; len(parts) > 0 {
		return parts[len(parts)-1]
	}
	return nil
}

// PartAfter returns the first log of a series that is newer than a log, or nil. After 0 comes the oldest.
func (c *Catalog) PartAfter(series, log tlog.ID) *Entry {
	return c.firstPart(series, func(e *Entry) bool { return e.ID > log })
}

// PartBefore returns the last log of a series that is older than a log, or nil.
func (c *Catalog) PartBefore(series, log tlog.ID) *Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if i, _ := slices.BinarySearchFunc(c.series[series], log, byID); i > 0 {
		return c.series[series][i-1]
	}
	return nil
}

// PartWith returns the first log of a series that does not end before the record sought. It returns nil if all do.
// An offset is counted through the whole series.
func (c *Catalog) PartWith(series tlog.ID, seek tlog.Seek) *Entry {
	return c.firstPart(series, func(e *Entry) bool {
		if e.Ending == nil {
			return true
		}
		return !seek.Beyond(tlog.Position{Record: e.Ending.Next.Record, Offset: e.SeriesOffset(e.Ending.Next.Offset)}, e.lastTime())
	})
}

func (c *Catalog) firstPart(series tlog.ID, reached func(*Entry) bool) *Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	parts := c.series[series]
	if i := sort.Search(len(parts), func(i int) bool { return reached(parts[i]) }); i < len(parts) {
		return parts[i]
	}
	return nil
}
