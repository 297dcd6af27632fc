package engine

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/tlogfs/tlogfs/tlog"
)

// framer cuts a handle's writes into records.
type framer struct {
	lines bool
	fixed bool // lines can no longer change
	// unfinished holds each process's last line, until its newline comes.
	unfinished []Write
}

// frame returns the records that a write completes, or nil. If they include
// what was held back from earlier writes, undo holds that back again.
func (f *framer) frame(request Write, positional bool) (_ *write, undo func()) {
	if !f.lines {
		return newWrite(request, false), nil
	}
	// Writes at offsets are one stream, whoever makes them.
	mine := func(held Write) bool { return positional || held.Process == request.Process }
	before := slices.Clone(f.unfinished)
	if i := slices.IndexFunc(f.unfinished, mine); i >= 0 {
		held := f.unfinished[i]
		if positional && request.Offset != held.Offset+uint64(len(held.Data)) {
			return newWrite(request, true), nil // for the log to refuse
		}
		request.Data, request.Offset = append(held.Data, request.Data...), held.Offset
		f.unfinished = slices.Delete(f.unfinished, i, i+1)
	}
	end := bytes.LastIndexByte(request.Data, '\n') + 1
	end += (len(request.Data) - end) / tlog.MaxRecordBytes * tlog.MaxRecordBytes
	if end < len(request.Data) {
		held := request
		if held.Data, held.Offset = request.Data[end:], request.Offset+uint64(end); end > 0 || len(before) == len(f.unfinished) {
			held.Data = bytes.Clone(held.Data) // it is not ours alone yet
		}
		f.unfinished = append(f.unfinished, held)
	}
	request.Data = request.Data[:end]
	return newWrite(request, true), func() {
		f.unfinished = slices.DeleteFunc(f.unfinished, mine)
		if i := slices.IndexFunc(before, mine); i >= 0 {
			f.unfinished = append(f.unfinished, before[i])
		}
	}
}

// finishLine gives up waiting for the newline of one of the chosen processes. It returns nil if there is none.
func (f *framer) finishLine(chosen func(process uint64) bool) *write {
	i := slices.IndexFunc(f.unfinished, func(held Write) bool { return chosen(held.Process) })
	if i < 0 {
		return nil
	}
	held := f.unfinished[i]
	f.unfinished = slices.Delete(f.unfinished, i, i+1)
	held.Announced = false // its write returned long ago
	return newWrite(held, false)
}

func newWrite(request Write, byLine bool) *write {
	if len(request.Data) == 0 {
		return nil
	}
	w := &write{offset: request.Offset, lock: request.Lock, announced: request.Announced}
	w.records = tlog.Run{UID: request.UID, Data: request.Data, Sizes: w.sizes[:0]}
	for rest := request.Data; len(rest) > 0; w.records.Count++ {
		size := min(len(rest), tlog.MaxRecordBytes)
		if byLine {
			if newline := bytes.IndexByte(rest[:size], '\n'); newline >= 0 {
				size = newline + 1
			}
		}
		w.records.Sizes, rest = binary.AppendUvarint(w.records.Sizes, uint64(size)), rest[size:]
	}
	return w
}
