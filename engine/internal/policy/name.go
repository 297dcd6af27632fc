package policy

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// stampLayout has a fixed width, so that names sort by time, and no colon, which scp, rsync and tar take for a host's.
const stampLayout = ".20060102T150405.000Z"

// rotatedName returns the name for a log that fell due for rotation at some time. It sorts after that of
// the log's predecessor, which is "" if there is none, and is not taken. A name that is too long loses its end.
func rotatedName(name string, due time.Time, predecessor string, taken func(string) bool) string {
	name = shorten(name, meta.MaxNameBytes-len(stampLayout))
	if stamp, ok := strings.CutPrefix(predecessor, name); ok {
		if before, err := time.Parse(stampLayout, stamp); err == nil && !due.Truncate(time.Millisecond).After(before) {
			due = before.Add(time.Millisecond)
		}
	}
	for taken(name + due.UTC().Format(stampLayout)) {
		due = due.Add(time.Millisecond)
	}
	return name + due.UTC().Format(stampLayout)
}

// shorten cuts a name to at most so many bytes, and between two characters if it is UTF-8.
func shorten(name string, bytes int) string {
	if len(name) <= bytes {
		return name
	}
	for isText := utf8.ValidString(name); isText && !utf8.RuneStart(name[bytes]); {
		bytes--
	}
	return name[:bytes]
}
