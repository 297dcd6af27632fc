package archive

import (
	"context"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/tlog"
)

// A part ends with the chunk that brings its weight to partWeight.
const (
	chunksPerPart = 8
	partWeight    = chunksPerPart * chunkWeight
	maxPartBytes  = partWeight + maxChunkBytes + 64<<10

	maxParts      = 1 << 21 // 16 TiB
	maxIndexBytes = maxParts * spanBytes
)

// The head of a part has a fixed size, so one request fetches it.
const (
	partVersion   = 1
	headMagic     = "tlogpart"
	headVersionAt = skippableHeaderBytes + len(headMagic)
	headCountAt   = headVersionAt + 4
	headStartAt   = headCountAt + 4
	headSpansAt   = headStartAt + 16
	headListBytes = uint32(headSpansAt + chunksPerPart*spanBytes) // all but its checksum
	headBytes     = int(headListBytes) + 4
)

func partName(number int) string { return fmt.Sprintf("%010d.zst", number) }

// head is the decoded beginning of a part.
type head struct {
	span   // as the index lists the part
	chunks []span
}

// objectBytes is the size of the whole part.
func (h head) objectBytes() int64 {
	size := int64(headBytes)
	for _, chunk := range h.chunks {
		size += int64(chunk.bytes)
	}
	return size
}

// putHead writes a head over the first headBytes of part.
func putHead(part []byte, start tlog.Position, chunks []span) head {
	clear(part[:headBytes])
	b := le.AppendUint32(le.AppendUint32(part[:0], skippableMagic), uint32(headBytes-skippableHeaderBytes))
	b = le.AppendUint32(le.AppendUint32(append(b, headMagic...), partVersion), uint32(len(chunks)))
	appendSpans(le.AppendUint64(le.AppendUint64(b, start.Record), start.Offset), chunks)
	h := head{enclose(start, chunks, 0, part[:headListBytes]), chunks}
	le.PutUint32(part[headListBytes:], h.crc)
	return h
}

func decodeHead(b []byte) (head, error) {
	if len(b) != headBytes || le.Uint32(b) != skippableMagic || string(b[skippableHeaderBytes:headVersionAt]) != headMagic {
		return head{}, errors.New("not a part of an archive")
	}
	if checksum(b[:headListBytes]) != le.Uint32(b[headListBytes:]) {
		return head{}, errChecksum
	}
	if version := le.Uint32(b[headVersionAt:]); version != partVersion {
		return head{}, fmt.Errorf("%w %d", ErrVersion, version)
	}
	if le.Uint32(b[4:]) != uint32(headBytes-skippableHeaderBytes) {
		return head{}, errors.New("zstd would not skip its head")
	}
	count := le.Uint32(b[headCountAt:])
	if count > chunksPerPart {
		return head{}, errors.New("too many chunks")
	}
	start := tlog.Position{Record: le.Uint64(b[headStartAt:]), Offset: le.Uint64(b[headStartAt+8:])}
	chunks, err := decodeSpans(b[headSpansAt:][:count*spanBytes], start, maxChunkBytes)
	if err != nil {
		return head{}, err
	}
	at := int64(headBytes)
	for _, chunk := range chunks {
		if chunk.at != at {
			return head{}, errors.New("its chunks do not follow one another")
		}
		at += int64(chunk.bytes)
	}
	return head{enclose(start, chunks, 0, b[:headListBytes]), chunks}, nil
}

// partBuilder turns the records of a source into parts.
type partBuilder struct {
	read      Source
	next, end tlog.Position
	runs      []tlog.Run // runs that have been read but not started
	run       tlog.Run   // the remainder of the current run
	chunk     *chunkBuilder
}

// seek makes the next part begin at start.
func (b *partBuilder) seek(start tlog.Position) {
	b.next = start
	b.runs = nil
	b.run = tlog.Run{}
}

func (b *partBuilder) done() bool { return b.next.Record >= b.end.Record }

// build returns the next part, in buffer if it fits.
func (b *partBuilder) build(ctx context.Context, buffer []byte) ([]byte, head, error) {
	if buffer == nil {
		buffer = make([]byte, headBytes, min(maxPartBytes, min(b.end.Offset-b.next.Offset, partWeight)*5/4+4096))
	}
	part := buffer[:headBytes]
	start := b.next
	var chunks []span
	for weight := 0; weight < partWeight && !b.done(); {
		chunkStart := b.next
		if err := b.fillChunk(ctx); err != nil {
			return nil, head{}, err
		}
		weight += b.chunk.weight
		var chunk span
		part, chunk = b.chunk.finish(part, chunkStart, b.next)
		chunks = append(chunks, chunk)
	}
	if b.done() && b.next != b.end {
		return nil, head{}, fmt.Errorf("the log's records end at byte %d and not at byte %d", b.next.Offset, b.end.Offset)
	}
	return part, putHead(part, start, chunks), nil
}

func (b *partBuilder) fillChunk(ctx context.Context) error {
	for b.chunk.weight < chunkWeight && !b.done() {
		if b.run.Count == 0 {
			if err := b.beginRun(ctx); err != nil {
				return fmt.Errorf("read record %d of the log: %w", b.next.Record, err)
			}
		}
		b.chunk.add(b.run.Pop())
		b.next = b.run.Start
	}
	return nil
}

func (b *partBuilder) beginRun(ctx context.Context) (err error) {
	if len(b.runs) == 0 {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if b.runs, err = b.read(ctx, b.next.Record); err != nil {
			return err
		}
		if len(b.runs) == 0 {
			return errors.New("the log ends there")
		}
	}
	b.run, b.runs = b.runs[0], b.runs[1:]
	if b.run.Start != b.next {
		return fmt.Errorf("got record %d at byte %d, want it at byte %d", b.run.Start.Record, b.run.Start.Offset, b.next.Offset)
	}
	if len(b.run.Node) > maxNodeBytes {
		return fmt.Errorf("its node's name is longer than %d bytes", maxNodeBytes)
	}
	return b.run.Check()
}
