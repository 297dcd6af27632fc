package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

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

// replicated returns a condition: that a log has this many replicas, all voting and up to date, and none on the nodes given.
func replicated(path string, count int, notOn ...*cluster.Node) func() error {
	return func() error {
		status, err := cluster.StatusOf(path)
		unwell := slices.ContainsFunc(status.Replicas, func(r cluster.ReplicaStatus) bool {
			return !r.Up || r.Lag > 0 || r.Role == "learner" || slices.ContainsFunc(notOn, func(n *cluster.Node) bool { return n.Name == r.Node })
		})
		if err == nil && (unwell || len(status.Replicas) != count) {
			return fmt.Errorf("the replicas of %s are %+v", path, status.Replicas)
		}
		return err
	}
}

// awaitCopies waits until a log has count replicas, each of which serves the log's bytes from its own disk.
func awaitCopies(t *testing.T, c *cluster.Cluster, via *cluster.Node, name string, count int, notOn ...*cluster.Node) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if err := replicated(via.Path(name), count, notOn...)(); err != nil {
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

func leaderOf(t *testing.T, c *cluster.Cluster, path string) *cluster.Node {
	t.Helper()
	leader, err := c.Leader(path)
	cluster.Must(t, err)
	return leader
}

// pause reports whether ctx has outlasted a wait. Waits pace loads and faults, and never stand in for a condition.
func pause(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
