package tlog

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// foundBatch is a journal batch whose header could be read.
type foundBatch struct {
	number  uint64
	intact  bool
	records []journalRecord
	logs    []ID // nil if the list was unreadable
	bad     badBody
}

// findBatches returns the batches after flushed in a journal file. It tries
// every block, so that damage does not hide the batches behind it.
func findBatches(file []byte, salt, flushed uint64) ([]foundBatch, error) {
	var found []foundBatch
	le := binary.LittleEndian
	for ; len(file) >= disk.BlockBytes; file = file[disk.BlockBytes:] {
		valid := func(header []byte) bool {
			return le.Uint32(header) == checksum(header[4:batchHeaderBytes])^uint32(salt)
		}
		header := file
		if !valid(header) {
			header = file[batchHeaderBytes:]
		}
		if !valid(header) || le.Uint64(header[8:]) <= flushed {
			continue
		}
		if version := le.Uint32(header[4:]); version != FormatVersion {
			return nil, versionError("the journal", version)
		}
		batch := foundBatch{number: le.Uint64(header[8:])}
		rest := file[2*batchHeaderBytes:]
		logsBytes := 8 * int(le.Uint32(header[16:]))
		if end := logsBytes + int(le.Uint32(header[24:])); end <= len(rest) {
			if checksum(rest[:logsBytes]) == le.Uint32(header[20:]) {
				for id := range slices.Chunk(rest[:logsBytes], 8) {
					batch.logs = append(batch.logs, ID(le.Uint64(id)))
				}
			}
			if checksum(rest[logsBytes:end]) == le.Uint32(header[28:]) {
				batch.records, batch.intact = decodeJournalRecords(rest[logsBytes:end])
			} else {
				batch.bad = badBody{rest[logsBytes:end], le.Uint32(header[28:])}
			}
		}
		found = append(found, batch)
	}
	return found, nil
}

func decodeJournalRecords(body []byte) (records []journalRecord, ok bool) {
	for len(body) > 0 {
		var record journalRecord
		if record, body, ok = decodeJournalRecord(body); !ok {
			return nil, false
		}
		records = append(records, record)
	}
	return records, true
}

func decodeJournalRecord(body []byte) (record journalRecord, rest []byte, ok bool) {
	var f [journalRecordFields]uint64
	if body, ok = ReadUvarints(body, f[:]); !ok || f[7] > math.MaxInt64 || f[8] > uint64(len(body)) {
		return record, nil, false
	}
	hard := HardState{Term: f[3], Vote: f[4], Commit: f[5]}
	return journalRecord{ID(f[0]), f[1] != 0, f[2], hard, f[6], int64(f[7]), body[:f[8]]}, body[f[8]:], true
}

// readJournal returns the batches after flushed in order. Each gap in their numbers is represented by one
// batch that is not intact.
func (s *Store) readJournal(flushed uint64) ([]foundBatch, error) {
	var found []foundBatch
	for i := range 2 {
		size, err := s.files.size(journalName(i))
		if err != nil {
			return nil, err
		}
		if size == 0 {
			continue
		}
		file := make([]byte, size)
		if err := s.files.read(journalName(i), file, 0, true); err != nil {
			return nil, err
		}
		s.files.drop(journalName(i), disk.Read)
		batches, err := findBatches(file, s.salt, flushed)
		if err != nil {
			return nil, err
		}
		found = append(found, batches...)
	}
	slices.SortFunc(found, func(a, b foundBatch) int { return cmp.Compare(a.number, b.number) })
	var ordered []foundBatch
	for _, batch := range found {
		if batch.number > flushed+1 {
			ordered = append(ordered, foundBatch{number: batch.number - 1})
		}
		ordered = append(ordered, batch)
		flushed = batch.number
	}
	return ordered, nil
}
