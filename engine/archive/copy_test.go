package archive_test

import (
	"testing"
)

func TestRoundTrip(t *testing.T) {
	emptyRecords := &testLog{}
	for i := range 20_000 {
		emptyRecords.add(int64(i), "", 0, nil)
	}
	for name, l := range map[string]*testLog{
		"empty":         {},
		"trimmed empty": mixedLog(1, 0),
		"empty records": emptyRecords,
		"small":         mixedLog(1, 1),
		"several parts": mixedLog(2, 45*mib),
	} {
		t.Run(name, func(t *testing.T) {
			at, dir := tempLocation(t)
			l.expectAt(t, at, l.copyTo(t, at))
			l.expectZstd(t, dir)
		})
	}
}
