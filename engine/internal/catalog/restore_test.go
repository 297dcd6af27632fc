package catalog

import (
	"slices"
	"testing"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestASnapshotReportsTheDeletionsThatItSkips(t *testing.T) {
	log := func(id, lineage tlog.ID, name string, unlinked bool) *Entry {
		return &Entry{ID: id, Parent: meta.Root, Name: name, Kind: meta.Log, Lineage: lineage, Unlinked: unlinked}
	}
	var deleted []string
	c := New(nil, func() {})
	c.OnDelete = func(e *Entry) { deleted = append(deleted, e.Name) }
	for _, entries := range [][]*Entry{
		{log(2, 2, "kept", false), log(3, 3, "replaced", false), log(4, 4, "moved", false), log(5, 5, "rotated", false), log(6, 6, "old", true), log(99, 99, "later", false),
			log(11, 10, "series.1", false), log(12, 10, "series", false)},
		{log(2, 2, "renamed", false), log(7, 7, "replaced", false), log(4, 4, "moved.1", true), log(8, 5, "rotated", false), log(11, 10, "series.1", false)},
	} {
		if err := c.Restore(codec.Marshal(snapshot{stored{LastID: 12}, entries})); err != nil {
			t.Fatal(err)
		}
	}
	slices.Sort(deleted)
	if want := []string{"moved.1", "replaced", "series"}; !slices.Equal(deleted, want) {
		t.Errorf("got %q, want %q", deleted, want)
	}
}
