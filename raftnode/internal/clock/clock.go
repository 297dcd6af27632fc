// Package clock chooses the time that a node stamps records with, and the time by which it may remove them.
package clock

import (
	"slices"
	"time"
)

// A node's own clock is used while it is within this much of the median.
const tolerance = time.Second

// Reading is another node's clock, as its last heartbeat gave it.
type Reading struct {
	UnixNano int64     // 0 if no heartbeat has come
	At       time.Time // when the heartbeat came, by this node's monotonic clock
}

// Choose returns own, unless that is more than a second from the median of all the clocks.
// Of two middle clocks the earlier is the median, because a clock that runs ahead would
// expire records, and commit times could never come back from it. But the later is the
// median if only that has reached passed, a time in Unix nanoseconds that is known to have passed.
func Choose(own time.Time, others []Reading, passed int64) time.Time {
	var memory [8]int64
	clocks := sorted(memory[:0], own, others)
	middle := clocks[(len(clocks)-1)/2]
	if later := clocks[len(clocks)/2]; middle < passed-int64(tolerance) && later >= passed-int64(tolerance) {
		middle = later
	}
	if median := time.Unix(0, middle); median.Sub(own).Abs() > tolerance {
		return median
	}
	return own
}

// Agreed returns the latest time that the clocks of a majority of the members have reached, in Unix nanoseconds.
// It returns 0 until that many have been heard, because the few that have may all be wrong.
func Agreed(own time.Time, others []Reading, members int) int64 {
	var memory [8]int64
	clocks := sorted(memory[:0], own, others)
	majority := max(members, len(clocks))/2 + 1
	if len(clocks) < majority {
		return 0
	}
	return clocks[len(clocks)-majority]
}

// sorted appends what each known clock shows now, earliest first.
func sorted(clocks []int64, own time.Time, others []Reading) []int64 {
	clocks = append(clocks, own.UnixNano())
	for _, other := range others {
		if other.UnixNano != 0 {
			clocks = append(clocks, other.UnixNano+int64(time.Since(other.At)))
		}
	}
	slices.Sort(clocks)
	return clocks
}
