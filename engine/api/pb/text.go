package pb

import (
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// Escape makes any bytes a valid protobuf string: NUL, and each byte that is not valid UTF-8, becomes NUL and
// two hex digits. File names contain no NUL, so a name that is valid UTF-8 is unchanged.
func Escape(raw string) string {
	if utf8.ValidString(raw) && !strings.Contains(raw, "\x00") {
		return raw
	}
	var text []byte
	for len(raw) > 0 {
		r, size := utf8.DecodeRuneInString(raw)
		if r == 0 || r == utf8.RuneError && size == 1 {
			text = hex.AppendEncode(append(text, 0), []byte{raw[0]})
		} else {
			text = append(text, raw[:size]...)
		}
		raw = raw[size:]
	}
	return string(text)
}

// Unescape undoes Escape. A NUL without two hex digits stays a NUL.
func Unescape(text string) string {
	if !strings.Contains(text, "\x00") {
		return text
	}
	var raw []byte
	for i := 0; i < len(text); i++ {
		raw = append(raw, text[i])
		if text[i] == 0 && i+2 < len(text) {
			if decoded, err := hex.DecodeString(text[i+1 : i+3]); err == nil {
				raw[len(raw)-1] = decoded[0]
				i += 2
			}
		}
	}
	return string(raw)
}
