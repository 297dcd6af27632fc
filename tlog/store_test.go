package tlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

var smallOptions = Options{MaxOpenFiles: 3, JournalBytes: 128 << 10, IndexBytes: 1 << 10, Logger: slog.New(slog.DiscardHandler)}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func recordEntry(index, term uint64, time int64, records ...[]byte) Entry {
	run := Run{Time: time, Node: "n1"}
	for _, record := range records {
		run.Add(record)
	}
	return Entry{Index: index, Term: term, Data: AppendRun(NewPayload(nil, 0), &run)}
}

func checkpointAt(end Point, term uint64) Entry {
	return Entry{Index: max(end.Index, 1), Term: term, Data: CheckpointPayload(end.Position(), end.Time, []byte("state"))}
}

func allEntries(t testing.TB, l *Log) (all []Entry) {
	t.Helper()
	for start, end := l.Bounds(); start.Index < end.Index; {
		entries, err := l.Entries(start.Index, end.Index, 4096)
		check(t, err)
		all = append(all, entries...)
		start.Index += uint64(len(entries))
	}
	return all
}

func sameEntry(a, b Entry) bool {
	return a.Index == b.Index && a.Term == b.Term && bytes.Equal(a.Data, b.Data)
}

func randomBytes(random *rand.Rand, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return data
}

// model holds the entries that one log has acknowledged, and those of the write in progress.
type model struct {
	acked     []Entry
	attempt   []Entry
	term      uint64
	dropFloor uint64
}

// step makes one random change, as Raft might.
func (m *model) step(l *Log, random *rand.Rand) error {
	_, end := l.Bounds()
	_, live := l.Segments()
	term := max(m.term, 1)
	keep := len(m.acked)
	var entries []Entry
	switch choice := random.IntN(20); {
	case keep == 0 || choice == 0 && end.Byte > 0:
		entries = []Entry{checkpointAt(end, term)}
	case choice == 1 && end.Index > live.Start.Index+1:
		m.dropFloor = live.Start.Index
		return l.DropBefore(live.Start.Index)
	case choice == 2:
		return l.Flush()
	case choice == 3:
		checkpoint := checkpointAt(Point{Index: end.Index + 5, Record: end.Record + 9, Time: end.Time}, term)
		m.attempt, m.dropFloor = []Entry{checkpoint}, checkpoint.Index
		if err := l.Reset(HardState{Term: term}, checkpoint); err != nil {
			return err
		}
		m.acked, m.term = m.attempt, term
		return nil
	case choice == 4 && end.Index > max(live.Start.Index, m.dropFloor+1, m.acked[0].Index+1):
		term, keep = term+1, keep-1
		end.Index--
		fallthrough
	default:
		for i := range 1 + random.Uint64N(3) {
			size := []int{0, 10, 300, 9000}[random.IntN(4)]
			entries = append(entries, recordEntry(end.Index+i, term, end.Time+1, randomBytes(random, size), []byte("x")))
		}
	}
	m.acked = m.acked[:keep]
	m.attempt = append(slices.Clone(m.acked[:keep]), entries...)
	done := make(chan error, 1)
	if random.IntN(2) == 0 && l.Queue(HardState{Term: term}, entries, func(err error) { done <- err }) {
		l.store.Sync()
	} else {
		done <- l.Write(HardState{Term: term}, entries)
	}
	if err := <-done; err != nil {
		return err
	}
	m.acked, m.term = m.attempt, term
	return nil
}

func (m *model) verify(t *testing.T, l *Log) {
	t.Helper()
	got := allEntries(t, l)
	if l.Tail() == Damaged || l.HardState().Term < m.term {
		t.Fatalf("tail state %d, term %d; want no damage and term %d", l.Tail(), l.HardState().Term, m.term)
	}
	for _, want := range m.acked {
		if len(got) > 0 && want.Index < got[0].Index && got[0].Index <= m.dropFloor {
			continue
		}
		if !slices.ContainsFunc(got, func(e Entry) bool { return sameEntry(e, want) }) {
			t.Fatalf("acknowledged entry %d is lost", want.Index)
		}
	}
	for i := 1; i < len(got); i++ {
		if got[i].Term < got[i-1].Term || l.Term(got[i].Index) != got[i].Term {
			t.Fatalf("entry %d has term %d after term %d, and the index says %d", got[i].Index, got[i].Term, got[i-1].Term, l.Term(got[i].Index))
		}
	}
	m.acked = got
	m.term = l.HardState().Term
	m.dropFloor = 0
}

func TestPowerLossAtEverySyncPoint(t *testing.T) {
	for seed := range uint64(6) {
		crashed := true
		for point := int64(1); crashed; point++ {
			d := crashable.New(1 << 30)
			models := []*model{{}, {}, {}}
			// The second crash may fall in the recovery from the first.
			crashed = runUntilCrash(t, d, models, seed, point)
			runUntilCrash(t, d, models, seed+100, point%13+1)
			runUntilCrash(t, d, models, seed+200, 0)
		}
	}
}

func runUntilCrash(t *testing.T, d *crashable.Disk, models []*model, seed uint64, point int64) (crashed bool) {
	t.Helper()
	var syncs atomic.Int64
	d.BeforeSync(func() error {
		if syncs.Add(1) == point {
			d.Crash(rand.New(rand.NewPCG(seed, uint64(point))), []float64{0, 0.5, 0.9}[point%3])
		}
		return nil
	})
	store, err := Open(d.Mount(), smallOptions)
	if errors.Is(err, crashable.ErrPowerLost) {
		return true
	}
	check(t, err)
	for i, m := range models {
		m.verify(t, store.Create(ID(i), 1))
	}
	var writers sync.WaitGroup
	for i, m := range models {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			for step := 0; step < 20 && point > 0; step++ {
				if err := m.step(store.Log(ID(i)), random); err != nil {
					if syncs.Load() < point {
						t.Errorf("seed %d, point %d: %v", seed, point, err)
					}
					return
				}
			}
		})
	}
	writers.Wait()
	return store.Close() != nil
}

// filledLog has 100 entries of two 50-byte records each, at times 10, 20, ..., in five segments.
func filledLog(t testing.TB, fs disk.FS) (*Store, *Log) {
	t.Helper()
	store := must(Open(fs, smallOptions))
	l := store.Create(7, 1)
	for i := range 100 {
		if i%20 == 0 {
			_, end := l.Bounds()
			check(t, l.Write(HardState{Term: 1}, []Entry{checkpointAt(end, 1)}))
		}
		_, end := l.Bounds()
		check(t, l.Write(HardState{Term: 1}, []Entry{recordEntry(end.Index, 1, int64(10*i+10), numbered(2*i), numbered(2*i+1))}))
	}
	return store, l
}

func numbered(n int) []byte { return fmt.Appendf(nil, "%049d\n", n) }

func TestLookupOnEveryAxis(t *testing.T) {
	store, l := filledLog(t, must(disk.OpenDir(t.TempDir())))
	defer func() { check(t, store.Close()) }()
	var b Buffer
	for n := range 200 {
		seeks := map[Seek]int{AtRecord(uint64(n)): n, AtOffset(uint64(50*n + n%50)): n, AtTime(int64(n/2*10 + 1 + n%2*9)): n / 2 * 2}
		for seek, want := range seeks {
			check(t, l.Read(seek, 200, 1, &b))
			if got := b.Runs[0].Pop(); got.Record != uint64(want) || got.Offset != uint64(50*want) || !bytes.Equal(got.Data, numbered(want)) {
				t.Fatalf("%+v found record %d at %d: %q; want record %d", seek, got.Record, got.Offset, got.Data, want)
			}
		}
	}
	for _, seek := range []Seek{AtRecord(200), AtOffset(10000), AtTime(1001)} {
		if err := l.Read(seek, 200, 1, &b); err != nil || len(b.Runs) > 0 {
			t.Errorf("%+v, past the end: %d runs, %v", seek, len(b.Runs), err)
		}
	}
	check(t, l.Read(AtRecord(0), 4, 1<<20, &b))
	if end := b.Runs[len(b.Runs)-1].End(); end.Record != 4 {
		t.Errorf("a read limited to 4 records ended at %d", end.Record)
	}
	sealed, _ := l.Segments()
	check(t, l.DropBefore(sealed[2].Start.Index))
	if err := l.Read(AtRecord(79), 200, 1, &b); !errors.Is(err, ErrTrimmed) {
		t.Errorf("a dropped record: %v", err)
	}
	if open, _ := store.FileCounts(); open > smallOptions.MaxOpenFiles {
		t.Errorf("%d files are open", open)
	}
}

func TestReadWhileSealingUsesTheIndex(t *testing.T) {
	d := crashable.New(1 << 30)
	store, l := filledLog(t, d.Mount())
	defer func() { check(t, store.Close()) }()
	_, live := l.Segments()
	var longest atomic.Int64
	d.BeforeSync(func() error {
		var b Buffer
		err := l.Read(AtRecord(live.Start.Record), 200, 1, &b)
		longest.Store(max(longest.Load(), int64(len(b.bytes))))
		return err
	})
	check(t, l.Write(HardState{Term: 1}, []Entry{checkpointAt(live.End, 1)}))
	if got := longest.Load(); got == 0 || got > live.End.Byte/2 {
		t.Errorf("a read of one record took %d of the segment's %d bytes", got, live.End.Byte)
	}
}

func TestStartAndLookupOpenNoOtherSegment(t *testing.T) {
	d := crashable.New(1 << 30)
	store, _ := filledLog(t, d.Mount())
	check(t, store.Close())
	store = must(Open(d.Mount(), smallOptions))
	defer func() { check(t, store.Close()) }()
	check(t, store.Log(7).Read(AtRecord(90), 200, 1, &Buffer{}))
	if _, opened := store.FileCounts(); opened != 1 {
		t.Errorf("opened %d files, want 1", opened)
	}
}

func TestAnyFlippedBitIsFoundAndRepaired(t *testing.T) {
	d := crashable.New(1 << 30)
	store, l := filledLog(t, d.Mount())
	defer func() { check(t, store.Close()) }()
	good := allEntries(t, l)
	sealed, _ := l.Segments()
	segment := sealed[1]
	for at := int64(0); at < segment.End.Byte; at += 7 {
		d.Alter(segmentName(7, segment.Start.Index), func(file []byte) []byte { file[at] ^= 1 << (at % 8); return file })
		var damage *DamageError
		if _, _, err := l.Verify(segment.Start.Index, math.MaxInt32, &Buffer{}); !errors.As(err, &damage) {
			t.Fatalf("byte %d: %v", at, err)
		}
		check(t, l.Repair(damage.At, good[damage.At.Index-1:]))
		if !slices.EqualFunc(allEntries(t, l), good, sameEntry) {
			t.Fatalf("byte %d: the repaired log differs", at)
		}
	}
}

func TestRecoveryTellsDamageFromATornWrite(t *testing.T) {
	for name, c := range map[string]struct {
		recordBytes, victim int
		want                TailState
	}{
		"journal, last write":    {100, 2, Torn},
		"journal, earlier write": {100, 1, Damaged},
		"segment, last write":    {20000, 2, Torn},
		"segment, earlier write": {20000, 1, Damaged},
	} {
		t.Run(name, func(t *testing.T) {
			d := crashable.New(1 << 30)
			store := must(Open(d.Mount(), smallOptions))
			check(t, store.Create(2, 1).Write(HardState{Term: 1}, []Entry{checkpointAt(Point{}, 1)}))
			l := store.Create(1, 1)
			check(t, l.Write(HardState{Term: 1}, []Entry{checkpointAt(Point{}, 1)}))
			for i := range 3 {
				check(t, l.Write(HardState{Term: 1}, []Entry{recordEntry(uint64(i+2), 1, 0, bytes.Repeat([]byte{'a' + byte(i)}, c.recordBytes))}))
			}
			d.Kill()
			_ = store.Close()
			for _, file := range []string{journalName(0), segmentName(1, 1)} {
				d.Alter(file, func(content []byte) []byte {
					if at := bytes.Index(content, bytes.Repeat([]byte{'a' + byte(c.victim)}, 50)); at >= 0 {
						clear(content[at-60 : at+1]) // With its headers gone, the entries after it cannot be numbered.
					}
					return content
				})
			}
			for range 2 { // the suspect tail survives a restart
				store = must(Open(d.Mount(), smallOptions))
				if got, other := store.Log(1).Tail(), store.Log(2).Tail(); got != c.want || other != Intact {
					t.Errorf("tail state %d, and %d for the other log; want %d and intact", got, other, c.want)
				}
				check(t, store.Close())
			}
			isCut := func(name string) bool { return strings.Contains(name, ".cut-at-") }
			if kept := slices.ContainsFunc(must(d.Mount().List()), isCut); kept != (c.want == Damaged) {
				t.Errorf("the bytes that were cut are kept: %v", kept)
			}
			store = must(Open(d.Mount(), smallOptions))
			check(t, errors.Join(store.Log(1).Remove(), store.Close()))
			if names := must(d.Mount().List()); slices.ContainsFunc(names, isCut) {
				t.Errorf("records outlive their log: %v", names)
			}
		})
	}
}

func TestAWriteThatRacesWithCloseCostsNoLaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := crashable.New(1 << 30)
		store := must(Open(d.Mount(), smallOptions))
		l := store.Create(1, 1)
		check(t, l.Write(HardState{Term: 1}, []Entry{checkpointAt(Point{}, 1)}))
		d.BeforeSync(func() error { time.Sleep(time.Millisecond); return nil })
		go func() { _ = l.Write(HardState{Term: 1}, []Entry{recordEntry(2, 1, 0, []byte("racing"))}) }()
		synctest.Wait()
		check(t, store.Close())

		store = must(Open(d.Mount(), smallOptions))
		_, end := store.Log(1).Bounds()
		later := recordEntry(end.Index, 1, 0, []byte("later"))
		check(t, store.Log(1).Write(HardState{Term: 1}, []Entry{later}))
		d.Crash(rand.New(rand.NewPCG(1, 1)), 0)
		_ = store.Close()
		store = must(Open(d.Mount(), smallOptions))
		if got := allEntries(t, store.Log(1)); !sameEntry(got[len(got)-1], later) {
			t.Errorf("the log ends at entry %d, and entry %d was acknowledged", got[len(got)-1].Index, later.Index)
		}
		check(t, store.Close())
	})
}

func TestRemovedLogStaysRemoved(t *testing.T) {
	d := crashable.New(1 << 30)
	store, l := filledLog(t, d.Mount())
	check(t, store.flush(false))
	check(t, l.Write(HardState{Term: 2}, nil))
	check(t, l.Remove())
	d.Crash(rand.New(rand.NewPCG(1, 1)), 0)
	_ = store.Close()
	store = must(Open(d.Mount(), smallOptions))
	defer func() { check(t, store.Close()) }()
	if names := must(d.Mount().List()); store.Log(7) != nil || slices.ContainsFunc(names, isSegmentName) {
		t.Errorf("the log came back: %v", names)
	}
}

func TestFailedSyncIsNeverRetried(t *testing.T) {
	d := crashable.New(1 << 30)
	store := must(Open(d.Mount(), smallOptions)) // with nothing to flush, so that the write's own sync is the first
	l := store.Create(1, 1)
	broken := errors.New("medium error")
	d.BeforeSync(func() error { d.BeforeSync(nil); return broken })
	for range 2 {
		if err := l.Write(HardState{Term: 2}, nil); !errors.Is(err, broken) {
			t.Errorf("write: %v", err)
		}
	}
	if err := store.Close(); !errors.Is(err, broken) {
		t.Errorf("close: %v", err)
	}
}

func TestUnknownVersionIsRefused(t *testing.T) {
	d := crashable.New(1 << 30)
	check(t, d.Mount().Commit([]disk.Row{{Key: rowKey(versionKey), Value: binary.BigEndian.AppendUint32(nil, LatestVersion+1)}}))
	if _, err := Open(d.Mount(), smallOptions); !errors.Is(err, ErrVersion) || len(must(d.Mount().List())) > 0 {
		t.Errorf("got %v and files %v", err, must(d.Mount().List()))
	}
}

// Each leadership transfer starts a term, and writers on two nodes can cause two transfers a second.
func TestALogOfVeryManyTermsOpensAgain(t *testing.T) {
	const terms = 140_000
	d := crashable.New(1 << 30)
	entries := []Entry{checkpointAt(Point{}, 1)}
	for n := uint64(2); n <= terms; n++ {
		entries = append(entries, Entry{Index: n, Term: n})
	}
	store := must(Open(d.Mount(), smallOptions))
	check(t, store.Create(7, 1).Write(HardState{Term: terms}, entries))
	check(t, store.Close())
	store, err := Open(d.Mount(), smallOptions)
	check(t, err)
	defer store.Close()
	if term := store.Log(7).Term(terms); term != terms {
		t.Errorf("the last entry has term %d", term)
	}
}

func TestASegmentOrBatchOfAnUnknownVersionIsRefused(t *testing.T) {
	const salt = 5
	le := binary.LittleEndian
	segment := appendFrames(nil, 7, 0, []Entry{checkpointAt(Point{}, 1)})
	le.PutUint32(segment[4:], FormatVersion+1)
	le.PutUint32(segment[28:], checksum(segment[:28]))
	if err := (&scanner{log: 7, at: Point{Index: 1}, data: segment}).next(nil); !errors.Is(err, ErrVersion) {
		t.Errorf("a segment gives %v", err)
	}
	batch := (&journalBatch{number: 1}).encode(make([]byte, disk.BlockBytes), salt)
	le.PutUint32(batch[4:], FormatVersion+1)
	le.PutUint32(batch, checksum(batch[4:batchHeaderBytes])^salt)
	if _, err := findBatches(batch, salt, 0); !errors.Is(err, ErrVersion) {
		t.Errorf("a batch gives %v", err)
	}
}

// A row stores its field names, so a suspect tail that an earlier release recorded must still be read as one.
func TestTailStateKeepsItsStoredKey(t *testing.T) {
	key := rowKey(logKey, 1)
	var row logRow
	check(t, decodeRow(key, newRow(key, map[string]TailState{"Doubt": Damaged}).Value, &row))
	if row.Tail != Damaged {
		t.Errorf("the tail state is %d, want %d", row.Tail, Damaged)
	}
}
