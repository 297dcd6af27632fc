package pb

import "github.com/tlogfs/tlogfs/tlog/packed"

// Add copies one more record into the run.
func (r *Run) Add(record []byte) {
	r.Count++
	r.Sizes, r.Data = packed.Append(r.Sizes, r.Data, record)
}

// Next is the number of the record that follows the run.
func (r *Run) Next() uint64 { return r.First + r.Count }

// Pop removes the run's first record and returns it, sharing the run's memory.
// ok is false if the sizes do not describe the data.
func (r *Run) Pop() (record []byte, ok bool) {
	record, sizes, ok := packed.Cut(r.Sizes, r.Data)
	if !ok {
		return nil, false
	}
	r.First++
	r.Offset += uint64(len(record))
	r.Count--
	r.Sizes, r.Data = sizes, r.Data[len(record):]
	return record, true
}
