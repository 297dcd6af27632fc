package archive

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/packed"
)

// A chunk ends with the record that brings its weight to chunkWeight. Weight approximates the memory that
// records take once decoded, so a chunk of empty records costs no more to read than one of large records.
// These numbers are part of the format.
const (
	chunkWeight  = 1 << 20
	runWeight    = 128 // plus the node's name; a record weighs its data and its encoded size
	maxNodeBytes = 1024

	maxChunkWeight = 2 * chunkWeight
	maxChunkBytes  = maxChunkWeight + 64<<10 // as stored, if nothing compresses
)

// zstd skips a frame that begins with skippableMagic and a 32-bit length.
const (
	skippableMagic       = 0x184D2A5A
	skippableHeaderBytes = 8
)

var errBadChunk = errors.New("a chunk's record table does not match its data")

// chunkBuilder collects records into a chunk. Consecutive records that share a time and a writer become one
// run, so the result does not depend on how the source grouped them.
type chunkBuilder struct {
	encoder *zstd.Encoder
	hasher  *hasher // nil if the chunks are not to be hashed
	first   int64   // the time of the first record
	weight  int
	data    []byte
	table   []byte   // the finished runs
	run     tlog.Run // the unfinished one, without its data
	time    int64    // of the last finished run
}

func newChunkBuilder() (*chunkBuilder, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(chunkWeight), zstd.WithZeroFrames(true))
	return &chunkBuilder{encoder: encoder}, err
}

func (b *chunkBuilder) add(record tlog.Record) {
	if b.weight == 0 {
		b.first = record.Time
	}
	if b.run.Count == 0 || record.Time != b.run.Time || record.UID != b.run.UID || record.Node != b.run.Node {
		b.finishRun()
		b.run.Time, b.run.UID, b.run.Node = record.Time, record.UID, record.Node
		b.weight += runWeight + len(record.Node)
	}
	before := len(b.run.Sizes)
	b.run.Count++
	b.run.Sizes, b.data = packed.Append(b.run.Sizes, b.data, record.Data)
	b.weight += len(b.run.Sizes) - before + len(record.Data)
}

func (b *chunkBuilder) finishRun() {
	if b.run.Count == 0 {
		return
	}
	b.table = binary.AppendUvarint(b.table, uint64(b.run.Time-b.time))
	b.table = binary.AppendUvarint(b.table, uint64(b.run.UID))
	b.table = append(binary.AppendUvarint(b.table, uint64(len(b.run.Node))), b.run.Node...)
	b.table = append(binary.AppendUvarint(b.table, b.run.Count), b.run.Sizes...)
	b.time = b.run.Time
	b.run.Count = 0
	b.run.Sizes = b.run.Sizes[:0]
}

// finish appends the chunk to part, and makes the builder ready for the next.
func (b *chunkBuilder) finish(part []byte, start, end tlog.Position) ([]byte, span) {
	b.finishRun()
	var hashing sync.WaitGroup
	if b.hasher != nil {
		hashing.Go(func() { b.hasher.add(b.table, b.data, b.first) })
	}
	at := len(part)
	part = le.AppendUint32(le.AppendUint32(part, skippableMagic), 0)
	part = b.encoder.EncodeAll(b.table, part)
	le.PutUint32(part[at+4:], uint32(len(part)-at-skippableHeaderBytes))
	part = b.encoder.EncodeAll(b.data, part)
	s := span{start, end, b.time, int64(at), uint32(len(part) - at), checksum(part[at:])}
	hashing.Wait()
	b.weight = 0
	b.data = b.data[:0]
	b.table = b.table[:0]
	b.time = 0
	return part, s
}

// decoder returns a shared zstd decoder, which serves as many calls at once as there are processors.
type decoder func() (*zstd.Decoder, error)

// A chunk's CRC covers its compressed frames, so ordinary reads skip zstd's own checksum to save time.
// Verification checks it too, because it also catches a fault during compression.
var readingDecoder, verifyingDecoder = newDecoder(false), newDecoder(true)

func newDecoder(checkFrames bool) decoder {
	return sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxChunkWeight),
			zstd.IgnoreChecksum(!checkFrames))
	})
}

// decodeChunk returns a chunk that shares no memory with stored.
func decodeChunk(decoder decoder, stored []byte, s span) (chunk, error) {
	if checksum(stored) != s.crc {
		return chunk{}, errChecksum
	}
	dataBytes := s.end.Offset - s.start.Offset
	if len(stored) < skippableHeaderBytes || le.Uint32(stored) != skippableMagic || dataBytes > maxChunkWeight {
		return chunk{}, errBadChunk
	}
	tableBytes := int64(le.Uint32(stored[4:]))
	frames := stored[skippableHeaderBytes:]
	if tableBytes > int64(len(frames)) {
		return chunk{}, errBadChunk
	}
	d, err := decoder()
	if err != nil {
		return chunk{}, err
	}
	table, err := d.DecodeAll(frames[:tableBytes], nil)
	if err != nil {
		return chunk{}, fmt.Errorf("a chunk's record table: %w", err)
	}
	data, err := d.DecodeAll(frames[tableBytes:], nil)
	if err != nil {
		return chunk{}, fmt.Errorf("a chunk's data: %w", err)
	}
	runs, ok := decodeTable(table, data, s.start)
	if !ok || runs[len(runs)-1].End() != s.end || runs[len(runs)-1].Time != s.lastTime {
		return chunk{}, errBadChunk
	}
	return chunk{runs, table, data, int64(cap(data) + cap(table) + cap(runs)*runWeight)}, nil
}

// decodeTable splits data into the runs that a chunk's record table describes. There must be at least one.
func decodeTable(table, data []byte, start tlog.Position) (runs []tlog.Run, ok bool) {
	ok = true
	number := func(limit uint64) uint64 {
		value, n := binary.Uvarint(table)
		if n <= 0 || value > limit {
			ok = false
			return 0
		}
		table = table[n:]
		return value
	}
	run := tlog.Run{Start: start}
	for len(table) > 0 {
		run.Start = run.End()
		run.Time += int64(number(math.MaxUint64))
		run.UID = uint32(number(math.MaxUint32))
		nodeBytes := number(maxNodeBytes)
		if nodeBytes > uint64(len(table)) {
			return nil, false
		}
		if node := table[:nodeBytes]; run.Node != string(node) {
			run.Node = string(node)
		}
		table = table[nodeBytes:]
		run.Count = number(uint64(len(table)))
		sizes := table
		var dataBytes uint64
		for range run.Count {
			dataBytes += number(tlog.MaxRecordBytes)
		}
		if !ok || run.Count == 0 || dataBytes > uint64(len(data)) || len(runs) > chunkWeight/runWeight {
			return nil, false
		}
		sizesBytes := len(sizes) - len(table)
		run.Sizes, run.Data = sizes[:sizesBytes:sizesBytes], data[:dataBytes:dataBytes]
		data = data[dataBytes:]
		runs = append(runs, run)
	}
	return runs, len(runs) > 0 && len(data) == 0
}
