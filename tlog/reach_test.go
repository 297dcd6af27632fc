package tlog

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

func TestATornTailKnowsHowFarItsWriteWentOnlyIfItsHeadersSayThat(t *testing.T) {
	for name, c := range map[string]struct {
		harm  func(content []byte, first, second int)
		known bool
	}{
		"a record is damaged":          {func(b []byte, first, _ int) { clear(b[first+50 : first+150]) }, true},
		"the last header is damaged":   {func(b []byte, first, second int) { clear(b[first+50 : second]) }, false},
		"the end of the write is zero": {func(b []byte, first, _ int) { clear(b[first+50:]) }, false},
	} {
		for _, recordBytes := range []int{700, 20000} { // Only small writes go through the journal.
			d := crashable.New(1 << 30)
			store := must(Open(d.Mount(), smallOptions))
			l := store.Create(1, 1)
			check(t, l.Write(HardState{Term: 4}, []Entry{checkpointAt(Point{}, 4)}))
			check(t, l.Flush()) // A large write that makes the file is saved in the table at once, and cannot be torn.
			first, second := bytes.Repeat([]byte("a"), recordBytes), bytes.Repeat([]byte("b"), recordBytes)
			check(t, l.Write(HardState{Term: 4}, []Entry{recordEntry(2, 4, 0, first), recordEntry(3, 4, 0, second)}))
			d.Kill()
			_ = store.Close()
			for _, file := range []string{journalName(0), segmentName(1, 1)} {
				d.Alter(file, func(content []byte) []byte {
					if at := bytes.Index(content, first); at >= 0 {
						c.harm(content, at, bytes.Index(content, second))
					}
					return content
				})
			}
			for range 2 { // It survives a restart.
				store = must(Open(d.Mount(), smallOptions))
				reach, known := store.Log(1).Reach()
				if store.Log(1).Tail() != Torn || known != c.known || known && reach != (Reach{Term: 4, Index: 3}) {
					t.Errorf("%s, %d bytes: tail %d, reach %v, known %v", name, recordBytes, store.Log(1).Tail(), reach, known)
				}
				check(t, store.Close())
			}
		}
	}
}

// Whichever bit flips, what is left of the entry is right as far as it claims to be, and the later entries can be read.
func TestARemnantIsRightWhicheverBitFlips(t *testing.T) {
	d := crashable.New(1 << 30)
	store, l := filledLog(t, d.Mount())
	defer func() { check(t, store.Close()) }()
	good := allEntries(t, l)
	sealed, _ := l.Segments()
	start := sealed[1].Start
	for at := range framesBytes(good[start.Index-1:][:3]) {
		flip := func(file []byte) []byte { file[at] ^= 1 << (at % 8); return file }
		d.Alter(segmentName(7, start.Index), flip)
		_, _, err := l.Verify(start.Index, 1<<20, &Buffer{})
		damage, found := errors.AsType[*DamageError](err)
		if !found {
			t.Fatalf("byte %d: %v", at, err)
		}
		remnant, ok := l.Remnant(damage.At)
		want := good[damage.At.Index-1]
		inRecords := at >= damage.At.Byte+frameBytes(&want)-100 && !want.beginsSegment()
		if !ok || remnant.Whole == inRecords || !sameEntry(remnant.Entry, want) {
			t.Fatalf("byte %d: found %v, whole %v", at, ok, remnant.Whole)
		}
		later, err := l.Entries(want.Index+1, want.Index+2, 0)
		if err != nil || !slices.EqualFunc(later, good[want.Index:][:1], sameEntry) {
			t.Fatalf("byte %d: the next entry gives %v", at, err)
		}
		d.Alter(segmentName(7, start.Index), flip)
	}
}
