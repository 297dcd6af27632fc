package cluster

import (
	"errors"
	"os"
	"os/exec"
	"slices"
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
	for _, n := range slices.Concat(c.Nodes, c.Clients) {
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

// SkipUnlessCI skips a test that this machine cannot run, if err says why. With CI=true it fails the test instead.
func SkipUnlessCI(t testing.TB, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	Must(t, err)
}

// Need is [SkipUnlessCI] for programs that must be installed, or "root" or "fuse".
func Need(t testing.TB, needs ...string) {
	t.Helper()
	for _, name := range needs {
		var err error
		switch name {
		case "root":
			if os.Geteuid() != 0 {
				err = errors.New("the test needs root")
			}
		case "fuse":
			var device *os.File
			if device, err = os.OpenFile("/dev/fuse", os.O_RDWR, 0); err == nil {
				device.Close()
			}
		default:
			_, err = exec.LookPath(name)
		}
		SkipUnlessCI(t, err)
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
