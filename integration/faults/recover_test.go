package faults

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// startRecovered starts a survivor without peers, as `recover` instructs. The node keeps its address, so that others can join.
func startRecovered(t *testing.T, n *cluster.Node) {
	t.Helper()
	n.Unlisted = true
	cluster.WantText(t, n.Start(), "unmount it first")
	unmount(t, n)
	cluster.Must(t, n.Start())
}

func growAgain(t *testing.T, c *cluster.Cluster, survivor *cluster.Node, logs map[string]string) {
	t.Helper()
	for _, n := range c.Others(survivor)[:2] {
		n.JoinAddress = survivor.Address()
		unmount(t, n)
		cluster.Must(t, errors.Join(n.Wipe(), n.Start()))
	}
	awaitAllCopies(t, c, survivor, logs)
	awaitVoters(t, survivor, 3)
	survivor.Kill()
	n := c.Others(survivor)[0]
	for name, text := range logs {
		cluster.Must(t, cluster.Holds(n.Path(name), text)())
		// The new replicas were filled with entries from before the recovery, and must still agree with it.
		if state := cluster.Attr(t, n.Path(name), "state"); state != "closed" && name != "new" {
			t.Errorf("%s is %s", name, state)
		}
	}
	cluster.Must(t, cluster.AppendTo(n.Path("after"), "text"))
}

func TestRecoverFromOneSurvivor(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: smallSegments})
	survivor, old := c.Nodes[2], c.Nodes[0]
	logs := idleLogs(t, old, 4)
	cluster.Must(t, os.Mkdir(old.Path("dir"), 0o750))
	makeLog(t, old.Path("dir", "consumed"), "pointer.p=start")
	logs[filepath.Join("dir", "consumed")] = ""
	awaitAllCopies(t, c, survivor, logs)
	_, err := survivor.CLI("recover", survivor.Data, "--accept-data-loss")
	cluster.WantText(t, err, "in use")
	survivor.Kill()
	cluster.Must(t, errors.Join(cluster.AppendTo(old.Path("idle1"), "lost\n"), cluster.AppendTo(old.Path("lost"), "lost\n")))
	for _, n := range c.Others(survivor) {
		n.Kill()
	}

	plan, err := survivor.CLI("recover", survivor.Data)
	cluster.WantText(t, err, "--accept-data-loss")
	cluster.WantText(t, plan, `idle1": closed with records up to 3: later ones may have been acknowledged`)
	if strings.Contains(plan, "idle0") {
		t.Errorf("nothing is uncertain about a closed log:\n%s", plan)
	}
	cluster.WantText(t, survivor.MustCLI(t, "recover", survivor.Data, "--accept-data-loss"), plan)
	// Running it again must be harmless, because that is what follows an interruption.
	survivor.MustCLI(t, "recover", survivor.Data, "--accept-data-loss")
	survivor.MustCLI(t, "verify", survivor.Data)
	cluster.WantText(t, survivor.Start(), "without --peers")

	startRecovered(t, survivor)
	for name, text := range logs {
		cluster.Must(t, cluster.Holds(survivor.Path(name), text)())
		cluster.WantError(t, "append to "+name, cluster.AppendTo(survivor.Path(name), "more"), syscall.EPERM)
	}
	cluster.Must(t, cluster.AttrIs(survivor.Path("dir", "consumed"), "pointer.p", "0")())
	cluster.Must(t, cluster.AppendTo(survivor.Path("new"), "new\n"))
	logs["new"] = "new\n"

	cluster.Must(t, old.Spawn())
	cluster.Must(t, old.WaitOutput("belongs to cluster"))
	old.Kill()
	growAgain(t, c, survivor, logs)
}

func TestRecoverTakesTheBestOfSeveralSurvivors(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 5, Args: smallSegments})
	survivor, other := c.Nodes[0], c.Nodes[4]
	logs := idleLogs(t, survivor, 10)
	cluster.Must(t, os.Mkdir(survivor.Path("five"), 0o755))
	cluster.SetAttrs(t, survivor.Path("five"), "replicas=5")
	cluster.Must(t, cluster.AppendTo(survivor.Path("five/behind"), "early\n"))
	awaitAllCopies(t, c, survivor, logs)
	awaitCopies(t, c, survivor, "five/behind", 5)
	var lost []string
	for name := range logs {
		if nodes := cluster.Attr(t, survivor.Path(name), "nodes"); !strings.Contains(nodes, survivor.Name) && !strings.Contains(nodes, other.Name) {
			lost = append(lost, name)
			delete(logs, name)
		}
	}
	if len(lost) == 0 {
		t.Fatal("the test needs a log that neither survivor has")
	}

	// The node that is recovered misses a name, a deletion and some records.
	cluster.Must(t, cluster.AppendTo(other.Path("five/deleted"), "text"))
	awaitCopies(t, c, survivor, "five/deleted", 5)
	survivor.Kill()
	cluster.Must(t, errors.Join(cluster.AppendTo(other.Path("five/behind"), "late\n"), cluster.AppendTo(other.Path("five/unseen"), "text"), os.Remove(other.Path("five/deleted"))))
	for name, text := range map[string]string{"five/behind": "early\nlate\n", "five/unseen": "text"} {
		cluster.Eventually(t, cluster.Holds(other.Path(name+"@local"), text))
		logs[name] = text
	}
	makeLog(t, other.Path("five/trimmed"), "retain.records=1")
	// A chunk fills a segment.
	chunk := strings.Repeat("x", 9<<10)
	cluster.Must(t, errors.Join(cluster.AppendTo(other.Path("five/trimmed"), chunk), cluster.AppendTo(other.Path("five/trimmed"), "kept")))
	logs["five/trimmed"] = "kept"
	cluster.Eventually(t, cluster.Holds(other.Path("five/trimmed@local"), "kept"))
	cluster.Eventually(t, segmentsLack(t, other, chunk))
	for _, n := range c.Others(survivor) {
		n.Kill()
	}

	printed := survivor.MustCLI(t, "recover", survivor.Data, "--from", other.Data, "--accept-data-loss")
	startRecovered(t, survivor)
	for _, name := range append(lost, "five/deleted") {
		_, err := os.Stat(survivor.Path(name))
		cluster.WantError(t, name, err, fs.ErrNotExist)
	}
	for _, name := range lost {
		cluster.WantText(t, printed, name+`": lost`)
	}
	growAgain(t, c, survivor, logs)
}

func TestRecoverRepairsDamageFromOtherSurvivorsAndNamesTheRest(t *testing.T) {
	t.Parallel()
	const repairable, beyondRepair = 10, 70
	c := stoppedWithRecords(t, 3)
	survivor, other := c.Nodes[0], c.Nodes[1]
	repaired := flipBit(t, survivor, anyLog, numbered(repairable))
	flipBit(t, survivor, anyLog, numbered(beyondRepair))
	flipBit(t, other, anyLog, numbered(beyondRepair))

	plan, _ := survivor.CLI("recover", survivor.Data, "--from", other.Data)
	// The plan names the other node's copy too if a leadership transfer left it one entry ahead, because that copy is then tried first.
	found := unreadableRecords.FindAllStringSubmatch(plan, -1)
	elsewhere := slices.ContainsFunc(found, func(match []string) bool { return match[1] != strconv.Itoa(beyondRepair) })
	if len(found) == 0 || elsewhere || repaired() == nil {
		t.Fatalf("the plan has changed something, or does not name just the damage that will stay:\n%s", plan)
	}
	cluster.WantText(t, survivor.MustCLI(t, "recover", survivor.Data, "--from", other.Data, "--accept-data-loss"), plan)
	startRecovered(t, survivor)
	data, err := os.ReadFile(survivor.Path("log"))
	cluster.WantError(t, "reading", err, syscall.EIO)
	if string(data) != numberedRange(0, beyondRepair) {
		t.Errorf("got %d bytes before the error", len(data))
	}
	cluster.Must(t, cluster.Holds(survivor.Path("other"), "other")())
}
