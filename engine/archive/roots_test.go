package archive_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/archive"
)

const s3Options = "?endpoint=http://127.0.0.1:9000&region=r1"

func newRoots(t testing.TB, urls ...string) *archive.Roots {
	t.Helper()
	roots, err := archive.NewRoots(urls)
	check(t, err)
	t.Cleanup(func() { check(t, roots.Close()) })
	return roots
}

// exampleRoots are used only for Resolve, which makes no connection.
func exampleRoots(t testing.TB) *archive.Roots {
	return newRoots(t, "file:///srv/archive/", "hdfs://127.0.0.1:8020/",
		"s3://bucket/logs"+s3Options+"&timeout=1m&former-endpoint=http://127.0.0.1:8000")
}

func TestResolve(t *testing.T) {
	roots := exampleRoots(t)
	if dirs := roots.LocalDirs(); !slices.Equal(dirs, []string{"/srv/archive"}) {
		t.Errorf("LocalDirs = %q", dirs)
	}
	for url, want := range map[string]string{
		"":                              "file:///srv/archive",
		"DeFault":                       "file:///srv/archive",
		"FILE:///srv//archive/a/../b c": "file:///srv/archive/b%20c",
		"file:///srv/archive/%ff%3f":    "file:///srv/archive/%FF%3F",
		"hdfs://127.0.0.1:8020/x/":      "hdfs://127.0.0.1:8020/x",
		"s3://bucket/logs/a":            "s3://bucket/logs/a" + s3Options,
		"s3://bucket/logs/a?endpoint=http://127.0.0.1:8000/": "s3://bucket/logs/a" + s3Options,
	} {
		if got, err := roots.Resolve(url); err != nil || got.String() != want {
			t.Errorf("Resolve(%q) = %v, %v; want %s", url, got, err, want)
		}
	}
	for _, url := range []string{
		"file:///srv", "file:///srv/archive2", "file:///srv/archive/../x", "file:///srv/archive/%2e%2e/x",
		"file:///srv/archive/a%2f..%2f..", "hdfs://127.0.0.1:8021/x", "s3://bucket/logs-old", "s3://bucket2/logs",
		"s3://bucket", "s3://bucket/logs?endpoint=http://127.0.0.1:9001", "s3://bucket/logs?timeout=100h",
	} {
		_, err := roots.Resolve(url)
		expectError(t, err, archive.ErrOutsideRoots)
	}
	_, err := newRoots(t).Resolve("")
	expectError(t, err, archive.ErrOutsideRoots, "--archive-root")
}

func TestBadURLsAreNotQuoted(t *testing.T) {
	for _, url := range []string{
		"/secret", "ftp://secret/x", "file:secret", "file://secret/x", "file://", "file:///secret%00", "file:///secret%",
		"file:///a#secret", "file:///a?region=secret", "file:///" + strings.Repeat("secret", 1000),
		"s3://key:secret@bucket/x", "s3://key:secret/more@bucket/x", "s3://secret:9000/x", "s3:///secret", "s3://bucket/secret%ff",
		"s3://bucket/x?secret=1", "s3://bucket/x?credentials=secret", "s3://bucket/x?timeout=secret", "s3://bucket/x?region=secret/",
		"s3://bucket/x?endpoint=secret", "s3://bucket/x?endpoint=http://key:secret@127.0.0.1", "s3://bucket/x?endpoint=http://127.0.0.1/secret",
		"s3://bucket/x?encryption=secret", "s3://bucket/x?encryption=AES256&kms-key=secret", "s3://bucket/x?kms-key=secret%0a", "s3://bucket/x?conditional-writes=secret",
		"hdfs:///secret", "hdfs://127.0.0.1/a:secret",
	} {
		_, err := archive.NewRoots([]string{url})
		expectError(t, err, archive.ErrBadURL)
		if strings.Contains(err.Error(), "secret") {
			t.Errorf("%q is refused with %q", url, err)
		}
	}
}

func TestSymlinksDoNotLeadOut(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	check(t, os.Symlink(outside, filepath.Join(dir, "absolute")))
	check(t, os.Symlink("../"+filepath.Base(outside), filepath.Join(dir, "relative")))
	roots := newRoots(t, "file://"+dir)
	l := mixedLog(1, 10)
	for _, name := range []string{"absolute", "relative/below"} {
		at, err := roots.Resolve("file://" + dir + "/" + name)
		check(t, err)
		expectError(t, at.Check(t.Context()), archive.ErrOutsideRoots, "symbolic link")
		_, err = archive.Copy(t.Context(), at, l.description(), archive.Progress{}, l.source(0), ignoreProgress)
		expectError(t, err, archive.ErrOutsideRoots)
		_, err = archive.Open(t.Context(), at, nil, archive.NewCache(0))
		expectError(t, err, archive.ErrOutsideRoots)
	}
	expectEntries(t, locate(t, "file://"+outside).Store(), ".")
}

func FuzzResolve(f *testing.F) {
	f.Add("file:///srv/archive/a b", "..")
	f.Add("s3://bucket/logs/%2e"+s3Options, "a/../../b")
	f.Add("hdfs://127.0.0.1:8020", "\xff:\n")
	roots := exampleRoots(f)
	f.Fuzz(func(t *testing.T, url, name string) {
		at, err := roots.Resolve(url)
		if err != nil || len(url)+len(name) > 400 {
			return
		}
		for _, want := range []archive.Location{at, at.Child(name)} {
			if got, err := roots.Resolve(want.String()); err != nil || got != want {
				t.Errorf("%v resolves to %v, %v", want, got, err)
			}
		}
		parent, _, _ := strings.Cut(at.String(), "?")
		if child := at.Child(name); child == at || !strings.HasPrefix(child.String(), parent) {
			t.Errorf("%v is not below %v", child, at)
		}
	})
}
