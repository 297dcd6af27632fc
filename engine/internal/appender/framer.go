package appender

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// framer cuts the writes of one handle into records.
type framer struct {
	lines bool
	// unfinished holds the last line of each stream until its newline comes.
	unfinished []Write
}

// frame returns the records that a write completes, or nil.
// If they include the start of a line from earlier writes, undo holds that back again.
func (f *framer) frame(request Write) (_ *write, undo func()) {
	if !f.lines {
		return newWrite(request, false), nil
	}
	sameStream := func(held Write) bool { return held.Stream == request.Stream }
	var before *Write
	if i := slices.IndexFunc(f.unfinished, sameStream); i >= 0 {
		before = new(f.unfinished[i])
		request.Data = append(before.Data, request.Data...)
		f.unfinished = slices.Delete(f.unfinished, i, i+1)
	}
	end := bytes.LastIndexByte(request.Data, '\n') + 1
	end += (len(request.Data) - end) / tlog.MaxRecordBytes * tlog.MaxRecordBytes
	if end < len(request.Data) {
		held := request
		held.Data = request.Data[end:]
		held.Tag, held.Retry = vfs.Tag{}, false
		if end > 0 || before == nil { // The bytes are the caller's, or lie in the array of the records that are returned.
			held.Data = bytes.Clone(held.Data)
		}
		f.unfinished = append(f.unfinished, held)
	}
	request.Data = request.Data[:end]
	return newWrite(request, true), func() {
		f.unfinished = slices.DeleteFunc(f.unfinished, sameStream)
		if before != nil {
			f.unfinished = append(f.unfinished, *before)
		}
	}
}

// finishLine stops waiting for the newline of one of the chosen lines, and returns it as a record. It returns nil if there is none.
func (f *framer) finishLine(chosen func(Write) bool) *write {
	i := slices.IndexFunc(f.unfinished, chosen)
	if i < 0 {
		return nil
	}
	held := f.unfinished[i]
	f.unfinished = slices.Delete(f.unfinished, i, i+1)
	held.Announced = false // The kernel raised its event when the write returned, before there was anything to read.
	return newWrite(held, true)
}

// newWrite makes one record of a write's data, or one of each line. It returns nil if there is no data.
func newWrite(request Write, byLine bool) *write {
	if len(request.Data) == 0 {
		return nil
	}
	w := &write{
		atOffset: request.AtOffset, offset: request.Offset, lock: request.Lock, announced: request.Announced, tag: request.Tag, retry: request.Retry, remote: request.Remote,
		byLine: byLine, stream: request.Stream, endsMidLine: byLine && request.Data[len(request.Data)-1] != '\n',
	}
	w.records = tlog.Run{UID: request.UID, Data: request.Data, Sizes: w.sizes[:0]}
	for rest := request.Data; len(rest) > 0; w.records.Count++ {
		record := rest[:min(len(rest), tlog.MaxRecordBytes)]
		if byLine {
			record, _, _ = tlog.CutLine(rest)
		}
		w.records.Sizes = binary.AppendUvarint(w.records.Sizes, uint64(len(record)))
		rest = rest[len(record):]
	}
	return w
}
