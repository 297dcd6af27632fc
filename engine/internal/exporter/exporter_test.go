package exporter_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/exporter"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

type site struct {
	*nodetest.Node
	t     *testing.T
	store string
}

func run(t *testing.T, test func(*site)) {
	t.Helper()
	dir := t.TempDir()
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) { test(&site{n, t, dir}) },
		func(c *node.Config) { c.ArchiveRoots = []string{"file://" + dir} })
}

// export returns the latest snapshot, whose pieces it has opened, and the export's progress.
func (s *site) export(c meta.Caller, dir tlog.ID) (*backup.Snapshot, *exporter.Progress) {
	s.t.Helper()
	var progress exporter.Progress
	result, err := s.Exporter.Export(s.t.Context(), c, dir, "", &progress)
	nodetest.Must(s.t, err)
	at, err := archive.Locate(result.URL)
	nodetest.Must(s.t, err)
	found, err := backup.Find(s.t.Context(), at)
	nodetest.Must(s.t, err)
	snapshot, err := found[0].Check(s.t.Context())
	nodetest.Must(s.t, err)
	return snapshot, &progress
}

func (s *site) glob(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(s.store, "*.tree", pattern))
	nodetest.Must(s.t, err)
	return names
}

func (s *site) wantCopied(want uint64) *backup.Snapshot {
	s.t.Helper()
	snapshot, progress := s.export(meta.System, meta.Root)
	if copied, total := progress.Copied.Load(), progress.Total.Load(); copied != want || total != want {
		s.t.Errorf("%d of %d bytes are copied, and %d should be", copied, total, want)
	}
	return snapshot
}

func describe(snapshot *backup.Snapshot) string {
	var names []string
	for _, f := range snapshot.Files[1:] {
		name := string(f.Path)
		if f.Log != nil {
			name += fmt.Sprintf(":%s:%d-%d", f.Log.State, f.Log.First, f.Log.End)
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func (s *site) wantFiles(snapshot *backup.Snapshot, want string) {
	s.t.Helper()
	if got := describe(snapshot); got != want {
		s.t.Errorf("the snapshot has %q, and should have %q", got, want)
	}
}

func TestOnlyWhatTheStoreLacksIsCopied(t *testing.T) {
	const size = 600_000
	run(t, func(s *site) {
		s.Exporter.PieceBytes = size / 2 // With the room for one more record, a piece has two.
		log := s.Create("a", slices.Repeat([]string{strings.Repeat("x", size)}, 6)...)
		s.wantCopied(6 * size)
		pieces := s.glob("records/*")
		if len(pieces) != 3 || s.wantCopied(0).Number != 1 {
			s.t.Fatalf("the pieces are %v", pieces)
		}

		// An export that was killed leaves no snapshot, and a piece with no manifest.
		nodetest.Must(s.t, os.Remove(s.glob("snapshots/*")[0]))
		nodetest.Must(s.t, os.Remove(filepath.Join(pieces[2], "manifest.json")))
		s.Append(log, "new")
		s.wantCopied(2*size + 3)
		if manifests, dirs := s.glob("records/*/manifest.json"), s.glob("records/*"); len(manifests) != 4 || len(dirs) != 4 {
			s.t.Errorf("the pieces are %v", dirs)
		}

		nodetest.Must(s.t, os.RemoveAll(pieces[1]))
		s.wantCopied(2 * size)
		nodetest.Must(s.t, os.WriteFile(s.glob("snapshots/*")[0], []byte("damaged"), 0o600))
		s.wantFiles(s.wantCopied(0), "a:open:0-7")
	})
}

// meddling calls a function after an export has first learned a log's state.
type meddling struct {
	exporter.Router
	meddle func()
}

func (m meddling) StateAtOpen(ctx context.Context, log tlog.ID) (*logstate.State, error) {
	state, err := m.Router.StateAtOpen(ctx, log)
	m.meddle()
	return state, err
}

func TestChangesUnderAnExport(t *testing.T) {
	for want, meddle := range map[string]func(*site, tlog.ID){
		"a:open:2-2 a.1:closed:0-2": func(s *site, log tlog.ID) { s.Set(log, "rotate", "a.1") },
		"a:open:0-2":                func(s *site, log tlog.ID) { s.Append(log, "later") },
		"b:open:0-2":                func(s *site, _ tlog.ID) { nodetest.Must(s.t, s.Rename("a", "b")) },
		"":                          func(s *site, _ tlog.ID) { nodetest.Must(s.t, s.Remove("a")) },
		"a:open:3-3": func(s *site, log tlog.ID) {
			s.Append(log, "later")
			s.Set(log, "retain.age", "1s")
			time.Sleep(10 * time.Second)
		},
	} {
		run(t, func(s *site) {
			log := s.Create("a", "one", "two")
			s.Exporter.Router = meddling{s.Router, sync.OnceFunc(func() { meddle(s, log) })}
			snapshot, _ := s.export(meta.System, meta.Root)
			s.wantFiles(snapshot, want)
		})
	}
}

func TestAUserExportsOnlyTheirOwn(t *testing.T) {
	run(t, func(s *site) {
		ctx, user := s.t.Context(), meta.Caller{UID: 1234, GID: 1234}
		s.Chmod(meta.Root, 0o777)
		home, err := s.Tree.Mkdir(ctx, user, meta.Root, "home", 0o777)
		nodetest.Must(s.t, err)
		_, err = s.Tree.Create(ctx, user, home.ID, "mine", 0o600, tlog.Position{})
		nodetest.Must(s.t, err)
		_, err = s.Tree.Create(ctx, meta.System, home.ID, "theirs", 0o666, tlog.Position{})
		nodetest.Must(s.t, err)
		private, err := s.Tree.Mkdir(ctx, meta.System, home.ID, "private", 0o711)
		nodetest.Must(s.t, err)
		_, err = s.Tree.Create(ctx, meta.System, private.ID, "secret", 0o666, tlog.Position{})
		nodetest.Must(s.t, err)

		_, err = s.Exporter.Export(ctx, user, meta.Root, "", &exporter.Progress{})
		nodetest.MustFail(s.t, err, errcode.NotPermitted)
		_, err = s.Exporter.Export(ctx, user, home.ID, "file://"+t.TempDir(), &exporter.Progress{})
		nodetest.MustFail(s.t, err, errcode.Denied)
		snapshot, _ := s.export(user, home.ID)
		s.wantFiles(snapshot, "mine:open:0-0")
		if omitted := fmt.Sprint(snapshot.Omitted); len(snapshot.Omitted) != 2 || strings.Contains(omitted, "secret") {
			s.t.Errorf("the snapshot omits %s", omitted)
		}
		if snapshot, _ := s.export(meta.System, home.ID); snapshot.Number != 1 || len(snapshot.Files) != 5 {
			s.t.Errorf("root's backup is not one of its own: %+v", snapshot)
		}
	})
}
