package accounts

import (
	"math"
	"slices"
	"testing"
)

func TestParseID(t *testing.T) {
	for text, want := range map[string]uint32{"0": 0, "1000": 1000, "4294967294": math.MaxUint32 - 1} {
		if got, ok := ParseID(text); !ok || got != want {
			t.Errorf("%q: got %d, %v", text, got, ok)
		}
	}
	// To the kernel 4294967295 is no id, and 4294967296 must not wrap round to root.
	for _, text := range []string{"", "root", "-1", "+1", " 1", "0x10", "4294967295", "4294967296"} {
		if got, ok := ParseID(text); ok {
			t.Errorf("%q is taken for %d", text, got)
		}
	}
}

func TestGroups(t *testing.T) {
	if got := Groups(0); !slices.Contains(got, 0) {
		t.Errorf("root is in %v", got)
	}
	if got := Groups(math.MaxUint32 - 7); got != nil {
		t.Errorf("an unknown user is in %v", got)
	}
}
