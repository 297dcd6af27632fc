package engine

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

func FuzzViewName(f *testing.F) {
	for _, name := range []string{"a@b@since=10m,follow", "getty@tty1.log", "@end", "a@record=1,end", "a@POINTER=p,before=3,json"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		log, options, ok := SplitView(name)
		if ok && (log == "" || log+"@"+options != name) || !ok && log != name {
			t.Fatalf("%q splits into %q and %q", name, log, options)
		}
		v, err := ParseView(options, time.Unix(1e9, 0))
		if err != nil && !errors.Is(err, errcode.Invalid) || err == nil && (v.From != nil && (v.End || v.Pointer != "") || v.End && v.Pointer != "") {
			t.Fatalf("%q gives %+v, %v", name, v, err)
		}
	})
}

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
				w, _ := framer.frame(Write{Data: data, Process: uint64(process), UID: process}, false)
				take(w, false)
				clear(data)
			}
		}
		for range framed {
			take(framer.finishLine(func(uint64) bool { return true }), true)
		}
		if !bytes.Equal(framed[0], text) || !bytes.Equal(framed[1], text) {
			t.Fatal("the records are not the bytes written")
		}
	})
}
