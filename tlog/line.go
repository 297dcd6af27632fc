package tlog

import "bytes"

// CutLine cuts one record from the front of data: up to and including the first newline, or MaxRecordBytes if
// there is no newline that early. If data ends before either limit, line is all of data and complete is false,
// so a caller that expects more input can hold the line back.
func CutLine(data []byte) (line, rest []byte, complete bool) {
	size := min(len(data), MaxRecordBytes)
	if newline := bytes.IndexByte(data[:size], '\n'); newline >= 0 {
		return data[:newline+1], data[newline+1:], true
	}
	return data[:size], data[size:], size == MaxRecordBytes
}
