package cluster

import (
	"os"
	"testing"
)

// ForTest returns a cluster whose nodes are ready. It is closed when the test
// ends, and the nodes' logs are printed if the test failed.
func ForTest(t testing.TB, config Config) *Cluster {
	t.Helper()
	c := UnstartedForTest(t, config)
	Must(t, c.Start())
	return c
}

// UnstartedForTest is [ForTest] without starting any node.
func UnstartedForTest(t testing.TB, config Config) *Cluster {
	t.Helper()
	c, err := New(config)
	Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			c.printLogs(t)
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func (c *Cluster) printLogs(t testing.TB) {
	for _, n := range c.Nodes {
		if n.Process == nil {
			continue
		}
		text, err := os.ReadFile(n.LogPath)
		if err != nil {
			t.Error(err)
		}
		t.Logf("log of %s:\n%s", n.Name, excerpt(string(text)))
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually ends the test unless condition returns nil within [Patience].
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	Must(t, WaitFor(Patience, condition))
}

// Attr returns "user.tlog."+name of path, or ends the test.
func Attr(t testing.TB, path, name string) string {
	t.Helper()
	value, err := GetAttr(path, name)
	Must(t, err)
	return value
}
