package remote

import (
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

const maxPaths = 4 << 10

// events passes what the home reports to the watchers. It also remembers paths, which those reports keep current.
type events struct {
	growth *growth

	mu       sync.Mutex
	watchers map[*vfs.Watcher]struct{}
	paths    *simplelru.LRU[tlog.ID, []meta.Entry]
	changes  uint64 // counts what may have made a path wrong
}

func newEvents(interest func(tlog.ID) interest) *events {
	e := &events{watchers: map[*vfs.Watcher]struct{}{}}
	e.paths, _ = simplelru.NewLRU[tlog.ID, []meta.Entry](maxPaths, nil) // It fails only for a size below 1.
	e.growth = newGrowth(interest, e.tellGrowth)
	return e
}

func (e *events) watch(w vfs.Watcher) (stop func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchers[&w] = struct{}{}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.watchers, &w)
	}
}

func (e *events) tellGrowth(logs []tlog.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for w := range e.watchers {
		(*w).Grew(logs)
	}
}

// missed is for logs that are being read, since nobody reported anything between two homes.
func (e *events) missed(logs []tlog.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for w := range e.watchers {
		(*w).Missed(logs)
	}
}

func (e *events) nameChanged(change *meta.NameChange) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := len(change.Before); n > 0 && change.Before[n-1].Kind == meta.Directory {
		e.paths.Purge()
	} else if n > 0 {
		e.paths.Remove(change.Before[n-1].ID)
	}
	e.paths.Remove(change.Replaced)
	e.changes++
	if n := len(change.After); n > 0 {
		e.paths.Add(change.After[n-1].ID, change.After)
	}
	for w := range e.watchers {
		if len(change.Before)+len(change.After) > 0 {
			(*w).NameChanged(*change)
		}
	}
}

// forgetPaths is for when changes may have been missed.
func (e *events) forgetPaths() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.paths.Purge()
	e.changes++
}

// path returns a path that it remembers, or else asks for it. The caller may change the result.
func (e *events) path(id tlog.ID, ask func() ([]meta.Entry, bool)) ([]meta.Entry, bool) {
	e.mu.Lock()
	path, ok := e.paths.Get(id)
	changes := e.changes
	e.mu.Unlock()
	if ok {
		return slices.Clone(path), true
	}
	path, ok = ask()
	e.mu.Lock()
	defer e.mu.Unlock()
	if ok && changes == e.changes {
		e.paths.Add(id, slices.Clone(path))
	}
	return path, ok
}
