package faults

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// Only the first node has seen the second since its copy was taken, and the other two have served before it returns.
func TestTwoHistoriesAreNeverBothServed(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	cluster.Must(t, cluster.AppendTo(n1.Path("log"), "both\n"))
	awaitCopies(t, c, n1, "log", 3)
	earlier := filepath.Join(n2.Dir, "earlier")
	cluster.Must(t, errors.Join(n2.Stop(), run("", "cp", "-a", n2.Data, earlier)))
	n3.Kill()
	cluster.Must(t, errors.Join(n2.Start(), cluster.AppendTo(n1.Path("log"), "overwritten\n")))
	cluster.Must(t, cluster.Holds(n1.Path("log@local"), "both\noverwritten\n")())
	cluster.Must(t, errors.Join(n2.Stop(), n1.Stop())) // A clean stop leaves no write without its mark.
	cluster.Must(t, errors.Join(os.RemoveAll(n2.Data), os.Rename(earlier, n2.Data)))
	cluster.Must(t, errors.Join(n2.Spawn(), n3.Start(), n2.WaitReady(), cluster.AppendTo(n3.Path("log"), "second\n")))

	cluster.Must(t, errors.Join(n1.Spawn(), n1.WaitOutput("committed histories disagree")))
	cluster.WantText(t, n1.Wait(), "at its next start it sets its data aside")
	cluster.Must(t, errors.Join(n2.WaitOutput("was put back from an earlier copy"), n1.Start()))
	cluster.Must(t, cluster.Holds(n1.Path("log"), "both\nsecond\n")())
	cluster.WantText(t, cluster.Attr(t, n3.Path("log"), "error"), "n1 had committed another history")
	cluster.WantText(t, n3.MustCLI(t, "status"), "n1 had committed another history")

	aside, err := filepath.Glob(filepath.Join(n1.Data, "aside", "*"))
	if err != nil || len(aside) != 1 {
		t.Fatalf("n1 has set aside %v: %v", aside, err)
	}
	reader := cluster.UnstartedForTest(t, cluster.Config{Nodes: 1}).Nodes[0]
	reader.Data = aside[0]
	n1.MustCLI(t, "recover", reader.Data, "--accept-data-loss")
	cluster.Must(t, errors.Join(reader.Start(), cluster.Holds(reader.Path("log"), "both\noverwritten\n")()))
}

func TestANodeCutOffFromTheLeaderWorksThroughAPeer(t *testing.T) {
	t.Parallel()
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 3})
	w := newNetwork(t, c)
	cluster.Must(t, c.Start())
	members, err := c.Nodes[0].Members()
	cluster.Must(t, err)
	var leader *cluster.Node // of the catalogue, and of the log that it creates
	for _, member := range members {
		if member.Catalogue == "leader" {
			leader = c.Node(member.Name)
		}
	}
	cluster.Must(t, cluster.AppendTo(leader.Path("log"), "before\n"))
	awaitCopies(t, c, leader, "log", 3)
	cut := c.Others(leader)[0]
	follower, err := os.Open(cut.Path("log@follow"))
	cluster.Must(t, err)
	defer follower.Close()
	followed := make(chan string, 1)
	const want = "before\nfrom the leader\nthrough a peer\n"
	go func() {
		text := make([]byte, len(want))
		n, _ := io.ReadFull(follower, text)
		followed <- string(text[:n])
	}()

	cluster.Must(t, w.cut(cut, leader))
	cluster.Must(t, cluster.AppendTo(leader.Path("log"), "from the leader\n"))
	cluster.Must(t, cluster.AppendTo(cut.Path("log"), "through a peer\n"))
	cluster.Must(t, errors.Join(cluster.AppendTo(cut.Path("new"), "x"), os.Rename(cut.Path("new"), cut.Path("renamed"))))
	cluster.Must(t, errors.Join(cluster.Holds(leader.Path("renamed"), "x")(), cluster.Holds(cut.Path("log"), want)()))
	awaitCopies(t, c, cut, "log", 3)
	select {
	case got := <-followed:
		cluster.WantText(t, got, want)
	case <-time.After(time.Minute):
		t.Error("the follower has not caught up")
	}
	cluster.Eventually(t, func() error { return cluster.Replicated(leader.Path("log"), 3)() })
	cluster.WantText(t, cut.Output()+leader.Output(), "linked to it through another")
}
