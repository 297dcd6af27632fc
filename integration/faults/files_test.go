package faults

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// wantRefusal starts a lone node that must exit with one line, which has some text and the way out.
func wantRefusal(t *testing.T, n *cluster.Node, text string) {
	t.Helper()
	cluster.Must(t, n.Spawn())
	if n.Wait() == nil {
		t.Fatal("the node has exited without an error")
	}
	lines := strings.Split(strings.TrimSpace(n.Output()), "\n")
	cluster.WantText(t, lines[len(lines)-1], text)
	cluster.WantText(t, lines[len(lines)-1], "tlogfs recover")
	printed, err := n.CLI("verify", n.Data)
	cluster.WantText(t, errors.Join(errors.New(printed), err), text)
}

func TestALoneNodeRefusesAnOlderOrDamagedTableAndDeletesNothing(t *testing.T) {
	t.Parallel()
	c := stoppedWithRecords(t, 1)
	n := c.Nodes[0]
	table := filepath.Join(n.Data, "state.db")
	older, err := os.ReadFile(table)
	cluster.Must(t, errors.Join(err, n.Start()))
	for i := range 40 {
		cluster.Must(t, cluster.AppendTo(n.Path("log"), numbered(numberedRecords+i)))
	}
	cluster.Must(t, n.Stop())
	latest, err := os.ReadFile(table)
	cluster.Must(t, err)

	for text, content := range map[string][]byte{"state.db is an older copy": older, "state.db is damaged": latest[:9000], "state.db is missing or empty": {}} {
		cluster.Must(t, os.WriteFile(table, content, 0o600))
		wantRefusal(t, n, text)
	}
	cluster.Must(t, errors.Join(os.WriteFile(table, latest, 0o600), n.Start()))
	cluster.Must(t, cluster.Holds(n.Path("log"), numberedRange(0, numberedRecords+40))())
}

func TestALoneNodeThatWasKilledNeedsItsJournal(t *testing.T) {
	t.Parallel()
	n := cluster.ForTest(t, cluster.Config{Nodes: 1}).Nodes[0]
	cluster.Must(t, cluster.AppendTo(n.Path("log"), "record\n"))
	n.Kill()
	for _, name := range []string{"journal.0", "journal.1"} {
		cluster.Must(t, os.Remove(filepath.Join(n.Data, "logs", name)))
	}
	wantRefusal(t, n, "may be lost")
	n.MustCLI(t, "recover", n.Data, "--accept-data-loss")
	n.MustCLI(t, "verify", n.Data)
}

func TestAMemberWhoseLiveSegmentIsRemovedStopsAndThenRejoins(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	n, writer := c.Nodes[0], c.Nodes[1]
	cluster.Must(t, cluster.AppendTo(writer.Path("log"), "first\n"))
	awaitCopies(t, c, writer, "log", 3)
	cluster.Must(t, n.Restart()) // This flushes the journal to the segment.
	cluster.Must(t, os.Remove(segmentsOf(t, n, anyLog)[0]))
	cluster.Must(t, cluster.AppendTo(writer.Path("log"), "second\n"))
	cluster.WantText(t, n.Wait(), "while the node ran")

	cluster.Must(t, n.Start())
	cluster.WantText(t, n.Output(), "set the node's data aside")
	awaitCopies(t, c, writer, "log", 3)
	cluster.Must(t, cluster.Holds(n.Path("log"), "first\nsecond\n")())
	if kept, _ := filepath.Glob(filepath.Join(n.Data, "aside", "*", "state.db")); len(kept) != 1 {
		t.Errorf("it has kept %v", kept)
	}
}
