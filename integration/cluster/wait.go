package cluster

import (
	"fmt"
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
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		err := condition()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", timeout, err)
		}
		time.Sleep(pause)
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
