package pb

import (
	"fmt"
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Codec is gRPC's protobuf codec with a different buffer pool. gRPC's own pool uses a whole megabyte for any
// message over 32 KiB, and clears it at every use.
type Codec struct{}

// Name implements encoding.CodecV2.
func (Codec) Name() string { return "proto" }

// Marshal implements encoding.CodecV2.
func (Codec) Marshal(value any) (mem.BufferSlice, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("a %T is not a message", value)
	}
	size := proto.Size(message)
	buffer := buffers.Get(size)
	if _, err := (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*buffer)[:0], message); err != nil {
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, &buffers)}, nil
}

// Unmarshal implements encoding.CodecV2.
func (Codec) Unmarshal(data mem.BufferSlice, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("a %T is not a message", value)
	}
	buffer := data.MaterializeToBuffer(&buffers)
	defer buffer.Free()
	encoded := buffer.ReadOnlyData()
	if _, isBatch := message.(*AppendRequest); isBatch {
		encoded = cutBatch(encoded)
	}
	return proto.Unmarshal(encoded, message)
}

// cutBatch truncates an encoded AppendRequest after MaxBatchEntries+1 entries, which is enough for the server
// to refuse it. Decoding millions of empty entries would take a gigabyte.
func cutBatch(encoded []byte) []byte {
	const firstEntryField, lastEntryField = 5, 7 // texts, records and runs
	rest := encoded
	for entries := 0; entries <= MaxBatchEntries; {
		field, kind, n := protowire.ConsumeField(rest)
		if n < 0 {
			return encoded
		}
		rest = rest[n:]
		if kind == protowire.BytesType && firstEntryField <= field && field <= lastEntryField {
			entries++
		}
	}
	return encoded[:len(encoded)-len(rest)]
}

// Entries counts the request's texts, records and runs.
func (r *AppendRequest) Entries() int { return len(r.Texts) + len(r.Records) + len(r.Runs) }

// bufferPool has a pool for each power of two. Buffers are not cleared, because Marshal and Unmarshal
// overwrite them.
type bufferPool [bits.UintSize]sync.Pool

var buffers bufferPool

func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }

func (p *bufferPool) Get(size int) *[]byte {
	buffer, ok := p[sizeClass(size)].Get().(*[]byte)
	if !ok {
		return new(make([]byte, size, 1<<sizeClass(size)))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

func (p *bufferPool) Put(buffer *[]byte) { p[sizeClass(cap(*buffer))].Put(buffer) }
