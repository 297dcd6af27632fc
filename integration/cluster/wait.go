package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Patience is how long the package waits for something that should happen
// soon. It is generous because only a failing test uses it up.
const Patience = time.Minute

// WaitFor polls condition until it returns nil, or returns its last error once
// timeout has passed.
func WaitFor(timeout time.Duration, condition func() error) error {
	const shortestPause, longestPause = time.Millisecond, 50 * time.Millisecond
	deadline := time.Now().Add(timeout)
	pause := shortestPause
	for {
		err := condition()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", timeout, err)
		}
		time.Sleep(pause)
		pause = min(2*pause, longestPause)
	}
}

// Sleep waits for a duration or the end of ctx, and reports whether ctx is still live.
// It paces loads and faults. To wait for something to happen, use [WaitFor].
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Replicated returns a condition: that a log has this many replicas, all voting and up to date, and none on the nodes given.
func Replicated(path string, count int, notOn ...*Node) func() error {
	unhealthy := func(r ReplicaStatus) bool {
		misplaced := slices.ContainsFunc(notOn, func(n *Node) bool { return n.Name == r.Node })
		return misplaced || !r.Up || r.Lag > 0 || r.Role == "learner"
	}
	return func() error {
		status, err := StatusOf(path)
		if err == nil && (len(status.Replicas) != count || slices.ContainsFunc(status.Replicas, unhealthy)) {
			return fmt.Errorf("the replicas of %s are %+v", path, status.Replicas)
		}
		return err
	}
}

// AttrIs returns a condition: that "user.tlog."+name of path is want.
func AttrIs(path, name, want string) func() error {
	return func() error {
		got, err := GetAttr(path, name)
		if err == nil && got != want {
			return fmt.Errorf("%s%s of %s is %q, want %q", attrPrefix, name, path, got, want)
		}
		return err
	}
}
