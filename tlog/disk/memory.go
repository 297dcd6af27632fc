package disk

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Aligned returns zeroed memory that WriteAt accepts.
func Aligned(size int) []byte {
	memory := make([]byte, size+BlockBytes)
	skip := int(-uintptr(unsafe.Pointer(&memory[0])) & (BlockBytes - 1))
	return memory[skip : skip+size : skip+size]
}

// Blocks is a pooled buffer that WriteAt accepts.
type Blocks struct {
	Bytes []byte
	huge  bool
}

const hugePageBytes = 2 << 20

var (
	ordinaryBlocks sync.Pool
	// hugeBlocks is a free list of huge pages. A large direct write from one huge page is a sixth faster than
	// one from a hundred scattered pages.
	hugeBlocks = mapHugePages(2)
)

// mapHugePages maps up to count huge pages. They take no memory until they are used.
func mapHugePages(count int) chan *Blocks {
	pages := make(chan *Blocks, count)
	for range count {
		if page, err := unix.Mmap(-1, 0, hugePageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err == nil {
			_ = unix.Madvise(page, unix.MADV_HUGEPAGE) // only advice
			pages <- &Blocks{page, true}
		}
	}
	return pages
}

// Borrow takes a buffer of at least size bytes from the pool. The buffer is not zeroed.
func Borrow(size int) *Blocks {
	if size >= hugePageBytes/16 && size <= hugePageBytes {
		select {
		case blocks := <-hugeBlocks:
			return blocks
		default:
		}
	}
	if blocks, ok := ordinaryBlocks.Get().(*Blocks); ok && len(blocks.Bytes) >= size {
		return blocks
	}
	return &Blocks{Bytes: Aligned(RoundUp(size + size/4))}
}

// Return puts the buffer back in the pool.
func (b *Blocks) Return() {
	if b.huge {
		hugeBlocks <- b
	} else {
		ordinaryBlocks.Put(b)
	}
}
