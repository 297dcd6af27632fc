package tlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// A checksum can tell which single bit has flipped. Other damage passes for one flipped bit about once in
// 2^32 for each bit that is considered, so no bit is put right among more than this many bytes, and none in a record.
const maxCorrectedBytes = 64 << 10

// Remnant is what can still be told of a damaged entry.
type Remnant struct {
	// Entry has the right index, term and length, and the right number and sizes of records. Unless Whole is
	// set its other bytes may be wrong, so they must not be stored, sent or given to a reader.
	Entry Entry
	// Whole says that the damage lay outside the records, and has been put right.
	Whole bool
	after Point
}

// flippedBit returns the one bit of data whose flipping would give it a checksum.
func flippedBit(data []byte, want uint32) (index int, mask byte, found bool) {
	difference := checksum(data) ^ want
	effect := uint32(crc32.Castagnoli) // of the last bit on the checksum
	for bit := 8*len(data) - 1; bit >= 0; bit-- {
		if effect == difference {
			return bit / 8, 1 << (bit % 8), true
		}
		effect = effect>>1 ^ crc32.Castagnoli*(effect&1)
	}
	return 0, 0, false
}

// mendHeader returns a copy of the frame header at the front of data with at most one bit put right, or nil.
func mendHeader(data []byte, log ID, at int64) []byte {
	if len(data) < frameHeaderBytes {
		return nil
	}
	header := bytes.Clone(data[:frameHeaderBytes])
	if _, ok := frameFlags(header, log, at); ok {
		return header
	}
	for bit := range 8 * frameHeaderBytes {
		header[bit/8] ^= 1 << (bit % 8)
		if _, ok := frameFlags(header, log, at); ok {
			return header
		}
		header[bit/8] ^= 1 << (bit % 8)
	}
	return nil
}

// headerOffset is the distance from a point to the header of the frame after it.
func headerOffset(at Point) int64 {
	if at.Byte == 0 {
		return segmentHeaderBytes
	}
	return 0
}

// remnant examines the frame that next has refused. It reports false if the place after the frame cannot be told.
func (s *scanner) remnant() (r Remnant, ok bool) {
	le := binary.LittleEndian
	skip := headerOffset(s.at)
	data := s.data[min(skip, int64(len(s.data))):]
	header := mendHeader(data, s.log, s.at.Byte+skip)
	if header == nil || le.Uint64(header[16:]) != s.at.Index || int64(le.Uint32(header[8:])) > int64(len(data)-frameHeaderBytes) {
		return r, false
	}
	payload := bytes.Clone(data[frameHeaderBytes:][:le.Uint32(header[8:])])
	r.Entry = Entry{s.at.Index, le.Uint64(header[24:]), le.Uint32(header[12:])&configFlag != 0, payload}
	r.Whole = checksum(payload) == le.Uint32(header[4:])
	if !r.Whole {
		if index, mask, found := flippedBit(payload, le.Uint32(header[4:])); found {
			payload[index] ^= mask
			r.Whole = correctable(&r.Entry, index)
		}
	}
	if !r.Whole && s.at.Byte == 0 && len(payload) >= checkpointHeaderBytes {
		copy(payload, CheckpointPayload(s.at.Position(), s.at.Time, nil)) // A checkpoint does not move the position.
	}
	r.after = s.at
	sound, last := true, s.at.Time
	err := r.after.pass(&r.Entry, &Run{}, func(run *Run) {
		sound = sound && run.Check() == nil && run.Time >= last
		last = run.Time
	})
	// The count, the sizes and the length of a run vouch for each other. Nothing vouches for a command alone.
	vouched := r.Whole || s.at.Byte == 0 || sound && r.after.Record > s.at.Record
	return r, err == nil && vouched && r.Entry.beginsSegment() == (s.at.Byte == 0)
}

// correctable reports whether a flipped bit in a byte of an entry may be put right.
func correctable(e *Entry, index int) bool {
	otherBytes := len(e.Data)
	_, rest, err := SplitPayload(e.Data)
	for run := (Run{}); !e.Config && err == nil && len(rest) > 0; {
		rest, err = run.Decode(rest)
		if end := len(e.Data) - len(rest); err != nil || index < end && index >= end-len(run.Data) {
			return false
		}
		otherBytes -= len(run.Data)
	}
	return otherBytes <= maxCorrectedBytes
}

// stepOver moves the scanner past the frame of a remnant.
func (s *scanner) stepOver(r *Remnant) {
	s.data = s.data[r.after.Byte-s.at.Byte:]
	s.at, s.entry = r.after, r.Entry
}

// nextFrom is next for a caller that needs no entry before an index, and so is not stopped by damage there.
func (s *scanner) nextFrom(index uint64) error {
	err := s.next(nil)
	if !errors.Is(err, errChecksum) || s.at.Index >= index {
		return err
	}
	r, ok := s.remnant()
	if !ok {
		return err
	}
	s.stepOver(&r)
	return nil
}

// Remnant returns what is left of the entry after a DamageError's point, if the entries after it can be numbered.
func (l *Log) Remnant(at Point) (r Remnant, ok bool) {
	x, err := l.locateEntry(at.Index, 0)
	if err != nil {
		return r, false
	}
	_, err = l.scan(x, new([]byte), true, func(s *scanner) (bool, error) {
		if s.at.Index < at.Index {
			return false, s.nextFrom(at.Index)
		}
		r, ok = s.remnant()
		return true, nil
	})
	return r, ok && err == nil
}

// indexDamagedEntry extends a log that is being recovered by the damaged entry at its end, and reports whether it could.
func (l *Log) indexDamagedEntry(size int64) (bool, error) {
	skip := headerOffset(l.end)
	data := make([]byte, skip+frameHeaderBytes)
	if err := l.store.files.read(l.liveName(), data, l.end.Byte, true); err != nil {
		return false, err
	}
	header := mendHeader(data[skip:], l.id, l.end.Byte+skip)
	if header == nil {
		return false, nil
	}
	data = make([]byte, max(0, min(size-l.end.Byte, int64(len(data))+int64(binary.LittleEndian.Uint32(header[8:])))))
	if err := l.store.files.read(l.liveName(), data, l.end.Byte, true); err != nil {
		return false, err
	}
	r, ok := (&scanner{log: l.id, at: l.end, data: data}).remnant()
	if !ok || !r.Whole && l.blank() { // Only the first checkpoint itself says where a log begins.
		return false, nil
	}
	return true, l.indexEntry(&r.Entry, &Run{})
}
