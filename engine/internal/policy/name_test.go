package policy

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestRotatedName(t *testing.T) {
	due := time.Date(2027, 1, 5, 1, 0, 0, 400_000, time.FixedZone("east", 3600))
	for _, c := range []struct {
		name, predecessor string
		taken             []string
		want              string
	}{
		{"a.log", "", nil, "a.log.20270105T000000.000Z"},
		{"a.log", "a.log.20270104T000000.000Z", nil, "a.log.20270105T000000.000Z"},
		{"a.log", "a.log.old", nil, "a.log.20270105T000000.000Z"},
		{"a.log", "a.log.20270105T000000.000Z", nil, "a.log.20270105T000000.001Z"},
		{"a.log", "a.log.20270105T000007.000Z", nil, "a.log.20270105T000007.001Z"},
		{"a", "", []string{"a.20270105T000000.000Z", "a.20270105T000000.001Z"}, "a.20270105T000000.002Z"},
		{strings.Repeat("x", 255), "", nil, strings.Repeat("x", 234) + ".20270105T000000.000Z"},
		{"x" + strings.Repeat("é", 127), "", nil, "x" + strings.Repeat("é", 116) + ".20270105T000000.000Z"},
		{strings.Repeat("\x80", 255), "", nil, strings.Repeat("\x80", 234) + ".20270105T000000.000Z"},
	} {
		if got := rotatedName(c.name, due, c.predecessor, func(name string) bool { return slices.Contains(c.taken, name) }); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
