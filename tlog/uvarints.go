package tlog

import "encoding/binary"

// AppendUvarints appends each field to dst as a uvarint.
func AppendUvarints(dst []byte, fields ...uint64) []byte {
	for _, field := range fields {
		dst = binary.AppendUvarint(dst, field)
	}
	return dst
}

// ReadUvarints fills fields from the front of data, and reports whether all were there.
func ReadUvarints(data []byte, fields []uint64) (rest []byte, ok bool) {
	for i := range fields {
		value, n := binary.Uvarint(data)
		if n <= 0 {
			return nil, false
		}
		fields[i] = value
		data = data[n:]
	}
	return data, true
}
