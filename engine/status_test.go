package engine

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/logstate"
)

func TestTheLongestStatusFitsInAnAttribute(t *testing.T) {
	long := Status{Next: 7}
	for range logstate.MaxPointers {
		long.Pointers = append(long.Pointers, PointerStatus{Name: strings.Repeat("<", maxPointerNameBytes)})
	}
	var got Status
	text := long.asAttribute()
	if err := json.Unmarshal([]byte(text), &got); err != nil || len(text) > maxAttributeBytes || !got.Shortened || got.Next != 7 || len(got.Pointers) == 0 {
		t.Errorf("%d bytes, shortened %v, %d pointers: %v", len(text), got.Shortened, len(got.Pointers), err)
	}
}
