package handles

import (
	"errors"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

func TestHandlesAreLimited(t *testing.T) {
	var table Table
	readers := make([]Reader, Max)
	for i := range readers {
		if err := table.AddReader(&readers[i]); err != nil {
			t.Fatal(err)
		}
	}
	w := &Writer{}
	if reading, writing := table.AddReader(&Reader{}), table.AddWriter(w); !errors.Is(reading, errcode.TooMany) || !errors.Is(writing, errcode.TooMany) {
		t.Fatalf("one more reader gives %v, and one more writer %v", reading, writing)
	}
	table.RemoveReader(&readers[0])
	table.RemoveReader(&readers[0])
	if err := table.AddWriter(w); err != nil {
		t.Fatal(err)
	}
	table.RemoveWriter(w)
	if open := table.Count(); open != Max-1 {
		t.Errorf("%d handles are counted", open)
	}
}
