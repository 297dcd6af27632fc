package tlog

// Axis is one of the three ways to name a place in a log.
type Axis uint8

// The axes of a Seek.
const (
	ByRecord Axis = iota // the record with this number
	ByOffset             // the record that holds this byte
	ByTime               // the first record committed at or after this time
)

// Seek names a record to look up.
type Seek struct {
	By    Axis
	Value uint64
}

// AtRecord seeks a record by its number.
func AtRecord(number uint64) Seek { return Seek{ByRecord, number} }

// AtOffset seeks the record that holds a byte.
func AtOffset(offset uint64) Seek { return Seek{ByOffset, offset} }

// AtTime seeks the first record committed at or after a time in Unix nanoseconds.
func AtTime(unixNano int64) Seek { return Seek{ByTime, uint64(max(unixNano, 0))} }

// Beyond reports whether the record sought lies at or after end, given the
// commit time of the record just before end. Every index search is a binary
// search with this predicate.
func (s Seek) Beyond(end Position, timeBefore int64) bool {
	switch s.By {
	case ByOffset:
		return s.Value >= end.Offset
	case ByTime:
		return int64(s.Value) > timeBefore
	default:
		return s.Value >= end.Record
	}
}

// Skip drops the records of r that come before the one sought.
func (s Seek) Skip(r *Run) {
	for r.Count > 0 {
		rest := *r
		rest.Pop()
		if !s.Beyond(rest.Start, r.Time) {
			return
		}
		*r = rest
	}
}
