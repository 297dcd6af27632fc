package fs

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

func TestAHeadOutlastsATrim(t *testing.T) {
	text := strings.Repeat("0123456789", 1000)
	var h head
	var trimmed bool
	read := func(offset, size int) (string, error) {
		p := make([]byte, size)
		n, err := h.read(p, uint64(offset), func() (int, error) {
			if trimmed {
				return 0, errcode.Trimmed.New("trimmed")
			}
			return strings.NewReader(text).ReadAt(p, int64(offset))
		})
		return string(p[:n]), err
	}
	for _, at := range []struct{ offset, size int }{{3000, 100}, {0, 100}, {50, 950}, {1000, 20000}} {
		if got, err := read(at.offset, at.size); got != text[at.offset:min(at.offset+at.size, len(text))] || err != nil && !errors.Is(err, io.EOF) {
			t.Fatalf("%v gives %d wrong bytes, or %v", at, len(got), err)
		}
	}
	trimmed = true
	for _, c := range []struct {
		offset, size, want int
		fails              bool
	}{{0, 1000, 1000, false}, {7, headBytes - 7, headBytes - 7, false}, {4000, 1000, headBytes - 4000, true}, {headBytes, 1, 0, true}} {
		if got, err := read(c.offset, c.size); got != text[c.offset:c.offset+c.want] || errors.Is(err, errcode.Trimmed) != c.fails {
			t.Errorf("%+v gives %d bytes and %v", c, len(got), err)
		}
	}
}
