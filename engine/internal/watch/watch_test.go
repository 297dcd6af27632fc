package watch_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/watch"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

var (
	must, mustFail = nodetest.Must, nodetest.MustFail
	user           = meta.Caller{UID: 1000, GID: 1000}
)

func mkdir(t testing.TB, n *nodetest.Node, parent tlog.ID, name string, mode uint32) tlog.ID {
	t.Helper()
	entry, err := n.Tree.Mkdir(t.Context(), meta.System, parent, name, mode)
	must(t, err)
	return entry.ID
}

func move(t *testing.T, n *nodetest.Node, fromDir tlog.ID, from string, toDir tlog.ID, to string) {
	t.Helper()
	must(t, n.Tree.Rename(t.Context(), meta.System, meta.Name{Dir: fromDir, Name: from}, meta.Name{Dir: toDir, Name: to}, false))
}

func feed(t *testing.T, n *nodetest.Node, c meta.Caller, dir tlog.ID, recursive bool) *watch.Feed {
	t.Helper()
	f, err := n.Watchers.Feed(n.Life, c, dir, recursive)
	must(t, err)
	t.Cleanup(f.Close)
	return f
}

// queued returns a feed's events without waiting for any.
func queued(t *testing.T, f *watch.Feed) (lines []string) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	events, _ := f.Next(ctx)
	for _, e := range events {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(e.Kind, " ", e.OldPath, " ", e.Path)), " "))
	}
	return lines
}

func want(t *testing.T, f *watch.Feed, want ...string) {
	t.Helper()
	if got := queued(t, f); !slices.Equal(got, want) {
		t.Errorf("the events are %q, want %q", got, want)
	}
}

func TestEachWatcherHearsWhatItsUserCouldList(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		dir := mkdir(t, n, meta.Root, "dir", 0o755)
		open, private := mkdir(t, n, dir, "open", 0o755), mkdir(t, n, dir, "private", 0o711)
		all, some, shallow := feed(t, n, meta.System, dir, true), feed(t, n, user, dir, true), feed(t, n, user, dir, false)
		log := n.Create("a")
		n.Create("b")
		move(t, n, meta.Root, "a", dir, "a")
		must(t, n.Tree.Rotate(t.Context(), meta.System, log, "a.1"))
		move(t, n, dir, "a.1", open, "old")
		move(t, n, open, "old", private, "secret")
		move(t, n, meta.Root, "b", dir, "a")
		move(t, n, dir, "a", meta.Root, "out")

		begin, end := []string{"created a", "renamed a a.1", "created a"}, []string{"removed a", "created a", "removed a"}
		want(t, all, slices.Concat(begin, []string{"renamed a.1 open/old", "renamed open/old private/secret"}, end)...)
		want(t, some, slices.Concat(begin, []string{"renamed a.1 open/old", "removed open/old"}, end)...)
		want(t, shallow, slices.Concat(begin, []string{"removed a.1"}, end)...)

		_, err := n.Watchers.Feed(n.Life, user, private, false)
		mustFail(t, err, errcode.Denied)
		_, err = n.Watchers.Feed(n.Life, meta.System, log, false)
		mustFail(t, err, errcode.NotDir)
	})
}

func TestAFeedSaysWhyItEnds(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		dir := mkdir(t, n, meta.Root, "dir", 0o755)
		barred, orphaned, stopped := feed(t, n, user, dir, false), feed(t, n, meta.System, dir, false), feed(t, n, user, meta.Root, false)
		n.Chmod(dir, 0o700)
		mkdir(t, n, dir, "secret", 0o755)
		_, err := barred.Next(t.Context())
		mustFail(t, err, errcode.Denied)

		must(t, n.Tree.Rmdir(t.Context(), meta.System, dir, "secret"))
		must(t, n.Tree.Rmdir(t.Context(), meta.System, meta.Root, "dir"))
		want(t, orphaned, "created secret", "removed secret")
		_, err = orphaned.Next(t.Context())
		mustFail(t, err, errcode.Deleted)

		want(t, stopped, "removed dir")
		must(t, n.Close())
		_, err = stopped.Next(t.Context())
		mustFail(t, err, errcode.Unavailable)
	})
}

func creation(n *nodetest.Node, dir tlog.ID) catalog.NameChange {
	return catalog.NameChange{After: append(n.Catalog.Chain(dir), &catalog.Entry{ID: 1 << 40, Parent: dir, Name: "x"})}
}

func TestAFeedSaysWhenItHasMissedChanges(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		f := feed(t, n, user, meta.Root, false)
		const changes = 20_000
		for range changes {
			n.Watchers.NameChanged(creation(n, meta.Root))
		}
		if got := queued(t, f); len(got) > changes/2 || slices.Index(got, "missed") != len(got)-1 {
			t.Errorf("%d events were queued, and the first that says missed is number %d", len(got), slices.Index(got, "missed"))
		}
		snapshot := n.Catalog.Snapshot()
		n.Create("next")
		want(t, f, "created next")

		behind := catalog.New(nil, func() {})
		hub := watch.New(behind)
		behind.Watcher = hub
		must(t, behind.Restore(snapshot))
		f, err := hub.Feed(n.Life, user, meta.Root, false)
		must(t, err)
		defer f.Close()
		must(t, behind.Restore(n.Catalog.Snapshot()))
		want(t, f, "missed", "created next")
	})
}

func TestAStoppedWatcherLeavesTheOthers(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		first, second := feed(t, n, user, meta.Root, false), feed(t, n, user, meta.Root, false)
		first.Close()
		n.Create("log")
		synctest.Wait()
		want(t, first)
		want(t, second, "created log")
	})
}

// BenchmarkIdleWatchers is a change of names and an append, beside watchers of other directories.
func BenchmarkIdleWatchers(b *testing.B) {
	for _, count := range []int{0, 500} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			n := nodetest.Start(b)
			for i := range count {
				dir := mkdir(b, n, meta.Root, fmt.Sprint(i), 0o755)
				n.Watchers.Add(watch.Subscription{Dir: dir, NameChanged: func(meta.NameChange) {}, Grew: func([]tlog.ID) {}})
			}
			change, grown := creation(n, meta.Root), []tlog.ID{n.Create("log")}
			for b.Loop() {
				n.Watchers.NameChanged(change)
				n.Watchers.Grew(grown, grown)
			}
		})
	}
}
