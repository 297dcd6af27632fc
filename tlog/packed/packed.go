// Package packed encodes a sequence of records as two byte slices: their sizes as uvarints, and their data end
// to end. Segments and the API both use this encoding. The package imports nothing of the store, so that a
// client can use it.
package packed

import "encoding/binary"

// MaxRecordBytes is the size of the largest record. It is the most that the kernel passes to FUSE in one
// request, however the writer's buffer is aligned.
const MaxRecordBytes = 1_044_480

// Append copies a record onto the end of sizes and data.
func Append(sizes, data, record []byte) (newSizes, newData []byte) {
	return binary.AppendUvarint(sizes, uint64(len(record))), append(data, record...)
}

// Cut returns the first record, which is a prefix of data, and the sizes of the remaining records.
// ok is false if there is no first size, or if it exceeds the data.
func Cut(sizes, data []byte) (record, restSizes []byte, ok bool) {
	size, n := binary.Uvarint(sizes)
	if n <= 0 || size > uint64(len(data)) {
		return nil, nil, false
	}
	return data[:size:size], sizes[n:], true
}
