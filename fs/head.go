package fs

import (
	"bytes"
	"errors"
	"sync"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

const headBytes = 4096

// head is the first bytes of an open inode, as far as they have been read. Shippers know a file by them and read them again
// and again, so they must outlast a trim, and reading them must not move a handle back. The zero value is ready to use.
type head struct {
	mu    sync.Mutex
	bytes []byte
	// With memory, the bytes are saved in a cell whose key is the inode's id.
	memory *shm.Memory
	inode  uint64
	cell   shm.Cell
}

func newHead(memory *shm.Memory, inode uint64) *head { return &head{memory: memory, inode: inode} }

func restoredHead(memory *shm.Memory, c shm.Cell) *head {
	return &head{bytes: bytes.Clone(c.Bytes()), memory: memory, inode: c.Key(), cell: c}
}

func (h *head) drop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.memory != nil {
		h.memory.Free(h.cell)
		h.memory = nil
	}
}

// read fills p from an offset. Where the head will not do it calls fromLog, which does the same.
func (h *head) read(p []byte, offset uint64, fromLog func() (int, error)) (int, error) {
	if offset >= headBytes {
		return fromLog()
	}
	if h.copy(p, offset) == len(p) {
		return len(p), nil
	}
	n, err := fromLog()
	if n == 0 && errors.Is(err, errcode.Trimmed) {
		return h.copy(p, offset), err
	}
	h.learn(p[:n], offset)
	return n, err
}

func (h *head) copy(p []byte, offset uint64) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return copy(p, h.bytes[min(offset, uint64(len(h.bytes))):])
}

func (h *head) learn(data []byte, offset uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	known, end := uint64(len(h.bytes)), min(offset+uint64(len(data)), headBytes)
	if offset > known || end <= known {
		return
	}
	h.bytes = append(h.bytes, data[known-offset:end-offset]...)
	switch {
	case h.memory == nil:
	case known == 0:
		h.cell = h.memory.Put(shm.Head, h.inode, h.bytes)
	default:
		h.cell = h.memory.Replace(h.cell, h.bytes)
	}
}
