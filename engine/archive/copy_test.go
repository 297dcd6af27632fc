package archive_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/tlog"
)

var errDeposed = errors.New("no longer the leader")

func TestRoundTrip(t *testing.T) {
	emptyRecords := &testLog{}
	for i := range 20_000 {
		emptyRecords.add(int64(i), "", 0, nil)
	}
	for name, l := range map[string]*testLog{
		"empty":         {},
		"trimmed empty": mixedLog(1, 0),
		"empty records": emptyRecords,
		"small":         mixedLog(1, 1),
		"several parts": mixedLog(2, 45*mib),
	} {
		t.Run(name, func(t *testing.T) {
			at, dir := tempLocation(t)
			l.expectAt(t, at, l.copyTo(t, at))
			l.expectZstd(t, dir)
		})
	}
}

// history copies the log once, and returns the hash and every Progress saved.
func (l *testLog) history(t *testing.T, to archive.Location) (hash []byte, saved []archive.Progress) {
	t.Helper()
	made, err := archive.Copy(t.Context(), to, l.description(), archive.Progress{}, l.source(0), func(p archive.Progress) error {
		saved = append(saved, p)
		return nil
	})
	check(t, err)
	return made.Manifest[:], saved
}

func TestResumingDoesNotBeginAgain(t *testing.T) {
	l := mixedLog(5, 60*mib)
	at, dir := tempLocation(t)
	var saved archive.Progress
	var hash []byte
	for attempt := uint64(0); hash == nil; attempt++ {
		from := saved
		source := l.source(attempt)
		read := func(ctx context.Context, record uint64) ([]tlog.Run, error) {
			if record < from.Next.Record {
				t.Errorf("resumed from %+v, but read record %d", from, record)
			}
			return source(ctx, record)
		}
		made, err := archive.Copy(t.Context(), at, l.description(), from, read, func(p archive.Progress) error {
			saved = p
			return errDeposed
		})
		if err != nil {
			expectError(t, err, errDeposed)
			continue
		}
		hash = made.Manifest[:]
		if attempt < 2 {
			t.Errorf("only %d attempts were interrupted", attempt)
		}
	}
	l.expectAt(t, at, hash)
	l.expectZstd(t, dir)
}

func TestResumingCopiesWhatIsMissing(t *testing.T) {
	l := mixedLog(6, 42*mib)
	at, dir := tempLocation(t)
	want, saved := l.history(t, at)
	for _, name := range []string{"0000000000.zst", "0000000002.zst", "0000000003.zst", "index", "manifest.json"} {
		check(t, os.Remove(filepath.Join(dir, name)))
	}
	leftover := filepath.Join(dir, store.TempName())
	check(t, os.WriteFile(leftover, []byte("half a part"), 0o600))
	for to, from := range map[archive.Location]archive.Progress{at: saved[len(saved)-1], at.Child("other node"): saved[0]} {
		_, err := archive.Copy(t.Context(), to, l.description(), from, l.source(9), ignoreProgress)
		check(t, err)
		l.expectAt(t, to, want)
	}
	l.expectZstd(t, dir)
	_, err := os.Stat(leftover)
	expectError(t, err, os.ErrNotExist)
}

func TestDeposedLeadersKeepUploading(t *testing.T) {
	l := mixedLog(7, 25*mib)
	want, saved := l.history(t, locate(t, "file://"+t.TempDir()))
	at, dir := tempLocation(t)
	var group errgroup.Group
	for i, from := range []archive.Progress{{}, {}, saved[0], saved[len(saved)-1]} {
		group.Go(func() error {
			made, err := archive.Copy(t.Context(), at, l.description(), from, l.source(uint64(i)), ignoreProgress)
			if err == nil && !bytes.Equal(made.Manifest[:], want) {
				return errors.New("an attempt made another manifest")
			}
			return err
		})
	}
	check(t, group.Wait())
	l.expectAt(t, at, want)
	l.expectZstd(t, dir)
}

func TestFirstManifestStands(t *testing.T) {
	l := mixedLog(8, 1000)
	at, _ := tempLocation(t)
	want := l.copyTo(t, at)
	d := l.description()
	d.Path = "renamed"
	got, err := archive.Copy(t.Context(), at, d, archive.Progress{}, l.source(1), ignoreProgress)
	if err != nil || !bytes.Equal(got.Manifest[:], want) {
		t.Errorf("after a rename: %v, %v; want %x", got.Manifest, err, want)
	}
	d.Log++
	_, err = archive.Copy(t.Context(), at, d, archive.Progress{}, l.source(1), ignoreProgress)
	expectError(t, err, nil, "another archive")

	other := mixedLog(8, 1000)
	other.records[0].UID++
	_, err = archive.Copy(t.Context(), at, other.description(), archive.Progress{}, other.source(1), ignoreProgress)
	expectError(t, err, archive.ErrDamaged, "other records")
	l.expectAt(t, at, want)
}

// overtaken is a store in which a rival's upload completes just before the sweep.
type overtaken struct {
	store.Store
	finishRival func() error
}

func (o overtaken) Sweep(ctx context.Context, dir string) error {
	return errors.Join(o.finishRival(), o.Store.Sweep(ctx, dir))
}

// A rename in HDFS overwrites its target, so there the later of two manifests can win.
func TestTheHashIsOfTheManifestThatStays(t *testing.T) {
	l := mixedLog(8, 1000)
	rival, rivalDir := tempLocation(t)
	l.copyTo(t, rival)
	at, dir := tempLocation(t)
	racing := at.Through(overtaken{at.Store(), func() error {
		return os.Rename(filepath.Join(rivalDir, "manifest.json"), filepath.Join(dir, "manifest.json"))
	}})
	d := l.description()
	d.UID++
	made, err := archive.Copy(t.Context(), racing, d, archive.Progress{}, l.source(0), ignoreProgress)
	check(t, err)
	l.expectAt(t, at, made.Manifest[:])
}

func TestCopyStopsAtEnd(t *testing.T) {
	whole := mixedLog(9, 100_000)
	half := &testLog{first: whole.first, end: whole.records[7].Position, records: whole.records[:7]}
	at, _ := tempLocation(t)
	made, err := archive.Copy(t.Context(), at, half.description(), archive.Progress{}, whole.source(0), ignoreProgress)
	check(t, err)
	half.expectAt(t, at, made.Manifest[:])
}

func TestCopyRefusesBadSources(t *testing.T) {
	d := archive.Description{End: tlog.Position{Record: 1, Offset: 2}}
	for words, runs := range map[string][]tlog.Run{
		"ends there":    nil,
		"got record 1":  {{Start: tlog.Position{Record: 1}, Count: 1, Sizes: []byte{2}, Data: []byte("ab")}},
		"malformed":     {{Count: 1, Sizes: []byte{3}, Data: []byte("ab")}},
		"end at byte 1": {{Count: 1, Sizes: []byte{1}, Data: []byte("a")}},
	} {
		at, _ := tempLocation(t)
		read := func(context.Context, uint64) ([]tlog.Run, error) { return runs, nil }
		_, err := archive.Copy(t.Context(), at, d, archive.Progress{}, read, ignoreProgress)
		expectError(t, err, nil, words)
		expectEntries(t, at.Store(), ".")
	}
}

// noise repeats too rarely for a compressor to gain by it.
var noise = randomBytes(8 * mib)

// generated is a log of count records of noise, each with its own time.
func generated(recordBytes, count uint64) (archive.Description, archive.Source) {
	runs := slices.Repeat([]tlog.Run{{Node: "n1", Count: 1, Sizes: binary.AppendUvarint(nil, recordBytes)}}, 1000)
	position := func(n uint64) tlog.Position { return tlog.Position{Record: n, Offset: n * recordBytes} }
	return archive.Description{End: position(count), Sealed: true}, func(_ context.Context, n uint64) ([]tlog.Run, error) {
		for i := range runs {
			start := position(n + uint64(i))
			at := min(start.Offset%uint64(len(noise)), uint64(len(noise))-recordBytes)
			runs[i].Start = start
			runs[i].Time = timeOf(start.Record)
			runs[i].Data = noise[at:][:recordBytes]
		}
		return runs, nil
	}
}

func timeOf(record uint64) int64 { return int64(1e18 + record*100_000 + record*record%99_991) }

func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsBounded(t *testing.T) {
	d, source := generated(tlog.MaxRecordBytes, 150)
	at, _ := tempLocation(t)
	runtime.GC() // pools take two collections to empty
	before := liveBytes()
	var peak int64
	made, err := archive.Copy(t.Context(), at, d, archive.Progress{}, source, func(archive.Progress) error {
		peak = max(peak, liveBytes()-before)
		return nil
	})
	check(t, err)
	t.Logf("Copy held %d MiB", peak/mib)
	if peak > 64*mib {
		t.Error("that is too much")
	}

	r := open(t, at, made.Manifest[:])
	peak = 0
	for n := range d.End.Record {
		_, err := r.Read(t.Context(), tlog.AtRecord(n), mib)
		check(t, err)
		if n%10 == 0 {
			peak = max(peak, liveBytes()-before)
		}
	}
	t.Logf("reading with a cache of 48 MiB held %d MiB", peak/mib)
	if peak > 64*mib {
		t.Error("that is too much")
	}
}

// BenchmarkCopy shows what the hashes of a sealed archive cost, on records that do not compress and so leave them least to hide behind.
func BenchmarkCopy(b *testing.B) {
	for _, sealed := range []bool{false, true} {
		b.Run(fmt.Sprint("sealed=", sealed), func(b *testing.B) {
			d, source := generated(4096, 32<<10)
			d.Sealed = sealed
			b.SetBytes(int64(d.Bytes()))
			at, _ := tempLocation(b)
			for b.Loop() {
				_, err := archive.Copy(b.Context(), at.Child("a"), d, archive.Progress{}, source, ignoreProgress)
				check(b, errors.Join(err, archive.Remove(b.Context(), at.Child("a"))))
			}
		})
	}
}
