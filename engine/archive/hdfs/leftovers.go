package hdfs

import (
	"errors"
	"io/fs"
	"strings"
	"sync"

	"github.com/colinmarc/hdfs/v2"
)

const maxLeftovers = 1024

// leftovers are the temporary files of failed calls that have yet to be removed. Its lock is a leaf.
type leftovers struct {
	mu    sync.Mutex
	names []string
}

// add forgets the oldest name if there are too many. Only a Sweep then removes that file.
func (l *leftovers) add(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.names = append(l.names[max(0, len(l.names)+1-maxLeftovers):], name)
}

func (l *leftovers) take() (name string, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.names) == 0 {
		return "", false
	}
	name, l.names = l.names[0], l.names[1:]
	return name, true
}

// remove deletes the files until that fails, and reports whether it has deleted them all.
func (l *leftovers) remove(c *connection) bool {
	for name, found := l.take(); found; name, found = l.take() {
		if err := c.removeIfThere(name); err != nil && !isFinal(err) {
			l.add(name)
			return false
		}
	}
	return true
}

// isFinal reports whether the NameNode has refused something that it would refuse again.
func isFinal(err error) bool {
	var answer hdfs.Error
	if errors.As(err, &answer) {
		return !strings.Contains(answer.Exception(), "SafeMode") && !strings.Contains(answer.Exception(), "Retriable")
	}
	return errors.Is(err, fs.ErrPermission)
}
