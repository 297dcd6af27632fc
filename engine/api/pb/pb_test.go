package pb

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

func FuzzEscape(f *testing.F) {
	for _, seed := range []string{"", "app.log", "é%ff\\x", "\xff", "\x00", "\x0041", "a\xc3", "\uFFFD\xed\xa0\x80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		text := Escape(raw)
		plain := utf8.ValidString(raw) && !strings.Contains(raw, "\x00")
		if !utf8.ValidString(text) || Unescape(text) != raw || plain && text != raw {
			t.Fatalf("%q became %q and then %q", raw, text, Unescape(text))
		}
		if len(Unescape(raw)) > len(raw) {
			t.Fatalf("%q grew", raw)
		}
	})
}

func TestEveryCodeComesBack(t *testing.T) {
	for code := errcode.Unavailable; code <= errcode.OutOfOrder; code++ {
		got, answered := FromStatus(ToStatus(code.New("why \xff")))
		if !answered || !errors.Is(got, code) || got.Message != "why \uFFFD" {
			t.Errorf("code %d came back as %#v", code, got)
		}
	}
}
