package posix_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// readResuming reads a view three bytes at a time, and resumes it from its saved state before each read.
func readResuming(t *testing.T, n *nodetest.Node, name string) (got string) {
	h := keep(t, open(t, n, meta.System, name, reading).Handle)
	for p := make([]byte, 3); ; {
		state := h.saved()
		state.Recheck = true
		h.Abandon(t.Context())
		h = resume(t, n, state)
		count, err := h.ReadAt(t.Context(), t.Context(), p, uint64(len(got)))
		got += string(p[:count])
		if errors.Is(err, io.EOF) {
			return got
		}
		nodetest.Must(t, err)
	}
}

func TestAViewOfASeriesIsResumedAtAnyByte(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		n.Create("log", "one\n", "two\n")
		for i, record := range []string{"three\n", "four\n", "five and more\n"} {
			n.Set(n.Lookup("log"), "rotate", fmt.Sprint("log.", i))
			n.Append(n.Lookup("log"), record)
		}
		n.Set(n.Lookup("log"), "pointer.p", "1")
		n.Chmod(n.Lookup("log"), 0o444)
		for name, want := range map[string]string{
			"log@series":                   "one\ntwo\nthree\nfour\nfive and more\n",
			"log@pointer=p,before=4":       "two\nthree\nfour\n",
			"log.1@series,follow,offset=2": "ree\nfour\nfive and more\n",
			"log@series,json":              open(t, n, meta.System, "log.0@series,follow,json", reading).readAll(),
		} {
			if got := readResuming(t, n, name); got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}

		n.Set(n.Lookup("log"), "pointer.p", "end")
		h, p := keep(t, open(t, n, meta.System, "log.0@series,follow", reading).Handle), make([]byte, 9)
		for _, offset := range []uint64{0, 9} {
			_, err := h.ReadAt(t.Context(), t.Context(), p, offset)
			nodetest.Must(t, err)
		}
		state := h.saved()
		state.Recheck = true
		h.Abandon(t.Context())
		nodetest.Must(t, n.Remove("log.0"))
		if _, err := resume(t, n, state).ReadAt(t.Context(), t.Context(), p, 18); string(p) != "\nfive and" {
			t.Errorf("after the log that was named was deleted: got %q and %v", p, err)
		}
	})
}
