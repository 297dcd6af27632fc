package tlog

import (
	"strings"
	"testing"
)

func TestCutLine(t *testing.T) {
	full := strings.Repeat("x", MaxRecordBytes)
	for name, c := range map[string]struct {
		line, rest string
		complete   bool
	}{
		"no data":                {"", "", false},
		"an empty line":          {"\n", "a", true},
		"two lines":              {"a\n", "b\n", true},
		"no newline yet":         {full[1:], "", false},
		"a newline at the limit": {full[1:] + "\n", "a", true},
		"a newline past it":      {full, "\n", true},
		"exactly one record":     {full, "", true},
	} {
		line, rest, complete := CutLine([]byte(c.line + c.rest))
		if string(line) != c.line || string(rest) != c.rest || complete != c.complete {
			t.Errorf("%s: cut %d bytes and left %d, complete %v", name, len(line), len(rest), complete)
		}
	}
}
