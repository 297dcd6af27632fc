package names_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func write(t *testing.T, w *appender.Writer, data string) error {
	return w.Write(t.Context(), appender.Write{Data: []byte(data)})
}

func TestAWriterOnAnyNodeProtectsOnlyTheNameThatItOpened(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a")
		n.Create("other")
		nodes[1].OpenWriter(log)
		nodetest.MustFail(t, n.Remove("a"), errcode.Busy)
		nodetest.MustFail(t, n.Rename("other", "a"), errcode.Busy)
		n.Set(log, "rotate", "a.1")
		nodetest.Must(t, n.Remove("a.1"))
		nodetest.MustFail(t, n.Remove("a"), errcode.Busy)
		nodetest.Must(t, n.Rename("a", "b"))
		nodetest.Must(t, n.Remove("b"))
	})
}

func TestOfAnOpenAndARemovalThatRaceAtMostOneSucceeds(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		for i := range 30 {
			name := fmt.Sprint(i)
			log := nodes[0].Create(name)
			var removal error
			var removing sync.WaitGroup
			removing.Go(func() { removal = nodes[0].Remove(name) })
			for range i { // Each of these takes a round trip, so the open meets each step of the removal.
				nodetest.Must(t, nodes[1].Router.SyncCatalog(t.Context()))
			}
			w, err := nodes[1].Appender.Open(t.Context(), meta.System, log, appender.Options{})
			removing.Wait()
			if err != nil {
				nodetest.MustFail(t, err, errcode.Deleted)
				continue
			}
			nodetest.MustFail(t, removal, errcode.Busy)
			nodetest.Must(t, write(t, w, "kept"))
		}
	})
}

func TestADeletedLogIsPurgedAfterItsLastReaderOrTheIdleTime(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		closed, idle, unread := n.Create("closed", "x"), n.Create("idle", "x"), n.Create("unread", "x")
		n.Set(idle, "retain.idle-reader", "20s")
		cursor, err := nodes[1].Fetcher.Open(t.Context(), meta.System, closed, false)
		nodetest.Must(t, err)
		_, err = nodes[2].Fetcher.Open(t.Context(), meta.System, idle, false)
		nodetest.Must(t, err)
		nodetest.Must(t, n.Rename("unread", "closed"))
		nodetest.Must(t, n.Remove("closed"))
		nodetest.Must(t, n.Remove("idle"))
		_, err = n.Tree.Stat(t.Context(), idle)
		nodetest.MustFail(t, err, errcode.Deleted)

		wantKept := func(after time.Duration, want map[tlog.ID]bool) {
			t.Helper()
			time.Sleep(after)
			for _, n := range nodes {
				for log, kept := range want {
					if n.HasReplica(log) != kept {
						t.Fatalf("%s has log %d: %v", n.Config.Name, log, !kept)
					}
				}
			}
		}
		wantKept(10*time.Second, map[tlog.ID]bool{closed: true, idle: true, unread: false})
		cursor.Close()
		wantKept(3*time.Second, map[tlog.ID]bool{closed: false, idle: true})
		wantKept(12*time.Second, map[tlog.ID]bool{idle: false})
	})
}

func TestARemovalWhoseNodeDiedStandsOnlyIfTheLogTookItsStep(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		begin := func(name string) (tlog.ID, uint64) {
			log := n.Create(name, "x")
			intent, err := n.Router.ChangeCatalog(t.Context(), &catalog.Op{Remove: &catalog.Removal{Seen: n.Catalog.Child(meta.Root, name).Seen()}})
			nodetest.Must(t, err)
			return log, intent
		}
		begin("spared")
		deleted, intent := begin("deleted")
		_, err := n.Router.ChangeLog(t.Context(), deleted, &logstate.Op{Intent: &logstate.IntentStep{ID: intent, Delete: true}})
		nodetest.Must(t, err)

		n.WantRecords(n.Lookup("spared"), "x")
		_, err = n.Tree.Lookup(t.Context(), meta.System, meta.Root, "deleted")
		nodetest.MustFail(t, err, errcode.NotFound)
		nodetest.Eventually(t, "the log is purged", func() bool { return !n.HasReplica(deleted) })
	})
}

func TestRotatingAClosedLogGivesItsNameTheOldModeAndWorksOnce(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		old := n.Create("a", "before")
		n.Chmod(old, 0o664)
		n.Chmod(old, 0o444)
		nodetest.MustFail(t, n.Tree.Rotate(t.Context(), meta.Caller{UID: 7}, old, "a.1"), errcode.NotPermitted)
		n.Set(old, "rotate", "a.1")
		if mode := n.State(n.Lookup("a")).Attrs.Mode; mode != 0o664 {
			t.Errorf("the successor has mode %o", mode)
		}
		n.Append(n.Lookup("a"), "after")
		n.WantRecords(n.Lookup("a.1"), "before")
		nodetest.MustFail(t, n.Tree.Rotate(t.Context(), meta.System, old, "a.2"), errcode.NotPermitted)
	})
}

func TestNothingOfVersion2IsStoredWhileOneNodeLacksIt(t *testing.T) {
	oldThirdNode := func(c *node.Config) {
		if c.Name == "n3" {
			c.Build.Version = 1
		}
	}
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a")
		n.Set(log, "framing", "lines")
		n.Append(log, "unfinished")
		if n.State(log).OpenLine != 0 {
			t.Error("the log remembers an unfinished line")
		}
		n.Set(log, "rotate", "a.1")
		n.Chmod(n.Lookup("a"), 0o444)
		nodetest.MustFail(t, n.Tree.Rotate(t.Context(), meta.System, n.Lookup("a"), "a.2"), errcode.Unsupported)
		for name, value := range map[string]string{"framing": "write", "on-failure": "close", "retain.idle-reader": "1m"} {
			change := meta.XattrChange{Name: meta.ControlPrefix + name, Value: value}
			nodetest.MustFail(t, n.Attrs.ChangeXattr(t.Context(), meta.System, log, change), errcode.Unsupported)
		}
		if n.Catalog.Child(meta.Root, "a.1").Rotated || n.State(log).OpenMode != 0 {
			t.Error("the rotation has left a mark")
		}
		_, err := n.Fetcher.Open(t.Context(), meta.System, log, false)
		nodetest.Must(t, err)
		nodetest.Must(t, n.Remove("a.1"))
		if len(n.Catalog.UnlinkedLogs()) > 0 {
			t.Error("the log is kept for its reader")
		}
	}, oldThirdNode)
}

func TestOnlyWritersWhomItsModeAllowsMoveToASuccessor(t *testing.T) {
	for closedMode, want := range map[uint32][]string{0o444: {"other", "owner"}, 0o400: {"owner"}} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			log := n.Create("a")
			n.Chmod(log, 0o666)
			n.Set(log, "ack", "pipelined")
			owner := n.OpenWriter(log)
			other, err := n.Appender.Open(t.Context(), meta.Caller{UID: 2001, GID: 2001}, log, appender.Options{})
			nodetest.Must(t, err)
			n.Chmod(log, closedMode)
			n.Set(log, "rotate", "a.1")
			nodetest.Must(t, errors.Join(write(t, other, "other"), write(t, owner, "owner"), owner.Sync(t.Context())))
			if err := other.Sync(t.Context()); errors.Is(err, errcode.Denied) != (len(want) == 1) {
				t.Errorf("after mode %o the other user gets %v", closedMode, err)
			}
			n.WantRecords(n.Lookup("a"), want...)
		})
	}
}
