package appender

import (
	"bytes"
	"slices"
	"testing"

	"github.com/tlogfs/tlogfs/tlog"
)

// FuzzLineFraming checks that however two processes cut up their writes, each one's records are its lines.
func FuzzLineFraming(f *testing.F) {
	f.Add([]byte("one\n\ntwo\nthree"), uint8(2), 0)
	f.Add([]byte("end\nnext\n"), uint8(0), 2*tlog.MaxRecordBytes-2)
	f.Fuzz(func(t *testing.T, text []byte, step uint8, padding int) {
		padding = min(max(padding, 0), 2*tlog.MaxRecordBytes)
		text = append(bytes.Repeat([]byte("x"), padding), text...)
		framer := framer{lines: true}
		var framed [2][]byte
		take := func(w *write, last bool) {
			for w != nil && w.records.Count > 0 {
				record := w.records.Pop()
				if newline := bytes.IndexByte(record.Data, '\n'); newline != len(record.Data)-1 && (newline >= 0 || !last && len(record.Data) != tlog.MaxRecordBytes) {
					t.Fatalf("%.80q is not a line", record.Data)
				}
				framed[record.UID] = append(framed[record.UID], record.Data...)
			}
		}
		for piece := range slices.Chunk(text, 1+int(step)+padding/5) {
			for process := range uint32(2) {
				data := bytes.Clone(piece)
				w, _ := framer.frame(Write{Data: data, Stream: uint64(process), UID: process})
				take(w, false)
				clear(data)
			}
		}
		for range framed {
			take(framer.finishLine(func(Write) bool { return true }), true)
		}
		if !bytes.Equal(framed[0], text) || !bytes.Equal(framed[1], text) {
			t.Fatal("the records are not the bytes written")
		}
	})
}
