package tlog

import (
	"encoding/binary"
	"errors"
	"iter"
	"math"

	"github.com/tlogfs/tlogfs/tlog/packed"
)

// MaxRecordBytes is the size of the largest record.
const MaxRecordBytes = packed.MaxRecordBytes

// ErrMalformed reports bytes that are not in the format they were read as.
var ErrMalformed = errors.New("malformed data")

// Position is a place between two records.
type Position struct {
	Record uint64 // number of the record that follows
	Offset uint64 // bytes since the log began
}

// Record is one record and what the log knows about it.
type Record struct {
	Position
	Time int64 // commit time, in Unix nanoseconds
	Node string
	UID  uint32
	Data []byte
}

// Run is consecutive records that share a commit time and a writer. Records are stored, sent and read in
// runs, so that reading a log as a byte stream has no cost per record.
type Run struct {
	Start Position // derived from the run's place in the log, and not encoded
	Time  int64    // commit time, in Unix nanoseconds
	Node  string
	UID   uint32
	Count uint64
	Sizes []byte // the length of each record, as uvarints
	Data  []byte // the records, end to end
}

// Add copies one more record into the run.
func (r *Run) Add(record []byte) {
	r.Count++
	r.Sizes, r.Data = packed.Append(r.Sizes, r.Data, record)
}

// End is the position after the run's last record.
func (r *Run) End() Position {
	return Position{r.Start.Record + r.Count, r.Start.Offset + uint64(len(r.Data))}
}

// Check reports whether Sizes describes Data. Runs from outside the process
// must pass it before their records are visited.
func (r *Run) Check() error {
	var count, total uint64
	for sizes := r.Sizes; len(sizes) > 0; count++ {
		size, n := binary.Uvarint(sizes)
		if n <= 0 || size > MaxRecordBytes {
			return ErrMalformed
		}
		sizes = sizes[n:]
		total += size
	}
	if count == 0 || count != r.Count || total != uint64(len(r.Data)) {
		return ErrMalformed
	}
	return nil
}

// Pop removes the run's first record and returns it, sharing the run's memory. The run must pass Check.
func (r *Run) Pop() Record {
	data, sizes, ok := packed.Cut(r.Sizes, r.Data)
	if !ok {
		panic(ErrMalformed)
	}
	record := Record{r.Start, r.Time, r.Node, r.UID, data}
	r.Start = Position{r.Start.Record + 1, r.Start.Offset + uint64(len(data))}
	r.Count--
	r.Sizes, r.Data = sizes, r.Data[len(data):]
	return record
}

// Records visits the run's records in order.
func (r *Run) Records() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for rest := *r; rest.Count > 0; {
			if !yield(rest.Pop()) {
				return
			}
		}
	}
}

// Cut splits the run before its n-th record. Either half may be empty.
func (r *Run) Cut(n uint64) (head, tail Run) {
	head, tail = *r, *r
	for range min(n, r.Count) {
		tail.Pop()
	}
	sizes, data := len(r.Sizes)-len(tail.Sizes), len(r.Data)-len(tail.Data)
	head.Count -= tail.Count
	head.Sizes, head.Data = r.Sizes[:sizes:sizes], r.Data[:data:data]
	return head, tail
}

// EncodedBytes is an upper bound on what AppendRun adds.
func (r *Run) EncodedBytes() int {
	return 8 + 5*binary.MaxVarintLen32 + len(r.Node) + len(r.Sizes) + len(r.Data)
}

// AppendRun appends the run's encoding to dst.
func AppendRun(dst []byte, r *Run) []byte {
	return append(append(AppendRunHeader(dst, r, len(r.Sizes), len(r.Data)), r.Sizes...), r.Data...)
}

// AppendRunHeader appends the part of a run's encoding that comes before its
// sizes and data, for callers that gather those from several places.
func AppendRunHeader(dst []byte, r *Run, sizesBytes, dataBytes int) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.Time))
	dst = AppendUvarints(dst, uint64(r.UID), r.Count, uint64(len(r.Node)), uint64(sizesBytes), uint64(dataBytes))
	return append(dst, r.Node...)
}

// Decode replaces r with the run at the front of encoded, which follows r in
// the log, and returns the remaining bytes. The run shares encoded's memory.
func (r *Run) Decode(encoded []byte) (rest []byte, err error) {
	if len(encoded) < 8 {
		return nil, ErrMalformed
	}
	var fields [5]uint64
	rest, ok := ReadUvarints(encoded[8:], fields[:])
	if !ok || max(fields[0], fields[1], fields[2], fields[3], fields[4]) > math.MaxUint32 {
		return nil, ErrMalformed
	}
	nodeEnd := fields[2]
	sizesEnd := nodeEnd + fields[3]
	dataEnd := sizesEnd + fields[4]
	if dataEnd > uint64(len(rest)) {
		return nil, ErrMalformed
	}
	r.Start = r.End()
	r.Time = int64(binary.LittleEndian.Uint64(encoded))
	r.UID = uint32(fields[0])
	r.Count = fields[1]
	if r.Node != string(rest[:nodeEnd]) { // consecutive runs mostly share a node, so the comparison saves an allocation
		r.Node = string(rest[:nodeEnd])
	}
	r.Sizes, r.Data = rest[nodeEnd:sizesEnd:sizesEnd], rest[sizesEnd:dataEnd:dataEnd]
	return rest[dataEnd:], nil
}

// DecodeRuns decodes and checks consecutive runs, the first of which is at start.
func DecodeRuns(encoded []byte, start Position) ([]Run, error) {
	var runs []Run
	run := Run{Start: start}
	for len(encoded) > 0 {
		var err error
		if encoded, err = run.Decode(encoded); err != nil {
			return nil, err
		}
		if err := run.Check(); err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	return runs, nil
}

// StampRuns sets, in place, the time of each of the encoded runs.
func StampRuns(encoded []byte, time int64) error {
	var run Run
	for len(encoded) > 0 {
		rest, err := run.Decode(encoded)
		if err != nil {
			return err
		}
		binary.LittleEndian.PutUint64(encoded, uint64(time))
		encoded = rest
	}
	return nil
}
