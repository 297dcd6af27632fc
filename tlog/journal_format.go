package tlog

import (
	"encoding/binary"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// A batch begins on a block boundary and is padded to the next. Its header and its list of logs have
// checksums of their own, so that recovery can tell which logs a damaged batch affects.
//
//	batch:   header | header again | log ids, 8 each | records
//	header:  CRC 4 | version 4 | number 8 | logs 4 | logs CRC 4 | records length 4 | records CRC 4
//	record:  log, removed, replica, term, vote, commit, segment, byte and length as uvarints | frames
const batchHeaderBytes = 32

func batchBytes(logs, bodyBytes int) int {
	return disk.RoundUp(2*batchHeaderBytes + 8*logs + bodyBytes)
}

func (b *journalBatch) encode(scratch []byte, salt uint64) []byte {
	le := binary.LittleEndian
	encoded := scratch[:2*batchHeaderBytes]
	for _, log := range b.logs {
		encoded = le.AppendUint64(encoded, uint64(log))
	}
	header := le.AppendUint64(le.AppendUint32(encoded[:4], FormatVersion), b.number)
	header = le.AppendUint32(le.AppendUint32(header, uint32(len(b.logs))), checksum(encoded[2*batchHeaderBytes:]))
	header = le.AppendUint32(le.AppendUint32(header, uint32(len(b.body))), checksum(b.body))
	le.PutUint32(header, checksum(header[4:])^uint32(salt))
	copy(encoded[batchHeaderBytes:], header)
	return padToBlock(append(encoded, b.body...))
}

func padToBlock(data []byte) []byte {
	padded := data[:disk.RoundUp(len(data))]
	clear(padded[len(data):])
	return padded
}

// journalRecord is one write to one log: bytes for a segment, and Raft's state.
type journalRecord struct {
	log     ID
	removed bool // the log was deleted, so recovery ignores its earlier records
	replica uint64
	hard    HardState
	segment uint64
	byte    int64
	frames  []byte
}

const journalRecordFields = 9

func (r *journalRecord) maxBytes() int {
	return journalRecordFields*binary.MaxVarintLen64 + len(r.frames)
}

func (r *journalRecord) append(dst []byte) []byte {
	var removed uint64
	if r.removed {
		removed = 1
	}
	dst = AppendUvarints(dst, uint64(r.log), removed, r.replica, r.hard.Term, r.hard.Vote, r.hard.Commit, r.segment, uint64(r.byte), uint64(len(r.frames)))
	return append(dst, r.frames...)
}
