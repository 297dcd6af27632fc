package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func nodesSeenBy(t *testing.T, n *cluster.Node) []cluster.Member {
	t.Helper()
	nodes, err := n.Members()
	cluster.Must(t, err)
	return nodes
}

// awaitHealth waits until every node reports this health for every node.
func awaitHealth(t *testing.T, c *cluster.Cluster, health string) {
	t.Helper()
	for _, n := range c.Nodes {
		cluster.Eventually(t, func() error {
			if nodes := nodesSeenBy(t, n); slices.ContainsFunc(nodes, func(node cluster.Member) bool { return node.Health != health }) {
				return fmt.Errorf("%s sees the nodes as %+v", n.Name, nodes)
			}
			return nil
		})
	}
}

// awaitVoters waits until the cluster is this many nodes, all up and with a vote in the catalogue.
func awaitVoters(t *testing.T, via *cluster.Node, count int) {
	t.Helper()
	cluster.Eventually(t, func() error {
		nodes := nodesSeenBy(t, via)
		if len(nodes) != count || slices.ContainsFunc(nodes, func(n cluster.Member) bool { return n.Health != "up" || n.Catalogue == "learner" }) {
			return fmt.Errorf("the nodes are %+v", nodes)
		}
		return nil
	})
}

// idleLogs makes logs of a few segments each, half of them closed, and returns their texts by name.
func idleLogs(t *testing.T, n *cluster.Node, count int) map[string]string {
	t.Helper()
	logs := map[string]string{}
	for i := range count {
		name := fmt.Sprint("idle", i)
		for line := range 4 {
			text := strings.Repeat(fmt.Sprintln(name, line), 500)
			cluster.Must(t, cluster.AppendTo(n.Path(name), text))
			logs[name] += text
		}
		if i%2 == 0 {
			cluster.Must(t, os.Chmod(n.Path(name), 0o444))
		}
	}
	return logs
}

func awaitAllCopies(t *testing.T, c *cluster.Cluster, via *cluster.Node, logs map[string]string, notOn ...*cluster.Node) {
	t.Helper()
	for name, text := range logs {
		awaitCopies(t, c, via, name, 3, notOn...)
		cluster.Must(t, cluster.Holds(via.Path(name), text)())
	}
}

func stopAndVerify(t *testing.T, nodes ...*cluster.Node) {
	t.Helper()
	for _, n := range nodes {
		cluster.Must(t, n.Stop())
		n.MustCLI(t, "verify", n.Data)
	}
}

var smallSegments = []string{"--segment-size=8KiB"}

func TestRemoveOneOfFiveAndWipeAnotherUnderLoad(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 5, Args: smallSegments})
	wiped := c.Nodes[0]
	removed := c.Nodes[1]
	n := c.Nodes[2]
	logs := idleLogs(t, n, 20)
	busy := []string{"a", "b", "c"}
	for _, name := range busy {
		makeLog(t, n.Path(name))
	}
	l := startLoad(t, c.Nodes[2:], busy...)
	l.progress()

	n.MustCLI(t, "node", "remove", removed.Name, "--timeout=1m")
	cluster.WantText(t, removed.Wait(), "removed from the cluster")
	wiped.Kill()
	cluster.Must(t, errors.Join(wiped.Wipe(), wiped.Start()))
	awaitAllCopies(t, c, n, logs, removed)
	l.progress()

	l.finish(c.Others(removed))
	if l.failedWrites.Load() > 0 {
		t.Errorf("%d writes failed", l.failedWrites.Load())
	}
	for _, name := range busy {
		awaitCopies(t, c, wiped, name, 3, removed)
	}
	awaitVoters(t, n, 4)

	cluster.Must(t, removed.Spawn())
	cluster.WantText(t, removed.Wait(), "removed from the cluster")
	stopAndVerify(t, c.Others(removed)...)
}

func TestALostNodeIsRebuiltElsewhereAndCanBeRemoved(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 4, Args: append([]string{"--failure-grace=2s"}, smallSegments...)})
	lost, n := c.Nodes[0], c.Nodes[1]
	logs := idleLogs(t, lost, 12)
	lost.Kill()
	awaitAllCopies(t, c, n, logs, lost)
	n.MustCLI(t, "node", "remove", lost.Name, "--timeout=1m")
	awaitVoters(t, n, 3)
}

func TestASingleNodeGrowsIntoACluster(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Args: smallSegments})
	first := c.Nodes[0]
	logs := idleLogs(t, first, 6)
	// One log is trimmed, and one is archived where only the first node can read it.
	cluster.SetAttrs(t, first.Path("idle1"), "retain.records=1")
	cluster.SetAttrs(t, first.Path("idle0"), "archive=")
	first.MustCLI(t, "wait", first.Path("idle0"), "archived", "--timeout=1m")
	cluster.Eventually(t, cluster.AttrIs(first.Path("idle1"), "first", "3"))
	logs["idle1"] = logs["idle1"][len(logs["idle1"])/4*3:]
	archived := logs["idle0"]
	delete(logs, "idle0")

	first.Standalone = false
	cluster.Must(t, first.Restart())
	for range 2 {
		_, err := c.Join(first)
		cluster.Must(t, err)
	}
	awaitAllCopies(t, c, first, logs)
	cluster.Eventually(t, cluster.Replicated(first.Path("idle0"), 3))
	awaitVoters(t, first, 3)
	cluster.Must(t, cluster.Holds(c.Nodes[2].Path("idle0"), archived)())
	// A cluster refuses new archives in the first node's own directory. The old archive stays readable once a shared root is added.
	cluster.WantError(t, "archiving", cluster.SetAttr(first.Path("idle2"), "archive", ""), syscall.EACCES)
	cluster.WantText(t, cluster.Attr(t, first.Path("idle2"), "error"), "without --archive-root")
	first.Args = append(first.Args, "--archive-root=file://"+filepath.Join(c.Dir, "shared"), "--archive-root=file://"+filepath.Join(first.Data, "archive"))
	cluster.Must(t, first.Restart())
	cluster.Eventually(t, cluster.Holds(c.Nodes[1].Path("idle0"), archived))

	first.Kill()
	cluster.Must(t, errors.Join(cluster.AppendTo(c.Nodes[1].Path("idle3"), "more\n"), cluster.AppendTo(c.Nodes[1].Path("new"), "")))
	cluster.Must(t, cluster.Holds(c.Nodes[2].Path("idle3"), logs["idle3"]+"more\n")())

	first.Standalone = true
	cluster.WantText(t, first.Start(), "a member of a cluster")

	// The wiped node's command line names no other node, but it must still rejoin rather than found a new cluster.
	first.Standalone, logs["idle3"] = false, logs["idle3"]+"more\n"
	// The second time, the wiped node is the newest member, which the others dial less often.
	for range 2 {
		cluster.Must(t, errors.Join(first.Wipe(), first.Start()))
		awaitAllCopies(t, c, first, logs)
		awaitVoters(t, first, 3)
		first.Kill()
	}
}

func TestDrainMovesReplicasAndClosesNothing(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: smallSegments})
	drained := c.Nodes[0]
	logs := idleLogs(t, drained, 10)
	makeLog(t, drained.Path("busy"))
	_, err := drained.CLI("node", "drain", drained.Name)
	cluster.WantText(t, err, "no other node can take")

	_, err = c.Join(c.Nodes[1])
	cluster.Must(t, err)
	l := startLoad(t, c.Nodes[:2], "busy")
	l.progress()
	drained.MustCLI(t, "node", "drain", drained.Name, "--timeout=1m")
	cluster.Must(t, cluster.AppendTo(drained.Path("later"), "text"))
	logs["later"] = "text"
	awaitAllCopies(t, c, drained, logs, drained)
	l.finish(c.Nodes)
	if l.failedWrites.Load() > 0 {
		t.Errorf("%d writes failed", l.failedWrites.Load())
	}
	cluster.Eventually(t, func() error {
		if left := segmentsOf(t, drained, anyLog); len(left) > 0 {
			return fmt.Errorf("the drained node still has %v", left)
		}
		return nil
	})

	drained.MustCLI(t, "node", "resume", drained.Name)
	makeLog(t, drained.Path("resumed"))
	cluster.WantText(t, cluster.Attr(t, drained.Path("resumed"), "nodes"), drained.Name)
}

func TestReplacingANodeDuringAPartitionMakesNoSecondHistory(t *testing.T) {
	t.Parallel()
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 3, Args: []string{"--write-timeout=2s"}})
	w := newNetwork(t, c)
	cluster.Must(t, c.Start())
	wiped := c.Nodes[0]
	stale := c.Nodes[1]
	current := c.Nodes[2]
	makeLog(t, wiped.Path("log"))
	l := startLoad(t, c.Nodes, "log")
	l.progress()

	// Records are now on two nodes only. One of those is wiped, and then can reach only the node that lacks them.
	cluster.Must(t, w.isolate(stale))
	l.progress()
	cluster.Eventually(t, func() error { return cluster.AppendTo(wiped.Path("made"), "") })
	wiped.Kill()
	cluster.Must(t, errors.Join(w.isolate(current), wiped.Wipe(), w.rejoin(stale, wiped), wiped.Spawn()))
	cluster.Must(t, wiped.WaitOutput("refused by "+stale.Name))
	if err := cluster.AppendTo(stale.Path("fork"), "x"); err == nil || strings.Contains(wiped.Output(), "tlogfs ready") {
		t.Fatal("a stale node and an empty one made a quorum")
	}

	cluster.Must(t, errors.Join(w.heal(), wiped.WaitReady()))
	l.finish(c.Nodes)
	awaitCopies(t, c, wiped, "log", 3)
	awaitCopies(t, c, wiped, "made", 3)
}

// A wiped majority must wait for an operator, and not found a cluster that has forgotten everything.
func TestAWipedMajorityDoesNotStartAfresh(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	cluster.Must(t, cluster.AppendTo(c.Nodes[2].Path("log"), "kept\n"))
	awaitCopies(t, c, c.Nodes[2], "log", 3)
	for _, n := range c.Nodes[:2] {
		n.Kill()
	}
	for _, n := range c.Nodes[:2] {
		cluster.Must(t, errors.Join(n.Wipe(), n.Spawn()))
	}
	for _, n := range c.Nodes[:2] {
		cluster.Must(t, n.WaitOutput("no quorum"))
		if strings.Contains(n.Output(), "tlogfs ready") {
			t.Fatalf("%s has started", n.Name)
		}
	}
	cluster.Must(t, cluster.Holds(c.Nodes[2].Path("log@local"), "kept\n")())
}

func TestAReplicaBehindATrimCatchesUp(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: smallSegments})
	away, n := c.Nodes[0], c.Nodes[1]
	makeLog(t, n.Path("log"), "retain.records=10")
	awaitCopies(t, c, n, "log", 3)
	cluster.Must(t, away.Stop())
	for i := range 100 {
		cluster.Must(t, cluster.AppendTo(n.Path("log"), strings.Repeat(fmt.Sprintln(i), 500)))
	}
	awaitFewSegments := func(n *cluster.Node) {
		cluster.Eventually(t, func() error {
			if segments := segmentsOf(t, n, anyLog); len(segments) > 4 {
				return fmt.Errorf("%s has %d segments", n.Name, len(segments))
			}
			return nil
		})
	}
	awaitFewSegments(n)
	awaitFewSegments(c.Nodes[2])
	cluster.Must(t, away.Start())
	awaitCopies(t, c, n, "log", 3)
	awaitFewSegments(away)
	stopAndVerify(t, away)
}

func TestALogThatLostItsMajorityCanBeCopiedOutAndRemoved(t *testing.T) {
	t.Parallel()
	args := []string{"--write-timeout=3s"}
	if os.Geteuid() == 0 {
		args = append(args, "--allow-other")
	}
	c := cluster.ForTest(t, cluster.Config{Nodes: 5, Args: args})
	cluster.Must(t, cluster.AppendTo(c.Nodes[0].Path("log"), "text"))
	awaitCopies(t, c, c.Nodes[0], "log", 3)
	holders := strings.Split(cluster.Attr(t, c.Nodes[0].Path("log"), "nodes"), ",")
	n := c.Node(holders[2])
	for _, name := range holders[:2] {
		c.Node(name).Kill()
	}
	cluster.Eventually(t, func() error { return cluster.AppendTo(n.Path("new"), "") })
	_, err := os.ReadFile(n.Path("log"))
	cluster.WantError(t, "reading", err, syscall.EIO)
	_, err = n.CLI("node", "remove", holders[0])
	cluster.WantText(t, err, "has no quorum")

	for _, name := range holders[:2] {
		cluster.Must(t, errors.Join(c.Node(name).Wipe(), c.Node(name).Start()))
	}
	cluster.Must(t, cluster.Holds(n.Path("log@local"), "text")())
	// Every node reports the loss at once, without waiting for a quorum.
	for _, asked := range c.Nodes {
		_, err = os.Stat(asked.Path("log"))
		cluster.WantError(t, "stat", err, syscall.EIO)
		_, err = asked.CLI("cat", "log")
		cluster.WantText(t, err, "lost its majority for good")
	}
	t.Run("not by another user", func(t *testing.T) {
		cluster.Need(t, "root", "setpriv")
		cluster.Must(t, os.Chmod(n.Mount, 0o777))
		cluster.WantText(t, run("", "env", "LC_ALL=C", "setpriv", "--reuid=65534", "unlink", n.Path("log")), "Operation not permitted")
	})
	cluster.Must(t, errors.Join(os.Remove(n.Path("log")), cluster.AppendTo(n.Path("log"), "anew")))
	awaitCopies(t, c, n, "log", 3)
	awaitVoters(t, n, 5)
}

func TestANodeMovesToAnotherAddressOnlyWithAnEmptyDisk(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: smallSegments})
	moved, n := c.Nodes[2], c.Nodes[0]
	logs := idleLogs(t, moved, 2)
	port, err := c.Group().ReservePort()
	cluster.Must(t, errors.Join(err, moved.Stop()))
	moved.Port = port
	moved.JoinAddress = n.Address()
	cluster.WantText(t, moved.Start(), "join it again with an empty data directory")
	cluster.Must(t, errors.Join(moved.Wipe(), moved.Start()))
	awaitAllCopies(t, c, moved, logs)
	awaitVoters(t, n, 3)
}
