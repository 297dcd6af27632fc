package restore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api"
	"github.com/tlogfs/tlogfs/engine/api/socket"
	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/restore"
)

// site is a node with a small tree in the directory old.
type site struct {
	*testing.T
	socket   string
	node     *client.Client
	backup   backup.Backup
	snapshot *backup.Snapshot
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func newSite(t *testing.T) *site {
	s, dir := &site{T: t}, t.TempDir()
	e, err := engine.Open(t.Context(), engine.Config{DataDir: dir, Logger: slog.New(slog.DiscardHandler)})
	s.check(err)
	t.Cleanup(func() { s.check(e.Close()) })
	s.check(e.Ready(t.Context()))
	s.socket = socket.Path(dir)
	listener, err := socket.Listen(s.socket)
	s.check(err)
	server := api.NewServer(e)
	go func() { _ = server.Serve(listener) }() // A failure shows in the calls.
	t.Cleanup(server.Close)
	s.node, err = client.Dial(t.Context(), client.Config{Socket: s.socket})
	s.check(err)
	t.Cleanup(func() { s.node.Close() })

	_, err = s.node.Path("old").Mkdir(t.Context(), 0o755)
	s.check(err)
	s.write("old/a", "one")
	s.set("old/a", "rotate", "b@json")
	s.write("old/a", "two")
	s.set("old/a", "rotate", "b")
	s.write("old/a", "three")
	s.set("old/a", "pointer.p", "1")
	s.set("old/a", "retain.age", "9d")
	return s
}

func (s *site) write(path, record string) {
	w, err := s.node.Path(path).OpenWriter(s.Context(), client.WriterOptions{Create: true})
	s.check(err)
	s.check(errors.Join(w.Send(s.Context(), []byte(record)), w.Close(s.Context())))
}

func (s *site) set(path, name, value string) {
	s.check(s.node.Path(path).SetXattr(s.Context(), "user.tlog."+name, value))
}

func (s *site) export() {
	result, err := s.node.Path("old").ExportTree(s.Context(), "", nil)
	s.check(err)
	at, err := archive.Locate(result.Url)
	s.check(err)
	found, err := backup.Find(s.Context(), at)
	s.check(err)
	s.backup = found[0]
	s.snapshot, err = s.backup.Read(s.Context(), 0)
	s.check(err)
}

func (s *site) restore(ctx context.Context, dir string) (restore.Report, error) {
	return restore.Tree(ctx, s.backup, s.snapshot, s.node, dir, restore.TreeOptions{})
}

const whole = "a open 2 three p=1 9d; b closed 1 two p=1 ; b@json closed 0 one p=1 ; "

func (s *site) want(dir, want string) {
	s.Helper()
	entries, err := s.node.Path(dir).List(s.Context())
	s.check(err)
	var got string
	for _, e := range entries {
		log := s.node.ID(e.Id)
		reader, err := log.Read(s.Context(), client.View{})
		s.check(err)
		got += fmt.Sprintf("%s %s %d ", e.Name, e.State, e.First)
		for record, err := reader.Next(); !errors.Is(err, io.EOF); record, err = reader.Next() {
			s.check(err)
			got += string(record.Data)
		}
		reader.Close()
		pointer, _ := log.GetXattr(s.Context(), "user.tlog.pointer.p")
		age, _ := log.GetXattr(s.Context(), "user.tlog.retain.age")
		got += fmt.Sprintf(" p=%s %s; ", pointer, age)
	}
	if got != want {
		s.Errorf("%s has\n%s\nand should have\n%s", dir, got, want)
	}
}

// fuse is a context that ends after some calls have begun. Each call asks for the deadline.
type fuse struct {
	context.Context
	cancel context.CancelFunc
	left   atomic.Int64
}

func newFuse(ctx context.Context, calls int64) *fuse {
	f := &fuse{}
	f.Context, f.cancel = context.WithCancel(ctx)
	f.left.Store(calls)
	return f
}

func (f *fuse) Deadline() (time.Time, bool) {
	if f.left.Add(-1) < 0 {
		f.cancel()
	}
	return f.Context.Deadline()
}

func TestARestoreCarriesOnFromAnyStep(t *testing.T) {
	s := newSite(t)
	s.export()
	for calls := int64(0); ; calls += 2 { // Most steps are two calls.
		dir := fmt.Sprint("new", calls)
		_, err := s.restore(newFuse(t.Context(), calls), dir)
		if err == nil {
			t.Logf("a restore takes %d calls", calls)
			break
		}
		// Once the work directory has gone, all but the top directory's mode is in place.
		if _, err := s.restore(t.Context(), dir); err != nil && !strings.Contains(err.Error(), "exist already") {
			t.Fatalf("after %d calls: %v", calls, err)
		}
		s.want(dir, whole)
	}
}

func TestNothingIsReplaced(t *testing.T) {
	s := newSite(t)
	s.export()
	if _, err := s.restore(t.Context(), "old"); !errors.Is(err, errcode.Exists) || !strings.Contains(err.Error(), "3 of the names") {
		t.Errorf("a restore onto its own names gives %v", err)
	}
	s.want("old", whole)
	if _, err := s.restore(t.Context(), "old/a"); !errors.Is(err, errcode.NotDir) {
		t.Errorf("a restore onto a log gives %v", err)
	}

	_, err := s.node.Path("new").Mkdir(t.Context(), 0o711)
	s.check(err)
	s.write("new/other", "mine")
	ctx, cancel := context.WithCancel(t.Context())
	_, err = restore.Tree(ctx, s.backup, s.snapshot, s.node, "new", restore.TreeOptions{Progress: func(uint64) { cancel() }})
	if err == nil {
		t.Fatal("the restore was not interrupted")
	}
	s.write("new/a", "an application has started")
	if _, err := s.restore(t.Context(), "new"); !errors.Is(err, errcode.Exists) {
		t.Errorf("a restore whose name has been taken gives %v", err)
	}
	s.check(s.node.Path("new/a").Rename(t.Context(), "new/z", false))
	report, err := s.restore(t.Context(), "new")
	s.check(err)
	s.want("new", whole+"other open 0 mine p= ; z open 0 an application has started p= ; ")
	if info, err := s.node.Path("new").Stat(t.Context()); err != nil || info.Mode != 0o711 || len(report.Notes) != 1 {
		t.Errorf("the directory is %v, %v, and the report %+v", info, err, report)
	}
}

func TestInheritedSettingsDoNotTouchWhatIsRestored(t *testing.T) {
	s := newSite(t)
	s.export()
	s.set("/", "retain.records", "0")
	s.set("/", "archive-on-close", "default")
	_, err := s.restore(t.Context(), "new")
	s.check(err)
	s.want("new", whole)
	_, err = restore.Tree(t.Context(), s.backup, s.snapshot, s.node, "bare", restore.TreeOptions{NoSettings: true})
	s.check(err)
	s.want("bare", strings.Replace(whole, "9d", "", 1))
	for _, path := range []string{"new", "new/a", "bare/b"} {
		if value, err := s.node.Path(path).GetXattr(t.Context(), "user.tlog.retain.records"); !errors.Is(err, errcode.NoAttribute) {
			t.Errorf("%s has retain.records %q, %v", path, value, err)
		}
	}
}

func TestRetentionIsNotRestoredWithoutItsProtect(t *testing.T) {
	s := newSite(t)
	s.export()
	s.snapshot.Files[1].Settings = map[string]string{"retain.age": "9d", "protect": "a value that is refused"}
	report, err := s.restore(t.Context(), "new")
	s.check(err)
	s.want("new", strings.Replace(whole, "9d", "", 1))
	if len(report.Refusals) != 2 {
		t.Errorf("the report is %+v", report)
	}
}

// mentions counts how often a text is written to it.
type mentions struct {
	text  string
	count atomic.Int64
}

func (m *mentions) Write(p []byte) (int, error) {
	m.count.Add(int64(strings.Count(string(p), m.text)))
	return len(p), nil
}

// tap gives the site a client whose answers are also written to w.
func (s *site) tap(w io.Writer) {
	path := socket.Path(s.TempDir())
	listener, err := socket.Listen(path)
	s.check(err)
	s.Cleanup(func() { listener.Close() })
	server, err := socket.Dial(s.Context(), s.socket)
	s.check(err)
	go func() {
		defer server.Close()
		if conn, err := listener.Accept(); err == nil {
			go func() { _, _ = io.Copy(io.MultiWriter(w, conn), server) }()
			_, _ = io.Copy(server, conn)
		}
	}()
	direct := s.node
	s.Cleanup(func() { direct.Close() })
	s.node, err = client.Dial(s.Context(), client.Config{Socket: path})
	s.check(err)
}

func TestASeriesIsNotListedAtEachRotation(t *testing.T) {
	const rotations = 12
	s := newSite(t)
	s.check(s.node.Path("old/b").Rename(t.Context(), "old/early-log", false))
	for i := range rotations {
		s.set("old/a", "rotate", fmt.Sprint("a.", i))
	}
	s.export()
	early := &mentions{text: "early-log"}
	s.tap(early)
	_, err := s.restore(t.Context(), "new")
	s.check(err)
	if count := early.count.Load(); count == 0 || count >= rotations/2 {
		t.Errorf("the node has named one early log %d times", count)
	}
}
