package tlog

import (
	"encoding/binary"
	"errors"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// A label says which store a file belongs to, and since when. It fills the first block of each journal file, and
// is all of the stamp. It is there twice, so that one flipped bit does not hide it.
//
//	label:  "tlbl" | version 4 | salt 8 | generation 8 | file 4 | CRC 4
type label struct {
	salt       uint64
	generation uint64 // a count of the table's commits
	file       uint32 // which of the journal's files this is
}

const (
	labelMagic = "tlbl"
	labelBytes = 32
)

// encode returns the label in a block, which must hold zeros or another label.
func (l label) encode(block []byte) []byte {
	le := binary.LittleEndian
	encoded := le.AppendUint32(append(block[:0], labelMagic...), FormatVersion)
	encoded = le.AppendUint32(le.AppendUint64(le.AppendUint64(encoded, l.salt), l.generation), l.file)
	copy(block[labelBytes:], le.AppendUint32(encoded, checksum(encoded)))
	return block
}

// readLabel returns nil if a file is missing or has no label.
func (s *Store) readLabel(name string) (*label, error) {
	block, err := s.firstBlock(name)
	if block == nil {
		return nil, err
	}
	le := binary.LittleEndian
	for _, encoded := range [][]byte{block, block[labelBytes:]} {
		if string(encoded[:4]) != labelMagic || le.Uint32(encoded[28:]) != checksum(encoded[:28]) {
			continue
		}
		if version := le.Uint32(encoded[4:]); version != FormatVersion {
			return nil, versionError(filePath(name), version)
		}
		return &label{le.Uint64(encoded[8:]), le.Uint64(encoded[16:]), le.Uint32(encoded[24:])}, nil
	}
	return nil, nil
}

const stampName = "stamp"

// stamp is the file that follows the table's generation. It is written after each commit, so a table that is
// behind it has been put back from a copy. It needs no sync, because a stamp that is behind raises no alarm.
type stamp struct {
	file  disk.File
	block []byte
}

func (s *Store) openStamp() error {
	file, err := s.fs.Open(stampName, disk.Write)
	if err != nil {
		return err
	}
	opened := &stamp{file, disk.Aligned(disk.BlockBytes)}
	if err := opened.write(s); err != nil {
		return errors.Join(err, file.Close())
	}
	s.stamp = opened
	return nil
}

func (st *stamp) write(s *Store) error {
	_, err := st.file.WriteAt(label{salt: s.salt, generation: s.generation}.encode(st.block), 0)
	return err
}

func (st *stamp) close() error {
	if st == nil {
		return nil
	}
	return st.file.Close()
}
