package policy_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func wantPhase(t *testing.T, n *nodetest.Node, log tlog.ID, after time.Duration, want logstate.Phase) {
	t.Helper()
	time.Sleep(after)
	if got := n.State(log).Phase; got != want {
		t.Fatalf("the log is %v, and should be %v", got, want)
	}
}

func TestALogStaysThenIsArchivedThenExpiresWithItsArchive(t *testing.T) {
	dir := t.TempDir()
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		setAll(t, n, meta.Root, "archive-on-close=default archive.after=20s expire.after=60s")
		log := n.Create("a", "one\n")
		_, err := n.Attrs.Export(t.Context(), meta.System, log, "", nil)
		nodetest.Must(t, err)
		time.Sleep(10 * time.Second)
		n.Set(log, "rotate", "b")
		wantPhase(t, n, log, 19*time.Second, logstate.Closed)
		wantPhase(t, n, log, 2*time.Second, logstate.Archived)
		wantNames(t, n, 28*time.Second, "a b")
		if got := countArchives(t, dir); got != 2 {
			t.Errorf("the root has %d entries", got)
		}
		wantNames(t, n, 3*time.Second, "a")
		if got := countArchives(t, dir); got != 1 || nodes[2].HasReplica(log) {
			t.Errorf("the root has %d entries, and should have only the export; a replica is left: %v", got, nodes[2].HasReplica(log))
		}
		wantNames(t, n, time.Hour/10, "a") // An open log never expires.
	}, rootAt(dir))
}

func TestAPointerHoldsExpiryBack(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		setAll(t, n, n.Create("a"), "expire.after=10s pointer.p=start")
		for _, name := range []string{"b", "c", "d", "e"} {
			n.Append(n.Lookup("a"), "1\n", "2\n")
			n.Set(n.Lookup("a"), "rotate", name)
		}
		wantNames(t, n, time.Minute, "a b c d e")
		n.Set(n.Lookup("a"), "pointer.p", "7")
		wantNames(t, n, 10*time.Second, "a e")
		setAll(t, n, n.Lookup("a"), "pointer.p")
		wantNames(t, n, 10*time.Second, "a")
	})
}

func TestProtectHoldsExpiryBack(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		a, b := n.Create("a", "x"), n.Create("b", "x")
		setAll(t, n, a, "expire.after=10s protect=1m")
		setAll(t, n, b, "expire.after=10s protect=until-archived")
		n.Chmod(a, 0o444)
		n.Chmod(b, 0o444)
		wantNames(t, n, 59*time.Second, "a b")
		wantNames(t, n, 2*time.Second, "b")
		n.Set(b, "archive", "default")
		wantNames(t, n, 2*time.Second, "")
	}, rootAt(t.TempDir()))
}

// archiveToExpire makes an archived log that expires in 10 s, and returns the directory of its archive.
func archiveToExpire(t *testing.T, n *nodetest.Node) (tlog.ID, string) {
	log := n.Create("a", "x")
	setAll(t, n, log, "archive-on-close=default expire.after=10s")
	n.Chmod(log, 0o444)
	wantPhase(t, n, log, time.Second, logstate.Archived)
	return log, strings.TrimPrefix(n.State(log).ArchiveJob().URL, "file://")
}

func TestAnExpiryThatStopsHalfWayIsFinishedAfterARestart(t *testing.T) {
	dir := t.TempDir()
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log, archive := archiveToExpire(t, n)
		_, err := n.Fetcher.Open(t.Context(), meta.System, log, false) // A reader keeps the archive.
		nodetest.Must(t, err)
		wantNames(t, n, 20*time.Second, "")
		nodetest.Must(t, os.Remove(filepath.Join(archive, "manifest.json"))) // A deletion begins so.
		restart(t, n, 0)
		nodetest.Eventually(t, "nothing is left", func() bool { return countArchives(t, dir) == 0 && !n.HasReplica(log) })
	}, rootAt(dir))
}

func TestExpiryLeavesAnotherLogsArchive(t *testing.T) {
	dir := t.TempDir()
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log, archive := archiveToExpire(t, n)
		other := n.Create("b", "y")
		setAll(t, n, other, "archive-on-close=default")
		n.Chmod(other, 0o444)
		wantPhase(t, n, other, time.Second, logstate.Archived)
		nodetest.Must(t, os.RemoveAll(archive))
		nodetest.Must(t, os.CopyFS(archive, os.DirFS(strings.TrimPrefix(n.State(other).ArchiveJob().URL, "file://"))))
		wantNames(t, n, 20*time.Second, "b")
		if got := countArchives(t, dir); got != 2 || n.HasReplica(log) {
			t.Errorf("the root has %d entries; the replica is left: %v", got, n.HasReplica(log))
		}
	}, rootAt(dir))
}

func TestExpiryWarnsOfAnArchiveThatItDoesNotFind(t *testing.T) {
	messages, err := os.Create(filepath.Join(t.TempDir(), "messages"))
	nodetest.Must(t, err)
	defer messages.Close()
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log, archive := archiveToExpire(t, n)
		nodetest.Must(t, os.RemoveAll(archive)) // So it looks to a node that does not share the root.
		wantNames(t, n, 20*time.Second, "")
		logged, err := os.ReadFile(messages.Name())
		nodetest.Must(t, err)
		if _, rest, _ := strings.Cut(string(logged), "archive rm"); !strings.Contains(rest, archive) || n.HasReplica(log) {
			t.Errorf("the replica is left: %v; the daemon's log has:\n%s", n.HasReplica(log), logged)
		}
	}, rootAt(t.TempDir()), func(c *node.Config) { c.Logger = slog.New(slog.NewTextHandler(messages, nil)) })
}

func TestAWrongClockOnAMinorityRemovesNothing(t *testing.T) {
	nodetest.Run(t, 5, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		time.Sleep(time.Second)
		closed, open := n.Create("a", "x"), n.Create("b", "x")
		setAll(t, n, closed, "expire.after=1m")
		setAll(t, n, open, "retain.age=1m protect=1m")
		n.Chmod(closed, 0o444)
		wantNames(t, n, 55*time.Second, "a b")
		n.WantRecords(open, "x")
		if n.Remove("b") == nil {
			t.Error("a protected log was removed")
		}
		wantNames(t, n, 10*time.Second, "b")
		n.WantRecords(open)
	}, skew(1000*time.Hour, "n1", "n2"))
}
