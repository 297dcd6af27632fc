package tlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// A segment file is frames, end to end, then zeros to the end of a block. The
// first frame is preceded by the segment's header. Numbers are little-endian.
//
//	header:  "tlog" | version 4 | log 8 | first index 8 | 0 4 | CRC 4
//	frame:   header CRC 4 | data CRC 4 | data length 4 | flags 4 | index 8 | term 8 | data
//
// The header CRC is mixed with the log's id and the frame's file offset, so that a record which holds a copy
// of a segment cannot be mistaken for frames.
const (
	segmentMagic       = "tlog"
	segmentHeaderBytes = 32
	frameHeaderBytes   = 32

	configFlag = 1
	// afterSyncFlag marks a frame that was written when everything before it was already durable. Recovery
	// uses it to tell damage from a torn write.
	afterSyncFlag = 2
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errShortFrame = errors.New("the file ends inside an entry")
	errChecksum   = errors.New("checksum mismatch")
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func frameSalt(log ID, at int64) uint32 {
	return uint32(uint64(log)*0x9e3779b97f4a7c15>>32) ^ uint32(at)
}

// frameBytes returns the size of an entry in its segment file.
func frameBytes(e *Entry) int64 {
	if e.beginsSegment() {
		return int64(segmentHeaderBytes + frameHeaderBytes + len(e.Data))
	}
	return int64(frameHeaderBytes + len(e.Data))
}

func framesBytes(entries []Entry) (total int64) {
	for i := range entries {
		total += frameBytes(&entries[i])
	}
	return total
}

// appendFrames appends to dst the frames of entries that will be stored from offset at of their segment.
func appendFrames(dst []byte, log ID, at int64, entries []Entry) []byte {
	le := binary.LittleEndian
	base := int64(len(dst)) - at
	flags := uint32(afterSyncFlag)
	for i := range entries {
		e := &entries[i]
		if e.beginsSegment() {
			start := len(dst)
			dst = le.AppendUint32(append(dst, segmentMagic...), FormatVersion)
			dst = le.AppendUint32(le.AppendUint64(le.AppendUint64(dst, uint64(log)), e.Index), 0)
			dst = le.AppendUint32(dst, checksum(dst[start:]))
		}
		if e.Config {
			flags |= configFlag
		}
		start := len(dst)
		dst = le.AppendUint32(le.AppendUint32(dst, 0), checksum(e.Data))
		dst = le.AppendUint32(le.AppendUint32(dst, uint32(len(e.Data))), flags)
		dst = le.AppendUint64(le.AppendUint64(dst, e.Index), e.Term)
		le.PutUint32(dst[start:], checksum(dst[start+4:])^frameSalt(log, int64(start)-base))
		dst = append(dst, e.Data...)
		flags = 0
	}
	return dst
}

// frameFlags verifies the frame header at the front of data, which was read from file offset at, and returns
// its flags.
func frameFlags(data []byte, log ID, at int64) (flags uint32, ok bool) {
	ok = binary.LittleEndian.Uint32(data) == checksum(data[4:frameHeaderBytes])^frameSalt(log, at)
	return binary.LittleEndian.Uint32(data[12:]), ok
}

func checkSegmentHeader(data []byte) error {
	if len(data) < segmentHeaderBytes {
		return errShortFrame
	}
	if string(data[:4]) != segmentMagic || binary.LittleEndian.Uint32(data[28:]) != checksum(data[:28]) {
		return errChecksum
	}
	if version := binary.LittleEndian.Uint32(data[4:]); version != FormatVersion {
		return versionError("a segment", version)
	}
	return nil
}

// scanner verifies and decodes the frames in part of a segment.
type scanner struct {
	log   ID
	at    Point  // before the next frame
	data  []byte // the file from at.Byte
	entry Entry  // the last one decoded, sharing data's memory
	run   Run
}

// next decodes one frame. If it fails, the scanner has not moved.
func (s *scanner) next(visit func(*Run)) error {
	le := binary.LittleEndian
	data, at := s.data, s.at
	if at.Byte == 0 {
		if err := checkSegmentHeader(data); err != nil {
			return err
		}
		data = data[segmentHeaderBytes:]
	}
	if len(data) < frameHeaderBytes {
		return errShortFrame
	}
	flags, ok := frameFlags(data, s.log, at.Byte+int64(len(s.data)-len(data)))
	if !ok || le.Uint64(data[16:]) != at.Index {
		return errChecksum
	}
	end := frameHeaderBytes + int(le.Uint32(data[8:]))
	if end > len(data) {
		return errShortFrame
	}
	s.entry = Entry{at.Index, le.Uint64(data[24:]), flags&configFlag != 0, data[frameHeaderBytes:end:end]}
	if checksum(s.entry.Data) != le.Uint32(data[4:]) {
		return errChecksum
	}
	if s.entry.beginsSegment() != (at.Byte == 0) {
		return ErrMalformed
	}
	if err := at.pass(&s.entry, &s.run, visit); err != nil {
		return err
	}
	s.at, s.data = at, data[end:]
	return nil
}
