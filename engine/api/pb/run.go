package pb

import "encoding/binary"

// Add copies one more record into the run.
func (r *Run) Add(record []byte) {
	r.Count++
	r.Sizes = binary.AppendUvarint(r.Sizes, uint64(len(record)))
	r.Data = append(r.Data, record...)
}

// Next is the number of the record that follows the run.
func (r *Run) Next() uint64 { return r.First + r.Count }

// Pop removes the run's first record and returns it, sharing the run's memory.
// It is not ok if the sizes do not describe the data.
func (r *Run) Pop() (record []byte, ok bool) {
	size, n := binary.Uvarint(r.Sizes)
	if n <= 0 || size > uint64(len(r.Data)) {
		return nil, false
	}
	record = r.Data[:size:size]
	r.First, r.Offset, r.Count, r.Sizes, r.Data = r.First+1, r.Offset+size, r.Count-1, r.Sizes[n:], r.Data[size:]
	return record, true
}
