package tlog

import (
	"encoding/binary"
	"errors"
	"iter"
	"math"
)

// MaxRecordBytes is the largest record: what the kernel passes to FUSE in one
// request however the writer's buffer is aligned.
const MaxRecordBytes = 1_044_480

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

// Run is consecutive records that share a commit time and a writer. It is the
// unit in which records are stored, sent and read, so that a byte reader never
// pays for each record.
type Run struct {
	Start Position // follows from where the run lies, and is not encoded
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
	r.Sizes = binary.AppendUvarint(r.Sizes, uint64(len(record)))
	r.Data = append(r.Data, record...)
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
		sizes, total = sizes[n:], total+size
	}
	if count == 0 || count != r.Count || total != uint64(len(r.Data)) {
		return ErrMalformed
	}
	return nil
}

// Pop removes the run's first record and returns it, sharing the run's memory.
func (r *Run) Pop() Record {
	size, n := binary.Uvarint(r.Sizes)
	record := Record{r.Start, r.Time, r.Node, r.UID, r.Data[:size:size]}
	r.Start = Position{r.Start.Record + 1, r.Start.Offset + size}
	r.Count, r.Sizes, r.Data = r.Count-1, r.Sizes[n:], r.Data[size:]
	return record
}

// Records visits the run's records in order.
func (r *Run) Records() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for rest := *r; rest.Count > 0 && yield(rest.Pop()); {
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
	head.Count, head.Sizes, head.Data = r.Count-tail.Count, r.Sizes[:sizes:sizes], r.Data[:data:data]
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
	r.Time, r.UID, r.Count = int64(binary.LittleEndian.Uint64(encoded)), uint32(fields[0]), fields[1]
	if r.Node != string(rest[:nodeEnd]) { // neighbours mostly share a writer, which saves the allocation
		r.Node = string(rest[:nodeEnd])
	}
	r.Sizes, r.Data = rest[nodeEnd:sizesEnd:sizesEnd], rest[sizesEnd:dataEnd:dataEnd]
	return rest[dataEnd:], nil
}

// DecodeRuns decodes and checks consecutive runs, the first of which is at start.
func DecodeRuns(encoded []byte, start Position) ([]Run, error) {
	var runs []Run
	for run := (Run{Start: start}); len(encoded) > 0; runs = append(runs, run) {
		var err error
		if encoded, err = run.Decode(encoded); err != nil {
			return nil, err
		}
		if err := run.Check(); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// StampRuns sets, in place, the time of each of the encoded runs.
func StampRuns(encoded []byte, time int64) error {
	for run := (Run{}); len(encoded) > 0; {
		rest, err := run.Decode(encoded)
		if err != nil {
			return err
		}
		binary.LittleEndian.PutUint64(encoded, uint64(time))
		encoded = rest
	}
	return nil
}
