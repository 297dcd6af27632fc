package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/tlogfs/tlogfs/tlog"
)

// The fuzz targets recompute the checksums, or no mutated input would get past them.

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/v1/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func FuzzManifest(f *testing.F) {
	var seed manifestEnvelope
	if err := json.Unmarshal(fixture(f, manifestName), &seed); err != nil {
		f.Fatal(err)
	}
	f.Add([]byte(seed.Archive), plainVersion)
	f.Add([]byte(seed.Archive), sealedVersion)
	f.Fuzz(func(t *testing.T, body []byte, version int) {
		encoded, err := json.Marshal(manifestEnvelope{manifestFormat, version, checksum(body), body})
		if err != nil {
			encoded = body
		}
		m, err := decodeManifest(encoded)
		if err != nil {
			return
		}
		if encoded, err = encodeManifest(m.Description, m.contents, m.pages); err != nil {
			return
		}
		if again, err := decodeManifest(encoded); err != nil || again.Description != m.Description || !slices.Equal(again.pages, m.pages) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}

func FuzzPage(f *testing.F) {
	f.Add(fixture(f, indexName))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		parts, err := decodeSpans(encoded, tlog.Position{}, headListBytes)
		if err != nil {
			return
		}
		parts, err = decodePage(encoded, enclose(tlog.Position{}, parts, 0, encoded))
		if err != nil || !bytes.Equal(appendSpans(nil, parts), encoded) {
			t.Errorf("the page came back as %+v, %v", parts, err)
		}
	})
}

func FuzzHead(f *testing.F) {
	f.Add(fixture(f, partName(0))[:headListBytes])
	f.Fuzz(func(t *testing.T, list []byte) {
		h, err := decodeHead(le.AppendUint32(bytes.Clone(list), checksum(list)))
		if err != nil {
			return
		}
		encoded := make([]byte, headBytes)
		putHead(encoded, h.start, h.chunks)
		if again, err := decodeHead(encoded); err != nil || again.end != h.end || !slices.Equal(again.chunks, h.chunks) {
			t.Errorf("%+v came back as %+v, %v", h, again, err)
		}
	})
}

func expectRuns(t *testing.T, runs []tlog.Run, start tlog.Position, dataBytes uint64) {
	t.Helper()
	next := start
	for _, run := range runs {
		if run.Check() != nil || run.Start != next {
			t.Fatalf("bad run %+v", run)
		}
		next = run.End()
	}
	if next == start || next.Offset-start.Offset != dataBytes {
		t.Errorf("runs from %+v to %+v, want %d bytes", start, next, dataBytes)
	}
}

func FuzzTable(f *testing.F) {
	f.Add([]byte{9, 0, 2, 'n', '1', 2, 0, 3, 1, 7, 0, 1, 1}, []byte("abcd"))
	f.Fuzz(func(t *testing.T, table, data []byte) {
		if runs, ok := decodeTable(table, data, tlog.Position{}); ok {
			expectRuns(t, runs, tlog.Position{}, uint64(len(data)))
		}
	})
}

func FuzzChunk(f *testing.F) {
	part := fixture(f, partName(1))
	h, err := decodeHead(part[:headBytes])
	if err != nil {
		f.Fatal(err)
	}
	s := h.chunks[len(h.chunks)-1]
	f.Add(part[s.at:])
	f.Fuzz(func(t *testing.T, stored []byte) {
		s := s
		s.crc = checksum(stored)
		if c, err := decodeChunk(readingDecoder, stored, s); err == nil {
			expectRuns(t, c.runs, s.start, s.end.Offset-s.start.Offset)
		}
	})
}

func TestPartsOfAnotherCompressorAreAdopted(t *testing.T) {
	at, err := Locate("file://" + t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	run := tlog.Run{}
	run.Add(bytes.Repeat([]byte("some text "), 1000))
	d := Description{End: run.End()}
	read := func(context.Context, uint64) ([]tlog.Run, error) { return []tlog.Run{run}, nil }
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderCRC(false))
	if err != nil {
		t.Fatal(err)
	}
	other := partBuilder{read: read, end: d.End, chunk: &chunkBuilder{encoder: encoder}}
	theirs, _, err := other.build(t.Context(), nil)
	if err := errors.Join(err, at.part(0).put(t.Context(), theirs)); err != nil {
		t.Fatal(err)
	}
	made, err := Copy(t.Context(), at, d, Progress{}, read, func(Progress) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	r, err := Open(t.Context(), at, made.Manifest[:], NewCache(0))
	if err != nil {
		t.Fatal(err)
	}
	stored, _, err := at.part(0).read(t.Context(), span{}, len(theirs))
	if err := errors.Join(err, r.Verify(t.Context(), nil)); err != nil || !bytes.Equal(stored, theirs) {
		t.Errorf("the archive does not hold the part that was there: %v", err)
	}
}
