package faults

import (
	"errors"
	"flag"
	"os"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so the number of cores is too low a default.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
}

// makeLog creates an empty log with settings, each NAME=VALUE.
func makeLog(t *testing.T, path string, settings ...string) {
	t.Helper()
	cluster.Must(t, os.WriteFile(path, nil, 0o644))
	cluster.SetAttrs(t, path, settings...)
}

// awaitCopies waits until a log has count replicas, each of which serves the log's bytes from its own disk.
func awaitCopies(t *testing.T, c *cluster.Cluster, via *cluster.Node, name string, count int, notOn ...*cluster.Node) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if err := cluster.Replicated(via.Path(name), count, notOn...)(); err != nil {
			return err
		}
		want, err := os.ReadFile(via.Path(name))
		status, statusErr := cluster.StatusOf(via.Path(name))
		for _, holder := range status.Nodes {
			err = errors.Join(err, cluster.Holds(c.Node(holder).Path(name+"@local"), string(want))())
		}
		return errors.Join(err, statusErr)
	})
}

// unmount ends the mount that a stopped node has left, as an operator must before the node joins another cluster.
func unmount(t *testing.T, n *cluster.Node) {
	t.Helper()
	cluster.Must(t, run("", "fusermount3", "-u", "-z", n.Mount))
}

func leaderOf(t *testing.T, c *cluster.Cluster, path string) *cluster.Node {
	t.Helper()
	leader, err := c.Leader(path)
	cluster.Must(t, err)
	return leader
}
