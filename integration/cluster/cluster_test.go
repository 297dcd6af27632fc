package cluster

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestNodesRestartAndJoin(t *testing.T) {
	c := ForTest(t, Config{Nodes: 3})
	Must(t, os.WriteFile(c.Nodes[0].Path("log"), []byte("kept\n"), 0o644))
	leader, err := c.Leader(c.Nodes[0].Path("log"))
	Must(t, err)
	leader.Kill()
	Must(t, leader.Start())
	Must(t, c.Others(leader)[0].Restart())
	_, err = c.Join(leader)
	Must(t, err)
	for _, n := range c.Nodes {
		text, err := os.ReadFile(n.Path("log"))
		if err != nil || string(text) != "kept\n" {
			t.Errorf("%s read %q, %v", n.Name, text, err)
		}
	}
}

func TestCloseReportsACrash(t *testing.T) {
	c, err := Start(Config{})
	Must(t, err)
	Must(t, syscall.Kill(c.Nodes[0].PID(), syscall.SIGKILL))
	<-c.Nodes[0].exited
	if err := c.Close(); err == nil || !strings.Contains(err.Error(), "n1 ended unexpectedly") {
		t.Errorf("Close gave: %v", err)
	}
	Must(t, isRemoved(c.Dir)())
}

// The test runs itself as the parent that dies, leaving a paused node mounted.
func TestNothingOutlivesItsParent(t *testing.T) {
	if os.Getenv("DOOMED_PARENT") != "" {
		c := ForTest(t, Config{})
		Must(t, c.Nodes[0].Pause())
		fmt.Printf("%d %q\n", c.Nodes[0].PID(), c.Dir)
		Must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	binary, err := Binary()
	Must(t, err)
	parent, err := newGroup(t).Start("parent", []string{os.Args[0], "-test.run=" + t.Name()}, []string{"DOOMED_PARENT=1", "TLOGFS_BINARY=" + binary})
	Must(t, err)
	Must(t, parent.WaitOutput("\n"))
	var pid int
	var dir string
	if _, err := fmt.Sscanf(parent.Output(), "%d %q", &pid, &dir); err != nil {
		t.Fatalf("the parent printed: %s", parent.Output())
	}
	Eventually(t, isDead(pid))
	Eventually(t, isRemoved(dir))
}
