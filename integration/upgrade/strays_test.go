package upgrade

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// The first release unmounts on SIGTERM, and leaves no note of its mount point.
func TestStraysOfTheFirstRelease(t *testing.T) {
	cluster.Need(t, "fuse")
	old, err := cluster.BinaryAt(firstRelease)
	if errors.Is(err, cluster.ErrNoCommit) {
		t.Skip(err)
	}
	cluster.Must(t, err)
	var upgraded string
	c := cluster.ForTest(t, cluster.Config{Nodes: 1, Configure: func(n *cluster.Node) { upgraded, n.Binary = n.Binary, old }})
	n := c.Nodes[0]
	served, other := n.Mount, n.Mount+"-other"
	cluster.Must(t, n.Stop())
	cluster.Must(t, cluster.AppendTo(n.Path("a"), "one\n"))

	cluster.Must(t, os.Mkdir(other, 0o755))
	cluster.Must(t, os.Rename(filepath.Join(c.Certs, "ca.crt"), filepath.Join(other, "older")))
	n.Binary, n.Mount = upgraded, other
	cluster.WantText(t, n.Start(), "holds files")

	n.Mount = served
	cluster.Must(t, n.Start())
	cluster.Must(t, n.WaitOutput("kept a stray file"))
	logs, err := filepath.Glob(n.Path("a.stray-n1-*"))
	if err != nil || len(logs) != 1 {
		t.Fatalf("the strays are %q: %v", logs, err)
	}
	cluster.Must(t, cluster.Holds(logs[0], "one\n")())
}
