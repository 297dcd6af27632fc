package archive

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sort"

	"github.com/tlogfs/tlogfs/tlog"
)

const (
	spanBytes    = 40
	partsPerPage = 1024
)

var (
	le          = binary.LittleEndian
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("wrong checksum")
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// span is a range of the log, together with the stored bytes that hold it or index it: a chunk, the head of a
// part, or a page.
type span struct {
	start, end tlog.Position // start is not stored: it is the previous span's end
	lastTime   int64
	at         int64 // where the bytes are in their object
	bytes      uint32
	crc        uint32
}

// enclose returns the span for a list of spans that begins at start and is stored as encoded.
func enclose(start tlog.Position, spans []span, at int64, encoded []byte) span {
	outer := span{start: start, end: start, at: at, bytes: uint32(len(encoded)), crc: checksum(encoded)}
	if n := len(spans); n > 0 {
		outer.end, outer.lastTime = spans[n-1].end, spans[n-1].lastTime
	}
	return outer
}

func appendSpans(dst []byte, spans []span) []byte {
	for _, s := range spans {
		for _, field := range [...]uint64{s.end.Record, s.end.Offset, uint64(s.lastTime), uint64(s.at)} {
			dst = le.AppendUint64(dst, field)
		}
		dst = le.AppendUint32(le.AppendUint32(dst, s.bytes), s.crc)
	}
	return dst
}

// decodeSpans decodes a list that begins at start, and whose spans each have
// at most maxBytes stored.
func decodeSpans(encoded []byte, start tlog.Position, maxBytes uint32) ([]span, error) {
	if len(encoded)%spanBytes != 0 {
		return nil, errors.New("a list ends inside an entry")
	}
	spans := make([]span, len(encoded)/spanBytes)
	for i := range spans {
		b := encoded[i*spanBytes:]
		s := span{
			start: start, end: tlog.Position{Record: le.Uint64(b), Offset: le.Uint64(b[8:])},
			lastTime: int64(le.Uint64(b[16:])), at: int64(le.Uint64(b[24:])),
			bytes: le.Uint32(b[32:]), crc: le.Uint32(b[36:]),
		}
		if !inOrder(s.start, s.end) || s.at < 0 || s.at > maxIndexBytes || s.bytes == 0 || s.bytes > maxBytes {
			return nil, errors.New("a list has an impossible entry")
		}
		spans[i] = s
		start = s.end
	}
	return spans, nil
}

func inOrder(start, end tlog.Position) bool {
	return start == end || start.Record < end.Record && start.Offset <= end.Offset
}

// decodePage decodes the list of parts in the page that outer describes.
func decodePage(encoded []byte, outer span) ([]span, error) {
	parts, err := decodeSpans(encoded, outer.start, headListBytes)
	if err == nil && enclose(outer.start, parts, outer.at, encoded) != outer {
		return nil, errChecksum
	}
	return parts, err
}

// find returns the index of the span that holds the record sought, or len(spans).
func find(spans []span, seek tlog.Seek) int {
	return sort.Search(len(spans), func(i int) bool { return !seek.Beyond(spans[i].end, spans[i].lastTime) })
}
