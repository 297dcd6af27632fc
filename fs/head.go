package fs

import (
	"errors"
	"sync"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

const headBytes = 4096

// head is the first bytes of an open inode, as far as they have been read. Shippers know a file by them and read them again
// and again, so they must outlast a trim, and reading them must not move a handle back. The zero value is ready to use.
type head struct {
	mu    sync.Mutex
	bytes []byte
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
	if offset <= known && end > known {
		h.bytes = append(h.bytes, data[known-offset:end-offset]...)
	}
}
