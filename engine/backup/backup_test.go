package backup

import (
	"errors"
	"path"
	"reflect"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/tlogfs/tlogfs/engine/archive"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// version1 is a snapshot as version 1 stores it, before compression.
const version1 = `{"format":"tlogfs-tree","version":1,"cluster":"c","path":"top","time":"2027-01-04T00:00:00Z","files":4}
{"path":".","kind":"directory","mode":493,"uid":0,"gid":0,"atime":1,"mtime":2,"settings":{"replicas":"1"}}
{"path":"d%FF","kind":"directory","mode":448,"uid":5,"gid":6,"atime":1,"mtime":2,"xattrs":[{"name":"user.a","value":"%00"}]}
{"path":"link","kind":"symlink","mode":511,"uid":0,"gid":0,"atime":1,"mtime":2,"target":"/a%25"}
{"path":"d%FF/log","kind":"log","mode":420,"uid":0,"gid":0,"atime":1,"mtime":2,"log":{"id":7,"series":4,"state":"open","first":3,"end":9,"first_offset":30,"end_offset":90,"pointers":{"p":4},"pieces":[{"first":0,"end":9,"end_offset":90,"manifest_sha256":"0100000000000000000000000000000000000000000000000000000000000000"}]}}
`

func compress(t testing.TB, text string) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	check(t, err)
	return encoder.EncodeAll([]byte(text), nil)
}

func TestVersion1IsReadAndWritten(t *testing.T) {
	s, err := decode(compress(t, version1))
	check(t, err)
	if log := s.Files[3]; log.Path != "d\xff/log" || log.Log.Bytes() != 60 || s.Files[2].Target != "/a%" || s.Files[1].Xattrs[0].Value != "\x00" {
		t.Errorf("the files are %+v", s.Files)
	}
	stored, err := s.encode()
	check(t, err)
	decoder, err := zstd.NewReader(nil)
	check(t, err)
	defer decoder.Close()
	if text, err := decoder.DecodeAll(stored, nil); string(text) != version1 {
		t.Errorf("it is written as\n%s%v", text, err)
	}
}

func TestSnapshotsThatAreRefused(t *testing.T) {
	for _, c := range []struct{ old, new, words string }{
		{`"version":1`, `"version":2`, "unknown archive format version"},
		{`"files":4`, `"files":5`, "not whole"},
		{`"d%FF/log"`, `"link/log"`, "not a new name"},
		{`"d%FF/log"`, `"link"`, "not a new name"},
		{`"d%FF/log"`, `"d%FF/../../log"`, "not a new name"},
		{`"d%FF/log"`, `"/log"`, "not a new name"},
		{`"path":"link"`, `"path":".."`, "not a new name"},
		{`"path":"link"`, `"path":""`, "not a new name"},
		{`"kind":"symlink"`, `"kind":"log"`, "no log, directory or symlink"},
		{`user.a`, `user.tlog.archive`, "not a stored attribute"},
		{`{"first":0`, `{"first":4`, "no piece has record 3"},
	} {
		if _, err := decode(compress(t, strings.Replace(version1, c.old, c.new, 1))); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("with %s: got %v, want %q", c.new, err, c.words)
		}
	}
}

func TestExportsThatRaceGetNumbersOfTheirOwn(t *testing.T) {
	root, err := archive.Locate("file://" + t.TempDir())
	check(t, err)
	b := For(root, "c", 1, 0)
	if _, err := b.Read(t.Context(), 0); !errors.Is(err, archive.ErrNotFound) {
		t.Errorf("an empty backup gives %v", err)
	}
	s, err := decode(compress(t, version1))
	check(t, err)
	for range 2 {
		s.Number = 1
		check(t, b.Write(t.Context(), s))
	}
	if latest, err := b.Read(t.Context(), 0); s.Number != 2 || !reflect.DeepEqual(latest, s) {
		t.Errorf("the latest snapshot is %+v, %v", latest, err)
	}
}

func FuzzSnapshot(f *testing.F) {
	f.Add(version1)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := decode(compress(t, text))
		if err != nil {
			return
		}
		for _, file := range s.Files[1:] {
			if joined := path.Join("/top", string(file.Path)); joined != "/top/"+string(file.Path) {
				t.Errorf("%q leads to %q", file.Path, joined)
			}
		}
	})
}
