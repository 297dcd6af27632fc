package tlog

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// badBody is the records of a batch, as they were found, and the checksum that they fail.
type badBody struct {
	data     []byte
	checksum uint32
}

// inspect walks the frames of a record whose batch is bad. tiled says that they fill it exactly, under valid headers.
// Those headers vouch for the record's log, place and length. sound says that the frames' data is valid too.
func (r *journalRecord) inspect() (last Reach, tiled, sound bool) {
	le := binary.LittleEndian
	at := 0
	if r.byte == 0 && len(r.frames) > 0 {
		at = segmentHeaderBytes
	}
	sound = true
	for at+frameHeaderBytes <= len(r.frames) {
		frame := r.frames[at:]
		end := frameHeaderBytes + int(le.Uint32(frame[8:]))
		if _, ok := frameFlags(frame, r.log, r.byte+int64(at)); !ok || end > len(frame) {
			return last, false, false
		}
		sound = sound && checksum(frame[frameHeaderBytes:end]) == le.Uint32(frame[4:])
		last = Reach{Term: le.Uint64(frame[24:]), Index: le.Uint64(frame[16:])}
		at += end
	}
	return last, at == len(r.frames), sound
}

// mend gives a bad batch its records back, if the damage lies in the data of frames or is one bit elsewhere.
// Damaged frames stay as they are, for their own checksums to condemn.
func (b *foundBatch) mend() {
	if b.intact || b.bad.data == nil {
		return
	}
	records, sound := b.decodeChecked(b.bad.data)
	if records == nil || sound {
		index, mask, found := flippedBit(b.bad.data, b.bad.checksum)
		if !found {
			return
		}
		corrected := bytes.Clone(b.bad.data)
		corrected[index] ^= mask
		records, _ = b.decodeChecked(corrected)
	}
	b.records, b.intact = records, records != nil
}

// decodeChecked returns the records in a body that has no valid checksum, or nil if anything but their frames' data is amiss.
func (b *foundBatch) decodeChecked(body []byte) (records []journalRecord, sound bool) {
	records, ok := decodeJournalRecords(body)
	if !ok || !slices.EqualFunc(records, b.logs, func(r journalRecord, id ID) bool { return r.log == id }) {
		return nil, false
	}
	sound = true
	for i := range records {
		_, tiled, valid := records[i].inspect()
		if !tiled {
			return nil, false
		}
		sound = sound && valid
	}
	return records, sound
}

// preferSegments replaces the damaged frames of a mended batch with their copies, where a flush has made good ones.
func (s *Store) preferSegments(b *foundBatch) {
	for i := 0; b.bad.data != nil && i < len(b.records); i++ {
		flushed := b.records[i]
		want, _, sound := flushed.inspect()
		flushed.frames = make([]byte, len(flushed.frames))
		if sound || s.files.read(segmentName(flushed.log, flushed.segment), flushed.frames, flushed.byte, true) != nil {
			continue
		}
		if last, tiled, sound := flushed.inspect(); tiled && sound && last == want {
			b.records[i] = flushed
		}
	}
}

// reaches returns the last entry that a bad batch had of each log, where what is left of it shows that.
func (b *foundBatch) reaches() map[ID]*Reach {
	reaches := map[ID]*Reach{}
	for body := b.bad.data; len(body) > 0; {
		record, rest, ok := decodeJournalRecord(body)
		if !ok {
			break
		}
		body = rest
		// If it is the record's length that is damaged, more frames follow.
		shortened := mendHeader(rest, record.log, record.byte+int64(len(record.frames))) != nil
		if last, tiled, _ := record.inspect(); tiled && len(record.frames) > 0 && !shortened {
			reaches[record.log] = &last
		}
	}
	return reaches
}
