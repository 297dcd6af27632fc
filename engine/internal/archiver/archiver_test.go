package archiver_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func rootAt(dir string) func(*node.Config) {
	return func(c *node.Config) { c.ArchiveRoots = []string{"file://" + dir} }
}

func awaitArchived(t *testing.T, n *nodetest.Node, log tlog.ID) {
	t.Helper()
	nodetest.Eventually(t, "the log is archived and its segments are freed", func() bool {
		start, _ := n.Store.Log(log).Bounds()
		return n.State(log).Phase == logstate.Archived && start.Record == n.State(log).Next.Record
	})
}

func TestAnArchivedLogIsReadFromItsArchiveEvenOnceDeleted(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a", "one", "two")
		n.Set(log, "archive-on-close", "default")
		n.Set(log, "rotate", "a.1")
		for _, n := range nodes {
			awaitArchived(t, n, log)
			n.WantRecords(log, "one", "two")
		}
		cursor, err := nodes[1].Fetcher.Open(t.Context(), meta.System, log, false)
		nodetest.Must(t, err)
		nodetest.Must(t, n.Remove("a.1"))
		nodetest.Must(t, cursor.Refresh(t.Context()))
		runs, err := cursor.Read(t.Context(), tlog.AtRecord(1))
		nodetest.Must(t, err)
		if string(runs[0].Data) != "two" {
			t.Errorf("read %q", runs[0].Data)
		}
	}, rootAt(t.TempDir()))
}

func TestAFailingJobSaysWhyAndFinishesOnceItCan(t *testing.T) {
	dir := t.TempDir()
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "x")
		destination := filepath.Join(dir, "sub")
		n.Set(log, "archive-on-close", "file://"+destination)
		nodetest.Must(t, os.RemoveAll(destination))
		nodetest.Must(t, os.WriteFile(destination, nil, 0o600))
		n.Chmod(log, 0o444)
		time.Sleep(5 * time.Second)
		if job := n.State(log).ArchiveJob(); !job.Running() || !strings.Contains(job.Error, destination) || n.Archiver.Failures() == 0 {
			t.Fatalf("after %d failures the job is %+v", n.Archiver.Failures(), job)
		}
		nodetest.MustFail(t, n.Remove("a"), errcode.Busy)
		nodetest.Must(t, os.Remove(destination))
		awaitArchived(t, n, log)
		n.WantRecords(log, "x")
	}, rootAt(dir))
}

func TestAnExportHasItsRangeAndLeavesTheLogOpen(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "0", "1", "2")
		n.Set(log, "export", "default from=1")
		n.Append(log, "3")
		nodetest.Eventually(t, "the export ends", func() bool { return !n.State(log).HasRunningJob() })
		job := n.State(log).Jobs[0]
		at, err := archive.Locate(job.URL)
		nodetest.Must(t, err)
		defer func() { nodetest.Must(t, at.Close()) }()
		export, err := archive.Open(t.Context(), at, job.Manifest, archive.NewCache(1<<20))
		nodetest.Must(t, err)
		if d := export.Description(); d.First.Record != 1 || d.End.Record != 3 {
			t.Errorf("the export is %+v", d)
		}
	}, rootAt(t.TempDir()))
}

func TestBadDestinationsAreRefused(t *testing.T) {
	dir := t.TempDir()
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		for url, code := range map[string]errcode.Code{
			"file://" + t.TempDir(): errcode.Denied,
			"file://" + dir + "/" + strings.Repeat("x", archiver.MaxURLBytes): errcode.Invalid,
		} {
			_, err := n.Archiver.CheckDestination(t.Context(), url)
			nodetest.MustFail(t, err, code)
		}
	}, rootAt(dir))
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		_, err := nodes[0].Archiver.CheckDestination(t.Context(), "default") // One node's disk would be the only copy.
		nodetest.MustFail(t, err, errcode.Denied)
	}, func(c *node.Config) { c.DataDir = filepath.Join(dir, c.Name) })
}
