package engine_test

import (
	"archive/zip"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

var writeFixture = flag.String("write-fixture", "", "save a data directory in this release's format under testdata, with this name")

// fixture drives a node whose data directory is, or will become, a stored fixture.
type fixture struct {
	*testing.T
	*engine.Engine
	root *engine.Session
}

func openFixture(t *testing.T, dir string, options tlog.Options) fixture {
	config := engine.Config{DataDir: dir, Name: "n1", SegmentBytes: 2048, Store: options, Logger: slog.New(slog.DiscardHandler)}
	e, err := engine.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	f := fixture{t, e, e.SessionAs(0, 0, nil)}
	t.Cleanup(func() { f.ok(e.Close()) })
	return f
}

func (f fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) file(path string) *engine.File {
	file, err := f.root.Find(f.Context(), path, engine.FindOptions{NoFollow: true})
	f.ok(err)
	return file
}

func (f fixture) set(path, attr, value string) {
	f.ok(f.file(path).ChangeXattr(f.Context(), meta.XattrChange{Name: attr, Value: value}))
}

func (f fixture) append(path string, from, to int) {
	w, err := f.file(path).OpenWriter(f.Context(), engine.WriterOptions{})
	f.ok(err)
	for i := from; i < to; i++ {
		f.ok(w.Append(f.Context(), []byte(fixtureRecords(i, i+1))))
	}
	f.ok(w.Close(f.Context()))
}

func fixtureRecords(from, to int) string {
	var records strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&records, "record %03d \xff\x00\r\n", i)
	}
	return records.String()
}

func (f fixture) read(path string, view engine.View) string {
	reader, err := f.file(path).OpenReader(f.Context(), view)
	f.ok(err)
	defer reader.Close()
	var all []byte
	for {
		record, err := reader.Next(f.Context())
		if err == io.EOF { //nolint:errorlint // it is never wrapped
			return string(all)
		}
		f.ok(err)
		all = append(all, record.Data...)
	}
}

// TestWriteFixture saves a directory as a crash would leave it: part in segments and the table, part only in the journal.
func TestWriteFixture(t *testing.T) {
	if *writeFixture == "" {
		t.Skip("give -write-fixture NAME to save one")
	}
	dir, ctx := t.TempDir(), t.Context()
	small := tlog.Options{JournalBytes: 1 << 20, IndexBytes: 512}
	f := openFixture(t, dir, small)
	_, err := f.root.Mkdir(ctx, "caf\xe9", 0o2750)
	f.ok(err)
	f.set("caf\xe9", "user.tlog.on-failure", "repair")
	f.set("caf\xe9", "user.tlog.retain.age", "36500d")
	_, err = f.root.Create(ctx, "caf\xe9/app.log", 0o640)
	f.ok(err)
	_, err = f.root.Symlink(ctx, "caf\xe9/app.log", "link")
	f.ok(err)
	f.append("caf\xe9/app.log", 0, 100)
	f.set("caf\xe9/app.log", "user.tlog.pointer.billing", "42")
	f.set("caf\xe9/app.log", "user.note", "kept\x00whole")
	_, err = f.file("caf\xe9/app.log").Lock(ctx, engine.LockOptions{})
	f.ok(err)
	f.ok(f.Close())

	f = openFixture(t, dir, small)
	f.set("caf\xe9/app.log", "user.tlog.rotate", "app.log.1")
	f.append("caf\xe9/app.log", 100, 105)
	f.ok(os.Remove(filepath.Join(dir, "logs", "reserve")))
	file, err := os.Create(filepath.Join("testdata", *writeFixture+".zip"))
	f.ok(err)
	archive := zip.NewWriter(file)
	f.ok(archive.AddFS(os.DirFS(dir)))
	f.ok(archive.Close())
	f.ok(file.Close())
}

// Every format that has been released stays in testdata, and must open whole.
func TestStoredFormatsOpen(t *testing.T) {
	fixtures, _ := fs.Glob(os.DirFS("testdata"), "format-*.zip")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, name := range fixtures {
		t.Run(name, func(t *testing.T) {
			archive, err := zip.OpenReader(filepath.Join("testdata", name))
			if err != nil {
				t.Fatal(err)
			}
			defer archive.Close()
			dir := t.TempDir()
			if err := os.CopyFS(dir, archive); err != nil {
				t.Fatal(err)
			}
			openFixture(t, dir, tlog.Options{}).checkContents()
		})
	}
}

func (f fixture) checkContents() {
	const live, rotated = "caf\xe9/app.log", "caf\xe9/app.log.1"
	get := func(path, attr string) string {
		value, err := f.file(path).GetXattr(f.Context(), attr)
		f.ok(err)
		return value
	}
	info, err := f.file(live).Stat(f.Context())
	f.ok(err)
	link, err := f.file("link").Stat(f.Context())
	f.ok(err)
	f.append(live, 105, 106)
	for _, pair := range [][2]any{
		{f.read(rotated, engine.View{}), fixtureRecords(0, 100)},
		{f.read(rotated, engine.View{Pointer: "billing"}), fixtureRecords(42, 100)},
		{f.read(live, engine.View{}), fixtureRecords(100, 106)},
		{get(rotated, "user.tlog.state"), "closed"},
		{get(rotated, "user.note"), "kept\x00whole"},
		{get(live, "user.tlog.on-failure"), "repair"},
		{get(live, "user.tlog.retain.age"), "36500d"},
		{info.Mode, uint32(0o640)},
		{link.Target, live},
	} {
		if diff := cmp.Diff(pair[1], pair[0]); diff != "" {
			f.Error(diff)
		}
	}
}
