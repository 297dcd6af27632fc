package shm

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestTheNextProcessFindsEachCellOnceAndAsItWasLastStored(t *testing.T) {
	file, err := Create()
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	random, want := rand.New(rand.NewPCG(1, 2)), map[uint64][]byte{}
	for range 20 {
		m, left, err := Open(file)
		if err != nil || len(left[File]) != len(want) {
			t.Fatalf("found %d cells, want %d: %v", len(left[File]), len(want), err)
		}
		cells := map[uint64]Cell{}
		for _, c := range left[File] {
			if !bytes.Equal(c.Bytes(), want[c.Key()]) || c.Word(1).Load() != c.Key() {
				t.Fatalf("cell %d has %d bytes and the word %d", c.Key(), len(c.Bytes()), c.Word(1).Load())
			}
			cells[c.Key()] = c
		}
		var replaced Cell
		for i := range 200 {
			key, data := 1+random.Uint64N(100), bytes.Repeat([]byte{byte(i)}, random.IntN(MaxBytes>>random.IntN(16)+1))
			old, exists := cells[key]
			replaced, want[key] = Cell{}, data
			switch {
			case !exists:
				cells[key] = m.Put(File, key, data, 0, key)
			case i%3 == 0:
				m.Free(old)
				delete(cells, key)
				delete(want, key)
			default:
				cells[key], replaced = m.Replace(old, data), old
			}
		}
		if replaced != (Cell{}) { // The process dies before it has freed the old cell, and while it fills another.
			replaced.SetKind(File)
		} else {
			m.New(10)
		}
		m.Unmap()
	}
}
