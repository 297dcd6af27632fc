package tlog

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Each target also wraps its input in valid checksums, which a fuzzer would never find by itself.

func FuzzSegment(f *testing.F) {
	entry := recordEntry(2, 1, 5, []byte("one"), nil, []byte("three"))
	f.Add(entry.Data)
	f.Add(appendFrames(nil, 1, 0, []Entry{checkpointAt(Point{}, 1), entry}))
	f.Fuzz(func(t *testing.T, data []byte) {
		framed := appendFrames(nil, 1, 0, []Entry{checkpointAt(Point{}, 1), {Index: 2, Term: 1, Data: data}})
		for _, file := range [][]byte{data, framed} {
			s := scanner{log: 1, at: Point{Index: 1}, data: file}
			for s.next(func(run *Run) {
				if run.Check() == nil {
					if head, tail := run.Cut(1); !bytes.Equal(append(head.Data, tail.Data...), run.Data) || tail.End() != run.End() {
						t.Fatal("cutting a run changed it")
					}
				}
			}) == nil {
				if s.at.Byte != int64(len(file)-len(s.data)) {
					t.Fatalf("the scanner is at byte %d, having used %d", s.at.Byte, len(file)-len(s.data))
				}
			}
		}
	})
}

func FuzzJournal(f *testing.F) {
	f.Add((&journalRecord{log: 1, segment: 1, frames: []byte("frames")}).append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = findBatches(append(bytes.Clone(data), make([]byte, disk.BlockBytes)...), 0, 0)
		batch := journalBatch{number: 1, logs: []ID{1}, body: data}
		found, err := findBatches(batch.encode(make([]byte, batchBytes(1, len(data))), 9), 9, 0)
		if _, ok := decodeJournalRecords(data); err != nil || len(found) == 0 || found[0].intact != ok {
			t.Fatalf("found %+v, %v", found, err)
		}
	})
}

func FuzzIndex(f *testing.F) {
	key := rowKey(pointsKey, 1, 1)
	row := newRow(key, []Point{{Index: 1}, {Index: 9, Record: 8, Offset: 800, Time: 5, Byte: 1000}}).Value
	f.Add(row[:len(row)-4])
	f.Fuzz(func(t *testing.T, data []byte) {
		var points []Point
		row := binary.LittleEndian.AppendUint32(bytes.Clone(data), checksum(data)^checksum(key))
		if decodeRow(key, row, &points) != nil {
			return
		}
		row[len(row)/2] ^= 1
		if decodeRow(key, row, &points) == nil {
			t.Fatal("a changed row was accepted")
		}
	})
}
