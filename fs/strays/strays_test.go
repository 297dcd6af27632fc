package strays

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// site is a node, and a directory that stands for its bare mount point.
type site struct {
	*testing.T
	tree     vfs.FileSystem
	dir      string
	messages bytes.Buffer
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSite(t *testing.T) *site {
	t.Parallel()
	node, err := engine.Open(t.Context(), engine.Config{DataDir: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, node.Close()) })
	must(t, node.Ready(t.Context()))
	return &site{T: t, tree: node.FileSystem(), dir: t.TempDir()}
}

func (s *site) keeper(tree vfs.FileSystem) *Keeper {
	bare, err := os.Open(s.dir)
	must(s.T, err)
	s.Cleanup(func() { bare.Close() })
	k := NewKeeper(tree, bare, "n1", slog.New(slog.NewTextHandler(&s.messages, nil)))
	k.began = time.Now().Add(time.Hour) // No file has to wait for quietTime.
	return k
}

func (s *site) write(name, text string) string {
	path := filepath.Join(s.dir, name)
	must(s.T, os.MkdirAll(filepath.Dir(path), 0o750))
	must(s.T, os.WriteFile(path, []byte(text), 0o640))
	return path
}

func (s *site) left() (names []string) {
	entries, err := os.ReadDir(s.dir)
	must(s.T, err)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

var strayPattern = regexp.MustCompile(`(~[0-9a-f]{8})?\.stray-n1-\d{8}T\d{6}\.\d{3}Z`)

type kept struct {
	meta.Info
	text string
}

// files returns all that is in the tree by path, with * in place of each stray's suffix.
func (s *site) files(dir tlog.ID) map[string]kept {
	entries, err := s.tree.List(s.Context(), meta.System, dir)
	must(s.T, err)
	files := map[string]kept{}
	for _, e := range entries {
		name := strayPattern.ReplaceAllString(e.Name, "*")
		for files[name].ID != 0 {
			name += "'"
		}
		info, err := s.tree.Stat(s.Context(), vfs.Ref{ID: e.ID})
		must(s.T, err)
		file := kept{info, e.Target}
		if e.Kind == meta.Directory {
			for below, f := range s.files(e.ID) {
				files[name+"/"+below] = f
			}
		} else if e.Kind == meta.Log && info.Size() > 0 {
			h, err := s.tree.Open(s.Context(), meta.System, vfs.Ref{ID: e.ID}, meta.Name{}, vfs.OpenFlags{Read: true})
			must(s.T, err)
			data := make([]byte, info.Size())
			n, _ := h.ReadAt(s.Context(), s.Context(), data, 0)
			must(s.T, h.Close(s.Context()))
			file.text = string(data[:n])
		}
		files[name] = file
	}
	return files
}

func (s *site) expect(want map[string]string, left ...string) map[string]kept {
	s.Helper()
	files := s.files(meta.Root)
	if !maps.EqualFunc(files, want, func(f kept, text string) bool { return f.text == text }) {
		s.Fatalf("the tree has %q, and want %.40q; the keeper said:\n%s", slices.Sorted(maps.Keys(files)), want, &s.messages)
	}
	if !slices.Equal(s.left(), left) {
		s.Fatalf("%q are left, and want %q; the keeper said:\n%s", s.left(), left, &s.messages)
	}
	return files
}

func TestKeepsEveryKindOfFile(t *testing.T) {
	s := newSite(t)
	must(t, s.tree.ChangeXattr(t.Context(), meta.System, vfs.Ref{ID: meta.Root}, meta.XattrChange{Name: "user.tlog.framing", Value: "lines"}))
	_, err := s.tree.Create(t.Context(), meta.System, meta.Root, "taken", 0o644)
	must(t, err)
	large := strings.Repeat("a line\n", 100_000) + strings.Repeat("x", 300_000)
	long := strings.Repeat("é", 127)
	owned := s.write("web/deep/access.log", "GET /\nunfinished")
	for name, text := range map[string]string{
		"large": large, "empty": "", "odd \n\xff": "odd\n", "a@since=1h": "view\n", long + "1": "same", long + "2": "same", "taken/below": "below\n",
	} {
		s.write(name, text)
	}
	must(t, os.Symlink("/etc/passwd", filepath.Join(s.dir, "link")))
	must(t, unix.Mkfifo(filepath.Join(s.dir, "pipe"), 0o600))
	uid := os.Geteuid()
	if uid == 0 {
		uid = 1234
	}
	modified := time.Unix(1_700_000_000, 0)
	must(t, errors.Join(os.Chown(owned, uid, -1), os.Chmod(owned, 0o440), os.Chtimes(owned, modified, modified)))

	k := s.keeper(s.tree)
	k.Pass(t.Context())
	k.Pass(t.Context())
	short := long[:216] + "*"
	files := s.expect(map[string]string{
		"web": "", "web/deep": "", "web/deep/access.log*": "GET /\nunfinished", "large*": large, "empty*": "", "odd \n\xff*": "odd\n",
		"a_since=1h*": "view\n", short: "same", short + "'": "same", "taken": "", "taken*": "", "taken*/below*": "below\n", "link*": "/etc/passwd",
	}, "pipe")
	if f := files["web/deep/access.log*"]; f.UID != uint32(uid) || f.Mode != 0o440 || f.Mtime != modified.UnixNano() || files["web"].Mode != 0o750 {
		t.Errorf("the log has %+v, and its directory %+v", f.Attrs, files["web"].Attrs)
	}
	if !utf8.ValidString(files[short].Name) {
		t.Errorf("%q ends inside a character", files[short].Name)
	}
	if said := s.messages.String(); strings.Count(said, "kept a stray") != 9 || strings.Count(said, "file=pipe") != 1 {
		t.Errorf("the keeper said:\n%s", said)
	}
}

func TestFollowsAFileThatIsOpen(t *testing.T) {
	s := newSite(t)
	writer, err := os.OpenFile(s.write("a", "one\n"), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	k := s.keeper(s.tree)
	k.Pass(t.Context())
	s.expect(map[string]string{"a*": "one\n"}, "a")

	_, err = writer.WriteString("two\n")
	must(t, err)
	k = s.keeper(s.tree) // The daemon has been restarted.
	k.Pass(t.Context())
	s.expect(map[string]string{"a*": "one\ntwo\n"}, "a")

	must(t, writer.Truncate(0))
	_, err = writer.WriteString("longer than before\n")
	must(t, errors.Join(err, writer.Close()))
	k.Pass(t.Context())
	k.Pass(t.Context())
	if got := s.files(meta.Root)["a*-2"].text; got != "longer than before\n" || s.left() != nil {
		t.Errorf("a file that was rewritten is kept as %q, and %q is left", got, s.left())
	}
}

func TestWaitsUntilANewFileIsLeftAlone(t *testing.T) {
	s := newSite(t)
	k := s.keeper(s.tree)
	k.began = time.Now().Add(-time.Hour)
	path := s.write("a", "one\n")
	k.Pass(t.Context())
	s.expect(map[string]string{"a*": "one\n"}, "a")
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-quietTime)))
	k.Pass(t.Context())
	s.expect(map[string]string{"a*": "one\n"})
}

// failing is a tree that loses its quorum after some changes. The change at which it does so takes effect.
type failing struct {
	vfs.FileSystem
	changes int
}

func (f *failing) spend(err error) error {
	f.changes--
	if f.changes < 0 {
		return errcode.Unavailable.New("no quorum")
	}
	return err
}

func (f *failing) Create(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	found, err := f.FileSystem.Create(ctx, c, dir, name, mode)
	return found, f.spend(err)
}

func (f *failing) SetAttr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.Change) error {
	return f.spend(f.FileSystem.SetAttr(ctx, c, ref, change))
}

func (f *failing) Open(ctx context.Context, c meta.Caller, ref vfs.Ref, at meta.Name, flags vfs.OpenFlags) (vfs.Handle, error) {
	h, err := f.FileSystem.Open(ctx, c, ref, at, flags)
	return failingHandle{h, f}, err
}

type failingHandle struct {
	vfs.Handle
	tree *failing
}

func (h failingHandle) Write(ctx context.Context, w vfs.Write) error {
	return h.tree.spend(h.Handle.Write(ctx, w))
}

func TestResumesAfterAFailureAtAnyStep(t *testing.T) {
	s := newSite(t)
	text := strings.Repeat("a line\n", 80_000)
	for changes := 0; ; changes++ {
		must(t, os.Chmod(s.write("a", text), 0o444))
		tree := &failing{s.tree, changes}
		s.keeper(tree).Pass(t.Context())
		if failed := tree.changes < 0; failed != (s.left() != nil) {
			t.Fatalf("after %d changes, failed is %v and %q is left", changes, failed, s.left())
		}
		s.keeper(s.tree).Pass(t.Context())
		must(t, s.tree.Remove(t.Context(), meta.System, meta.Root, s.expect(map[string]string{"a*": text})["a*"].Name))
		if tree.changes >= 0 {
			return
		}
	}
}

func TestLeavesAnotherUsersLogAlone(t *testing.T) {
	s := newSite(t)
	s.write("a", "secret\n")
	k := s.keeper(s.tree)
	e, err := statEntry(k.bare, "a")
	must(t, err)
	found, err := s.tree.Create(t.Context(), meta.System, meta.Root, k.strayName(e, 1), 0o666)
	must(t, err)
	must(t, s.tree.SetAttr(t.Context(), meta.System, found.Ref, meta.Change{UID: new(uint32(4321))}))
	k.Pass(t.Context())
	s.expect(map[string]string{"a*": "", "a*-2": "secret\n"})
}

func TestEmptiesAProtectedDirectory(t *testing.T) {
	s := newSite(t)
	s.write("a", "one\n")
	k := s.keeper(s.tree)
	if err := Protect(k.bare); err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { must(t, setProtected(k.bare, false)) })
	k.Pass(t.Context())
	s.expect(map[string]string{"a*": "one\n"})
	if err := os.WriteFile(filepath.Join(s.dir, "b"), nil, 0o600); !errors.Is(err, unix.EPERM) {
		t.Errorf("making a file gave %v, and want EPERM", err)
	}
}

func TestNote(t *testing.T) {
	data := t.TempDir()
	note := NodeNote(data)
	expect := func(dir string, want bool) {
		t.Helper()
		if got, err := note.Has(dir); got != want || err != nil {
			t.Errorf("Has(%q) = %v, %v", dir, got, err)
		}
	}
	// Birth times are as coarse as the kernel's tick.
	create := func(path string) {
		time.Sleep(20 * time.Millisecond)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, nil, 0o600))
	}
	top := t.TempDir()
	mountPoint, older, newer := filepath.Join(top, "mnt"), filepath.Join(top, "older"), filepath.Join(top, "newer")
	must(t, os.Mkdir(mountPoint, 0o700))
	create(filepath.Join(older, "sub", "file"))
	expect(mountPoint, false) // The node has never run.
	create(filepath.Join(data, "state.db"))
	create(filepath.Join(mountPoint, "sub", "stray"))
	create(filepath.Join(newer, "file"))
	expect(mountPoint, true)
	expect(older, false)
	expect(newer, false)

	must(t, note.Add(""))
	expect(mountPoint, false)
	must(t, errors.Join(note.Add("/odd\n\xff"), note.Add(older)))
	expect("/odd\n\xff", true)
	expect(older, true)

	must(t, os.WriteFile(note.path, []byte("tlogfs mount points 2\x00"), 0o600))
	if _, err := note.Has(older); err == nil || !strings.Contains(err.Error(), "unknown format version") {
		t.Errorf("a newer note gave %v", err)
	}
}
