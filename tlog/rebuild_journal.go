package tlog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// JournalNames are the names of the journal's files.
func JournalNames() []string { return []string{journalName(0), journalName(1)} }

// TableCompanions are the names of the files that are of use only with the table that they were written with.
func TableCompanions() []string { return append(JournalNames(), noteName, stampName) }

// oldJournal is what a rebuild can use of the journal that it has found.
type oldJournal struct {
	salt uint32
	// records has each log's writes that no later one has replaced, in order.
	records map[ID][]journalRecord
	// recent has the logs that were written since the last gap in the batches, which could hide a log's removal.
	recent map[ID]bool
	// spoiled has the logs of the batches that had been synced and cannot be mended.
	spoiled map[ID]bool
	last    uint64 // the newest batch
	// lost says that a file is missing, cut short, blank or another node's.
	lost bool
}

// saltOf derives the salt from a journal file's first batch, whose header is there twice. A copy of a batch
// inside a record can only come later.
func saltOf(file []byte) (salt uint32, found bool) {
	le := binary.LittleEndian
	for ; len(file) >= disk.BlockBytes; file = file[disk.BlockBytes:] {
		header, rest := file[:batchHeaderBytes], file[2*batchHeaderBytes:]
		logsBytes := 8 * int(le.Uint32(header[16:]))
		if bytes.HasPrefix(file[batchHeaderBytes:], header) && le.Uint32(header[4:]) == FormatVersion &&
			logsBytes > 0 && logsBytes <= len(rest) && checksum(rest[:logsBytes]) == le.Uint32(header[20:]) {
			return le.Uint32(header) ^ checksum(header[4:]), true
		}
	}
	return 0, false
}

// readOldJournal reads journal files with no table to say which of their batches are needed, or what their salt is.
func (s *Store) readOldJournal(files [][]byte) (*oldJournal, error) {
	j := &oldJournal{records: map[ID][]journalRecord{}, recent: map[ID]bool{}, spoiled: map[ID]bool{}}
	var batches []foundBatch
	for _, file := range files {
		j.lost = j.lost || len(file) == 0 || len(file) != len(files[0])
		salt, found := saltOf(file)
		if !found {
			continue
		}
		more, err := findBatches(file, uint64(salt), 0)
		if err != nil {
			return nil, err
		}
		foreign, err := s.contradictsSegments(more)
		if err != nil {
			return nil, err
		}
		if foreign || len(batches) > 0 && salt != j.salt {
			j.lost = true
			continue
		}
		j.salt, batches = salt, append(batches, more...)
	}
	j.lost = j.lost || len(batches) == 0
	slices.SortFunc(batches, func(a, b foundBatch) int { return cmp.Compare(a.number, b.number) })
	for i := range batches {
		batch := &batches[i]
		if batch.number > j.last+1 {
			clear(j.recent)
			clear(j.spoiled)
		}
		j.last = batch.number
		if i < len(batches)-1 {
			batch.mend()
			j.noteSpoiled(batch)
		}
		for _, record := range batch.records {
			j.add(record)
		}
	}
	return j, nil
}

// noteSpoiled marks the logs of a bad batch. Only later frames clear the mark, as they show whether any are missing before them.
func (j *oldJournal) noteSpoiled(batch *foundBatch) {
	if !batch.intact {
		for _, id := range batch.logs {
			j.spoiled[id] = true
		}
	}
	for _, record := range batch.records {
		if len(record.frames) > 0 {
			delete(j.spoiled, record.log)
		}
	}
}

func (j *oldJournal) add(r journalRecord) {
	earlier := j.records[r.log]
	switch {
	case r.removed:
		delete(j.records, r.log)
	case len(r.frames) > 0:
		for len(earlier) > 0 {
			if last := earlier[len(earlier)-1]; last.segment < r.segment || last.segment == r.segment && last.byte < r.byte {
				break
			}
			earlier = earlier[:len(earlier)-1]
		}
		j.records[r.log] = append(earlier, r)
		j.recent[r.log] = true
	}
}

// contradictsSegments reports whether batches mostly differ from the frames that the segments have in the same places.
// A few may, because a new leader replaces entries.
func (s *Store) contradictsSegments(batches []foundBatch) (bool, error) {
	balance := 0
	for _, batch := range batches {
		for _, record := range batch.records {
			if len(record.frames) <= frameHeaderBytes { // An empty entry is the same in any cluster.
				continue
			}
			flushed := make([]byte, len(record.frames))
			err := s.files.read(segmentName(record.log, record.segment), flushed, record.byte, false)
			switch {
			case err != nil && !errors.Is(err, fs.ErrNotExist):
				return false, err
			case bytes.Equal(flushed, record.frames):
				balance++
			case !allZeros(flushed):
				balance--
			}
		}
	}
	return balance < 0, nil
}

func allZeros(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }

// framesFrom returns the frames that the journal has of a log's live segment, from the log's end to the first that it lacks.
// stranded says that it has others further on.
func (j *oldJournal) framesFrom(l *Log) (frames []byte, stranded bool) {
	for _, r := range j.records[l.id] {
		at := l.end.Byte + int64(len(frames))
		switch {
		case r.segment != l.points[0].Index || r.byte+int64(len(r.frames)) <= at:
		case r.byte > at:
			return frames, true
		default:
			frames = append(frames, r.frames[at-r.byte:]...)
		}
	}
	// Frames that do not follow the log's last entry have been replaced by a write that bypassed the journal.
	skip := min(headerOffset(l.end), int64(len(frames)))
	header := mendHeader(frames[skip:], l.id, l.end.Byte+skip)
	if header == nil || binary.LittleEndian.Uint64(header[16:]) != l.end.Index || binary.LittleEndian.Uint64(header[24:]) < l.Term(l.end.Index-1) {
		return nil, false
	}
	return frames, false
}
