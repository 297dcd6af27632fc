package attrs

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
)

func TestTheLongestStatusFitsInAnAttribute(t *testing.T) {
	long := meta.Status{Next: 7}
	for range logstate.MaxPointers {
		long.Pointers = append(long.Pointers, meta.PointerStatus{Name: strings.Repeat("<", meta.MaxPointerNameBytes)})
	}
	var got meta.Status
	text := statusJSON(&long)
	if err := json.Unmarshal([]byte(text), &got); err != nil || len(text) > maxValueBytes || !got.Shortened || got.Next != 7 || len(got.Pointers) == 0 {
		t.Errorf("%d bytes, shortened %v, %d pointers: %v", len(text), got.Shortened, len(got.Pointers), err)
	}
}
