package tlog

import (
	"bytes"
	"testing"

	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

func TestALaterVoteDoesNotHideFramesThatTheJournalHasLost(t *testing.T) {
	d := crashable.New(1 << 30)
	store := must(Open(d.Mount(), smallOptions))
	defer func() { check(t, store.Close()) }()
	l := store.Create(1, 1)
	record := bytes.Repeat([]byte("a"), 100)
	check(t, l.Write(HardState{Term: 1}, []Entry{checkpointAt(Point{}, 1)}))
	check(t, l.Write(HardState{Term: 1}, []Entry{recordEntry(2, 1, 0, record)}))
	check(t, l.Write(HardState{Term: 2, Vote: 1}, nil))
	check(t, l.Write(HardState{Term: 3, Vote: 1}, nil))
	var files [][]byte
	for _, name := range JournalNames() {
		d.Alter(name, func(content []byte) []byte {
			files = append(files, bytes.Clone(content))
			return content
		})
	}
	at := bytes.Index(files[0], record)
	clear(files[0][at-frameHeaderBytes : at])
	if journal := must(store.readOldJournal(files)); !journal.spoiled[1] || journal.lost {
		t.Errorf("spoiled is %v, and lost is %v", journal.spoiled, journal.lost)
	}
}
