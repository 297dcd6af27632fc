package archive_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/tlog"
)

const mib = 1 << 20

// testLog is a log in memory.
type testLog struct {
	first, end tlog.Position
	records    []tlog.Record
	plain      bool // its archives are of version 1
}

func (l *testLog) add(time int64, node string, uid uint32, data []byte) {
	l.records = append(l.records, tlog.Record{Position: l.end, Time: time, Node: node, UID: uid, Data: data})
	l.end = tlog.Position{Record: l.end.Record + 1, Offset: l.end.Offset + uint64(len(data))}
}

// mixedLog returns a trimmed log with records of every size, mostly incompressible.
func mixedLog(seed uint64, totalBytes int) *testLog {
	source := rand.NewChaCha8([32]byte{byte(seed)})
	random := rand.New(source)
	first := tlog.Position{Record: 1000, Offset: 77_000}
	l := &testLog{first: first, end: first}
	for time := int64(1e18); l.end.Offset-first.Offset < uint64(totalBytes); time += random.Int64N(3) {
		node, uid := fmt.Sprint("n", random.IntN(2)), random.Uint32N(2)
		for range 1 + random.IntN(20) {
			data := make([]byte, []int{0, 1, 100, 5000}[random.IntN(4)])
			if random.IntN(1500) == 0 {
				data = make([]byte, tlog.MaxRecordBytes)
			}
			_, _ = source.Read(data[:len(data)*9/10])
			l.add(time, node, uid, data)
		}
	}
	return l
}

func (l *testLog) description() archive.Description {
	return archive.Description{Cluster: "c1", Log: 7, Path: "dir/\xff\n%41 \"é\".log", Mode: 0o440, UID: 5, GID: 6, First: l.first, End: l.end, Sealed: !l.plain}
}

func (l *testLog) bytes() (all []byte) {
	for _, record := range l.records {
		all = append(all, record.Data...)
	}
	return all
}

// source splits the log into runs in a way that depends on seed. Each call overwrites the runs that the
// previous call returned, as a real source may.
func (l *testLog) source(seed uint64) archive.Source {
	random := rand.New(rand.NewPCG(seed, 0))
	var runs []tlog.Run
	return func(_ context.Context, number uint64) ([]tlog.Run, error) {
		for _, run := range runs {
			clear(run.Data)
			clear(run.Sizes)
		}
		runs = nil
		rest := l.records[number-l.first.Record:]
		for _, r := range rest[:min(len(rest), 1+random.IntN(200))] {
			if n := len(runs) - 1; n < 0 || runs[n].Time != r.Time || runs[n].Node != r.Node || runs[n].UID != r.UID || random.IntN(5) == 0 {
				runs = append(runs, tlog.Run{Start: r.Position, Time: r.Time, Node: r.Node, UID: r.UID})
			}
			runs[len(runs)-1].Add(r.Data)
		}
		return runs, nil
	}
}

func ignoreProgress(archive.Progress) error { return nil }

func (l *testLog) copyTo(t testing.TB, to archive.Location) []byte {
	t.Helper()
	made, err := archive.Copy(t.Context(), to, l.description(), archive.Progress{}, l.source(0), ignoreProgress)
	check(t, err)
	return made.Manifest[:]
}

// compare reads the archive from its start until an error, the end or a wrong record.
func (l *testLog) compare(ctx context.Context, r *archive.Reader) error {
	want := l.records
	for {
		runs, err := r.Read(ctx, tlog.AtRecord(l.end.Record-uint64(len(want))), 300_000)
		if err != nil || len(runs) == 0 && len(want) == 0 {
			return err
		}
		if len(runs) == 0 {
			return fmt.Errorf("the archive ends %d records early", len(want))
		}
		for _, run := range runs {
			for got := range run.Records() {
				if len(want) == 0 || !sameRecord(got, want[0]) {
					return fmt.Errorf("record %d is wrong", got.Record)
				}
				want = want[1:]
			}
		}
	}
}

func sameRecord(a, b tlog.Record) bool {
	return a.Position == b.Position && a.Time == b.Time && a.Node == b.Node && a.UID == b.UID && bytes.Equal(a.Data, b.Data)
}

func (l *testLog) expectAt(t testing.TB, at archive.Location, hash []byte) {
	t.Helper()
	r := open(t, at, hash)
	if got := r.Description(); got != l.description() {
		t.Errorf("description = %+v, want %+v", got, l.description())
	}
	if s := r.Summary(); s.Sealed && (s.Digest != sha256.Sum256(l.bytes()) || len(l.records) > 0 && s.FirstTime != l.records[0].Time) {
		t.Errorf("the manifest has digest %v and first time %d, which are not the log's", s.Digest, s.FirstTime)
	}
	check(t, l.compare(t.Context(), r))
	var done uint64
	check(t, r.Verify(t.Context(), func(doneBytes uint64) { done = doneBytes }))
	if want := l.end.Offset - l.first.Offset; done != want {
		t.Errorf("Verify covered %d bytes, want %d", done, want)
	}
}

// expectZstd runs the zstd program over the data objects in dir.
func (l *testLog) expectZstd(t *testing.T, dir string) {
	t.Helper()
	if _, err := exec.LookPath("zstd"); err != nil && os.Getenv("CI") != "true" {
		t.Log("not checked with zstd, which is not installed")
		return
	}
	parts, err := filepath.Glob(filepath.Join(dir, "*.zst"))
	if err != nil || len(parts) == 0 {
		t.Fatalf("no data objects in %s: %v", dir, err)
	}
	got, err := exec.CommandContext(t.Context(), "zstd", append([]string{"-dc"}, parts...)...).Output()
	check(t, err)
	if !bytes.Equal(got, l.bytes()) {
		t.Errorf("zstd -dc gives %d bytes that are not the log's %d", len(got), len(l.bytes()))
	}
}

func open(t testing.TB, at archive.Location, hash []byte) *archive.Reader {
	t.Helper()
	r, err := archive.Open(t.Context(), at, hash, archive.NewCache(48*mib))
	check(t, err)
	return r
}

func locate(t testing.TB, url string) archive.Location {
	t.Helper()
	l, err := archive.Locate(url)
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

func tempLocation(t testing.TB) (at archive.Location, dir string) {
	t.Helper()
	dir = t.TempDir()
	return locate(t, "file://"+dir), dir
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
