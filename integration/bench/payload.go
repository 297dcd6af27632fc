package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
)

// A record is its writer's number, its own number in that writer's order, and
// random bytes that follow from the two, so a reader can check it by itself.
const headerBytes = 8

// noiseBytes is more than the window of any store's or archive's compressor.
const noiseBytes = 64 * mib

var noise = sync.OnceValue(func() []byte {
	pool := make([]byte, noiseBytes+largeRecord)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pool) // It cannot fail.
	return pool
})

func body(writer, sequence, size int) []byte {
	// Writers start far apart; the odd stride shifts each pass through the pool.
	start := (writer*(noiseBytes/64) + sequence*(size+1)) % noiseBytes
	return noise()[start : start+size-headerBytes]
}

func fillRecord(record []byte, writer, sequence int) {
	binary.LittleEndian.PutUint32(record, uint32(writer))
	binary.LittleEndian.PutUint32(record[4:], uint32(sequence))
	copy(record[headerBytes:], body(writer, sequence, len(record)))
}

// A checker accepts each writer's records once each, whole and in order.
type checker struct {
	size int
	seen []int // by writer
}

func newChecker(l load) *checker { return &checker{size: l.size, seen: make([]int, l.writers)} }

func (c *checker) visit(record []byte) error {
	if len(record) != c.size {
		return fmt.Errorf("read a record of %d bytes, want %d", len(record), c.size)
	}
	writer := int(binary.LittleEndian.Uint32(record))
	sequence := int(binary.LittleEndian.Uint32(record[4:]))
	switch {
	case writer >= len(c.seen):
		return fmt.Errorf("read a record of writer %d, who does not exist", writer)
	case sequence != c.seen[writer]:
		return fmt.Errorf("read record %d of writer %d, want record %d", sequence, writer, c.seen[writer])
	case !bytes.Equal(record[headerBytes:], body(writer, sequence, c.size)):
		return fmt.Errorf("record %d of writer %d has the wrong bytes", sequence, writer)
	}
	c.seen[writer]++
	return nil
}

// check reads logs back and compares them with how many records each writer wrote.
func (l load) check(logs []log, written []int) error {
	c := newChecker(l)
	for _, each := range logs {
		if err := each.read(l.size, c.visit); err != nil {
			return fmt.Errorf("read back: %w", err)
		}
	}
	for writer, count := range written {
		if c.seen[writer] != count {
			return fmt.Errorf("read back %d records of writer %d, who wrote %d", c.seen[writer], writer, count)
		}
	}
	return nil
}
