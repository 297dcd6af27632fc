package tlog

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

func wantLoss(t *testing.T, d *crashable.Disk, text string) {
	t.Helper()
	_, err := Open(d.Mount(), smallOptions)
	if _, lost := errors.AsType[*LossError](err); !lost || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, and want a loss with %q", err, text)
	}
}

func TestAnOlderTableIsFoundWithoutTheStamp(t *testing.T) {
	for _, clean := range []bool{true, false} {
		d := crashable.New(1 << 30)
		store, _ := filledLog(t, d.Mount())
		check(t, store.Close())
		older := d.Copy()
		store = must(Open(d.Mount(), smallOptions))
		if !clean {
			older = d.Copy()
		}
		_, end := store.Log(7).Bounds()
		check(t, store.Log(7).Write(HardState{Term: 1}, []Entry{checkpointAt(end, 1), recordEntry(end.Index+1, 1, end.Time, numbered(0))}))
		check(t, store.Close())
		d.PutBack(older, disk.TableFile)
		d.PutBack(crashable.Copy{}, stampName)
		wantLoss(t, d, "older copy")
	}
}

// No journal batch tells of these writes.
func TestANewSegmentOfLargeWritesIsMissedAfterAKill(t *testing.T) {
	d := crashable.New(1 << 30)
	store, l := filledLog(t, d.Mount())
	_, end := l.Bounds()
	check(t, l.Write(HardState{Term: 1}, []Entry{checkpointAt(end, 1)}))
	check(t, l.Write(HardState{Term: 1}, []Entry{recordEntry(end.Index+1, 1, end.Time, make([]byte, directBytes))}))
	d.Kill()
	_ = store.Close()
	d.PutBack(crashable.Copy{}, segmentName(7, end.Index))
	wantLoss(t, d, "is missing")
}

func TestALossStaysUntilItIsAccepted(t *testing.T) {
	d := crashable.New(1 << 30)
	store, l := filledLog(t, d.Mount())
	d.Kill()
	_ = store.Close()
	d.PutBack(crashable.Copy{}, journalName(0))
	d.PutBack(crashable.Copy{}, l.SegmentNames()[1])
	despite := smallOptions
	despite.DespiteLoss = true
	for _, accept := range []bool{false, true} {
		wantLoss(t, d, "journal.0 is missing")
		store = must(Open(d.Mount(), despite))
		if store.loss == nil || store.Log(7).Tail() != Damaged {
			t.Errorf("the loss is %v, and the tail %d", store.loss, store.Log(7).Tail())
		}
		if accept {
			check(t, store.AcceptLoss())
		}
		check(t, store.Close())
	}
	store = must(Open(d.Mount(), smallOptions))
	defer func() { check(t, store.Close()) }()
	if _, damaged := errors.AsType[*DamageError](store.Log(7).Read(AtRecord(50), 200, 1, &Buffer{})); !damaged {
		t.Error("the lost segment's records give no error")
	}
	check(t, store.Log(7).Read(AtRecord(90), 200, 1, &Buffer{}))
}

func TestOnlySegmentsThatWereBeingRemovedAreDeletedAtAStart(t *testing.T) {
	for name, remove := range map[string]func(*Log) error{
		"erased":  (*Log).Remove,
		"trimmed": func(l *Log) error { _, live := l.Segments(); return l.DropBefore(live.Start.Index) },
	} {
		t.Run(name, func(t *testing.T) {
			d := crashable.New(1 << 30)
			store, l := filledLog(t, d.Mount())
			first, stray := l.SegmentNames()[0], segmentName(8, 1)
			check(t, errors.Join(l.overwrite(stray, []byte("records"), 0), store.fs.SyncDir(), store.flush(false)))
			// The power goes once the rows have been removed, and before the removal of the files is durable.
			d.BeforeSync(func() error {
				if !slices.Contains(must(d.Mount().List()), first) {
					d.Crash(rand.New(rand.NewPCG(1, 1)), 0)
				}
				return nil
			})
			_ = errors.Join(remove(l), store.Close())
			d.BeforeSync(nil)
			if !slices.Contains(must(d.Mount().List()), first) {
				t.Fatal("the crash has left no file")
			}
			check(t, must(Open(d.Mount(), smallOptions)).Close())
			if names := must(d.Mount().List()); slices.Contains(names, first) || !slices.Equal(d.Aside(), []string{stray}) {
				t.Errorf("the files are %v, and %v are set aside", names, d.Aside())
			}
		})
	}
}

func TestALabelOrNoteOfAnUnknownVersionIsRefused(t *testing.T) {
	d := crashable.New(1 << 30)
	store := must(Open(d.Mount(), smallOptions))
	check(t, errors.Join(store.noteLoss(lostRecords("why")), store.Close()))
	d.Alter(noteName, func([]byte) []byte { return []byte(noteMagic + "2\n") })
	if _, err := Open(d.Mount(), smallOptions); !errors.Is(err, ErrVersion) {
		t.Errorf("a note gives %v", err)
	}
	d.PutBack(crashable.Copy{}, noteName)
	d.Alter(stampName, func(block []byte) []byte {
		block[4]++
		binary.LittleEndian.PutUint32(block[28:], checksum(block[:28]))
		return block
	})
	if _, err := Open(d.Mount(), smallOptions); !errors.Is(err, ErrVersion) {
		t.Errorf("a stamp gives %v", err)
	}
}
