package archive_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/tlog"
)

// expectSeek compares a Read with a search of the records themselves.
func (l *testLog) expectSeek(t *testing.T, r *archive.Reader, seek tlog.Seek, maxBytes int) {
	t.Helper()
	want := l.records[sort.Search(len(l.records), func(i int) bool {
		record := l.records[i]
		return [...]bool{
			tlog.ByRecord: record.Record >= seek.Value,
			tlog.ByOffset: record.Offset+uint64(len(record.Data)) > seek.Value,
			tlog.ByTime:   record.Time >= int64(seek.Value),
		}[seek.By]
	}):]
	runs, err := r.Read(t.Context(), seek, maxBytes)
	check(t, err)
	count, dataBytes := 0, 0
	for _, run := range runs {
		check(t, run.Check())
		for got := range run.Records() {
			if count == len(want) || !sameRecord(got, want[count]) {
				t.Fatalf("Read(%+v, %d) has a wrong record %d", seek, maxBytes, got.Record)
			}
			count++
			dataBytes += len(got.Data)
		}
	}
	if count == 0 && len(want) > 0 || count > 1 && dataBytes > maxBytes {
		t.Fatalf("Read(%+v, %d) gave %d records of %d bytes", seek, maxBytes, count, dataBytes)
	}
}

func TestSeeks(t *testing.T) {
	l := mixedLog(10, 18*mib)
	at, _ := tempLocation(t)
	r := open(t, at, l.copyTo(t, at))
	random := rand.New(rand.NewPCG(1, 2))
	for _, record := range l.records {
		for _, nudge := range []int64{-1, 0, 1} {
			maxBytes := []int{0, 1, 101, 6000, 50_000}[random.IntN(5)]
			l.expectSeek(t, r, tlog.AtRecord(record.Record+uint64(nudge)), maxBytes)
			l.expectSeek(t, r, tlog.AtOffset(record.Offset+uint64(nudge)), maxBytes)
			l.expectSeek(t, r, tlog.AtTime(record.Time+nudge), maxBytes)
		}
	}
	for _, seek := range []tlog.Seek{
		tlog.AtRecord(0), tlog.AtOffset(0), tlog.AtTime(0), tlog.AtOffset(l.end.Offset),
		tlog.AtRecord(math.MaxUint64), tlog.AtOffset(math.MaxUint64), tlog.AtTime(math.MaxInt64),
	} {
		l.expectSeek(t, r, seek, math.MaxInt)
	}
}

func TestReadersShareASmallCache(t *testing.T) {
	l := mixedLog(11, 20*mib)
	at, _ := tempLocation(t)
	hash := l.copyTo(t, at)
	for _, cacheBytes := range []int64{0, 6 * mib, 48 * mib} {
		r, err := archive.Open(t.Context(), at, hash, archive.NewCache(cacheBytes))
		check(t, err)
		var group errgroup.Group
		for range 4 {
			group.Go(func() error { return l.compare(t.Context(), r) })
		}
		check(t, group.Wait())
	}
}

func TestIndexOfSeveralPages(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes 70 million records to fill a page")
	}
	d, source := generated(0, 70_000_000)
	at, dir := tempLocation(t)
	_, err := archive.Copy(t.Context(), at, d, archive.Progress{}, source, ignoreProgress)
	check(t, err)
	_, err = os.Stat(filepath.Join(dir, "0000001030.zst"))
	check(t, err)
	r := open(t, at, nil)
	for n := uint64(0); n < d.End.Record; n += 499_999 {
		runs, err := r.Read(t.Context(), tlog.AtTime(timeOf(n)), 0)
		check(t, err)
		if runs[0].Start.Record != n {
			t.Fatalf("the time of record %d led to record %d", n, runs[0].Start.Record)
		}
	}
}

func TestDamageIsNeverAShortRead(t *testing.T) {
	l := mixedLog(12, 20*mib)
	at, dir := tempLocation(t)
	hash := l.copyTo(t, at)
	otherPart, err := os.ReadFile(filepath.Join(dir, "0000000000.zst"))
	check(t, err)
	flip := func(at func(size int) int) func([]byte) []byte {
		return func(b []byte) []byte { b[at(len(b))] ^= 4; return b }
	}
	damages := map[string]func([]byte) []byte{
		"removed":     func([]byte) []byte { return nil },
		"emptied":     func(b []byte) []byte { return b[:0] },
		"halved":      func(b []byte) []byte { return b[:len(b)/2] },
		"replaced":    func([]byte) []byte { return otherPart },
		"early flip":  flip(func(int) int { return 9 }),
		"middle flip": flip(func(size int) int { return size / 2 }),
		"last flip":   flip(func(size int) int { return size - 1 }),
	}
	namesRecords := regexp.MustCompile(`records (\d+) to (\d+)`)
	for _, name := range []string{"0000000001.zst", "0000000002.zst", "index", "manifest.json"} {
		path := filepath.Join(dir, name)
		whole, err := os.ReadFile(path)
		check(t, err)
		for how, damage := range damages {
			t.Run(name+" "+how, func(t *testing.T) {
				check(t, os.Remove(path))
				defer func() { check(t, os.WriteFile(path, whole, 0o600)) }()
				if damaged := damage(bytes.Clone(whole)); damaged != nil {
					check(t, os.WriteFile(path, damaged, 0o600))
				}
				r, err := archive.Open(t.Context(), at, hash, archive.NewCache(48*mib))
				if name == "manifest.json" {
					expectError(t, err, archive.ErrDamaged, name)
					return
				}
				check(t, err)
				expectError(t, r.Verify(t.Context(), nil), archive.ErrDamaged, name)
				err = l.compare(t.Context(), r)
				expectError(t, err, archive.ErrDamaged, name, "records ")
				for _, named := range namesRecords.FindStringSubmatch(err.Error())[1:] {
					record, _ := strconv.ParseUint(named, 10, 64)
					_, err = r.Read(t.Context(), tlog.AtRecord(record), 1)
					expectError(t, err, archive.ErrDamaged)
				}
				if name == "0000000001.zst" {
					l.expectSeek(t, r, tlog.AtRecord(l.end.Record-1), 1)
				}
			})
		}
	}
}

// By the damaged part, a sequential reader is fetching whole parts together with their heads.
func TestDamageMetWhileReadingAhead(t *testing.T) {
	l := mixedLog(15, 36*mib)
	at, dir := tempLocation(t)
	hash := l.copyTo(t, at)
	path := filepath.Join(dir, "0000000003.zst")
	whole, err := os.ReadFile(path)
	check(t, err)
	other, err := os.ReadFile(filepath.Join(dir, "0000000002.zst"))
	check(t, err)
	for words, damaged := range map[string][]byte{
		"cut short at 100 bytes":     whole[:100],
		"cut short at 3000000 bytes": whole[:3_000_000],
		"not the part":               other,
		"wrong checksum":             slices.Concat(whole[:len(whole)-1], []byte{^whole[len(whole)-1]}),
	} {
		r := open(t, at, hash)
		check(t, os.WriteFile(path, damaged, 0o600))
		expectError(t, l.compare(t.Context(), r), archive.ErrDamaged, "0000000003.zst", words)
		check(t, os.WriteFile(path, whole, 0o600))
		check(t, l.compare(t.Context(), r))
	}
}

func TestVerifySeesWhatReadsDoNot(t *testing.T) {
	l := mixedLog(13, 1000)
	at, dir := tempLocation(t)
	r := open(t, at, l.copyTo(t, at))
	check(t, l.compare(t.Context(), r))
	f, err := os.OpenFile(filepath.Join(dir, "0000000000.zst"), os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	_, err = f.WriteString("more")
	check(t, errors.Join(err, f.Close()))
	expectError(t, r.Verify(t.Context(), nil), archive.ErrDamaged, "should have")
}

func TestManifestsThatAreRefused(t *testing.T) {
	root, dir := tempLocation(t)
	l := mixedLog(14, 1000)
	at := root.Child("bad")
	l.copyTo(t, at)
	l.copyTo(t, root.Child("good"))
	_, err := archive.Open(t.Context(), at, make([]byte, 32), archive.NewCache(0))
	expectError(t, err, archive.ErrDamaged, "not the one")

	path := filepath.Join(dir, "bad", "manifest.json")
	whole, err := os.ReadFile(path)
	check(t, err)
	for _, c := range []struct {
		old, new string
		want     error
	}{{`"version":2`, `"version":3`, archive.ErrVersion}, {`"version":2`, `"version":1`, archive.ErrDamaged}, {`"uid":5`, `"uid":4`, archive.ErrDamaged}} {
		check(t, os.WriteFile(path, bytes.Replace(whole, []byte(c.old), []byte(c.new), 1), 0o600))
		_, err = archive.Open(t.Context(), at, nil, archive.NewCache(0))
		expectError(t, err, c.want)
		found, err := archive.List(t.Context(), root)
		expectError(t, err, c.want)
		if len(found) != 1 {
			t.Errorf("List = %v, want the good archive", found)
		}
	}
}

var writeFixture = flag.Bool("write-fixture", false, "create the latest version in testdata, which must not exist")

// fixtureLog has two parts, and compresses to little.
func fixtureLog() *testLog {
	first := tlog.Position{Record: 3, Offset: 30}
	l := &testLog{first: first, end: first}
	for i := range 100 {
		l.add(1e18+int64(i/3), fmt.Sprint("n", i/10), uint32(i/50), fmt.Appendf(nil, "line %d\n", i))
		if i%10 == 0 {
			l.add(1e18+int64(i/3), "n0", 0, nil)
			l.add(1e18+int64(i/3), "n0", 0, bytes.Repeat([]byte{byte(i)}, tlog.MaxRecordBytes))
		}
	}
	return l
}

func TestFixtures(t *testing.T) {
	t.Run("v1", func(t *testing.T) { testFixture(t, "testdata/v1", true) })
	t.Run("v2", func(t *testing.T) { testFixture(t, "testdata/v2", false) })
}

func testFixture(t *testing.T, name string, plain bool) {
	l := fixtureLog()
	l.plain = plain
	fixture, err := filepath.Abs(name)
	check(t, err)
	if *writeFixture && !plain {
		l.copyTo(t, locate(t, "file://"+fixture))
	}
	l.expectAt(t, locate(t, "file://"+fixture), nil)
	l.expectZstd(t, fixture)

	// The present code must choose the same chunk and part boundaries as the fixture, or it could not resume
	// an older release's jobs.
	at, dir := tempLocation(t)
	check(t, os.CopyFS(dir, os.DirFS(fixture)))
	l.expectAt(t, at, l.copyTo(t, at))
}
