package wire

import (
	"math/bits"
	"sync"
)

// SmallBytes is the size up to which a buffer is not pooled, so that its bytes may be kept without a Release.
const SmallBytes = 16 << 10

// pools has the free buffers by the logarithm of their capacity.
var pools [22]sync.Pool

// Buffer is memory for the bytes of a frame. A nil Buffer is empty.
type Buffer struct{ bytes []byte }

// NewBuffer returns a buffer of a length, whose bytes may be anything.
func NewBuffer(length int) *Buffer {
	class := bits.Len(uint(length - 1))
	if length <= SmallBytes || class >= len(pools) {
		return &Buffer{make([]byte, length)}
	}
	b, found := pools[class].Get().(*Buffer)
	if !found {
		b = &Buffer{make([]byte, 1<<class)}
	}
	b.bytes = b.bytes[:length]
	return b
}

// Bytes are valid until Release.
func (b *Buffer) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.bytes
}

// Release lets the memory be used again.
func (b *Buffer) Release() {
	size := cap(b.Bytes())
	if class := bits.Len(uint(size - 1)); size > SmallBytes && class < len(pools) {
		pools[class].Put(b)
	}
}
