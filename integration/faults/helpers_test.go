package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

func openToAppend(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
}

// appendTo is `echo >>`.
func appendTo(path, text string) error {
	file, err := openToAppend(path)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// makeLog creates an empty log with settings, each NAME=VALUE.
func makeLog(t *testing.T, path string, settings ...string) {
	t.Helper()
	cluster.Must(t, os.WriteFile(path, nil, 0o644))
	configure(t, path, settings...)
}

func configure(t *testing.T, path string, settings ...string) {
	t.Helper()
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		cluster.Must(t, cluster.SetAttr(path, name, value))
	}
}

// readAll is os.ReadFile without a stat, so that only reads decide what it returns.
func readAll(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var data bytes.Buffer
	data.Grow(16 << 10)
	_, err = data.ReadFrom(file)
	return data.Bytes(), err
}

// holds returns a condition: that a file has exactly this text.
func holds(path, want string) func() error {
	return func() error {
		got, err := readAll(path)
		if err == nil && string(got) != want {
			return fmt.Errorf("%s has %d bytes, %.60q, and not the %d of %.60q", path, len(got), got, len(want), want)
		}
		return err
	}
}

func statusOf(path string) (status engine.Status, err error) {
	text, err := cluster.GetAttr(path, "status")
	if err != nil {
		return status, err
	}
	return status, json.Unmarshal([]byte(text), &status)
}

// replicated returns a condition: that a log has this many replicas, all voting and up to date, and none on the nodes given.
func replicated(path string, count int, notOn ...*cluster.Node) func() error {
	return func() error {
		status, err := statusOf(path)
		unwell := slices.ContainsFunc(status.Replicas, func(r engine.ReplicaStatus) bool {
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
		want, err := readAll(via.Path(name))
		status, statusErr := statusOf(via.Path(name))
		for _, holder := range status.Nodes {
			err = errors.Join(err, holds(c.Node(holder).Path(name+"@local"), string(want))())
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

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// wantText ends the test unless got, which may be an error, mentions want.
func wantText(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Fatalf("want %q in: %v", want, got)
	}
}

// pause reports whether ctx has outlasted a wait. Waits pace loads and faults, and never stand in for a condition.
func pause(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
