package logstate

import (
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/tlog"
)

func TestPlan(t *testing.T) {
	// Four sealed segments and the live one, each of 10 records, 10,000 bytes and one second.
	var segments [5]tlog.Segment
	for i := range segments {
		end := &segments[i].End
		if end.Record, end.Offset, end.Time = uint64(i+1)*10, uint64(i+1)*10_000, int64(i+1)*1e9; i > 0 {
			segments[i].Start = segments[i-1].End
		}
	}
	for _, test := range []struct {
		settings string
		pointer  uint64
		want     Plan
	}{
		{"", 50, Plan{}},
		{"retain.records=20", 50, Plan{Allowed: 3}},
		{"retain.records=21", 50, Plan{Allowed: 2}},
		{"retain.records=20", 19, Plan{Allowed: 1}},
		{"retain.records=1 retain.bytes=40kB", 50, Plan{Allowed: 1}},
		{"retain.age=1s", 50, Plan{Allowed: 4, Roll: true}},
		{"retain.max-bytes=25kB", 0, Plan{Forced: 3}},
		{"retain.max-bytes=25kB protect=until-archived", 50, Plan{}},
	} {
		s := State{Next: segments[4].End.Position(), Pointers: map[string]tlog.Position{"p": {Record: test.pointer}}}
		for setting := range strings.FieldsSeq(test.settings) {
			name, value, _ := strings.Cut(setting, "=")
			if err := s.Attrs.Settings.Set(name, value, false, tlog.LatestVersion); err != nil {
				t.Fatal(err)
			}
		}
		if got := s.Plan(segments[:4], segments[4], 6e9); got != test.want {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}
