package remote

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	maxPaths = 4 << 10
	// Every host hears of every log that grows below its root, and each costs it a few requests of the kernel's.
	// So the growth of logs that it does not have open is passed on with a pause, which grows with their number.
	pausePerLog, maxPause = 10 * time.Millisecond, 2 * time.Second
)

// events passes what the home reports to the watchers. It also remembers paths, which those reports keep current.
type events struct {
	site func(log tlog.ID) *site
	due  notify.Signal

	mu       sync.Mutex
	watchers map[*vfs.Watcher]struct{}
	grown    map[tlog.ID]struct{}
	paths    *simplelru.LRU[tlog.ID, []meta.Entry]
	changes  uint64 // counts what may have made a path wrong
}

func newEvents(site func(tlog.ID) *site) *events {
	paths, _ := simplelru.NewLRU[tlog.ID, []meta.Entry](maxPaths, nil) // It fails only for a size below 1.
	return &events{site: site, due: notify.NewSignal(), watchers: map[*vfs.Watcher]struct{}{}, grown: map[tlog.ID]struct{}{}, paths: paths}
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

func (e *events) grew(logs []tlog.ID) {
	var read, others []tlog.ID
	for _, log := range logs {
		if s := e.site(log); s != nil && s.readers.Load() > 0 {
			read = append(read, log)
		} else {
			others = append(others, log)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.tellGrowthLocked(read)
	for _, log := range others {
		e.grown[log] = struct{}{}
		e.due.Raise()
	}
}

func (e *events) tellGrowthLocked(logs []tlog.ID) {
	for w := range e.watchers {
		if len(logs) > 0 {
			(*w).Grew(logs)
		}
	}
}

// run passes on the growth of logs that are not open, until ctx ends.
func (e *events) run(ctx context.Context) {
	for {
		select {
		case <-e.due:
		case <-ctx.Done():
			return
		}
		e.mu.Lock()
		logs := slices.Collect(maps.Keys(e.grown))
		clear(e.grown)
		e.tellGrowthLocked(logs)
		e.mu.Unlock()
		backoff.Sleep(ctx, min(time.Duration(len(logs))*pausePerLog, maxPause))
	}
}

func lastName(path []meta.Entry) meta.Name {
	if len(path) == 0 {
		return meta.Name{}
	}
	return meta.Name{Dir: path[len(path)-1].Parent, Name: path[len(path)-1].Name}
}

func (e *events) nameChanged(change *meta.NameChange) {
	if n := len(change.Before); n > 0 {
		e.rename(change.Before[n-1].ID, lastName(change.After))
	}
	e.rename(change.Replaced, meta.Name{})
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

func (e *events) rename(log tlog.ID, name meta.Name) {
	if s := e.site(log); s != nil {
		s.name.Store(&name)
	}
}

// catchUp reports what has become of a log that is being read, since nobody reported anything between two homes.
func (f *FileSystem) catchUp(s *site) {
	f.events.grew([]tlog.ID{s.log})
	was := s.name.Load()
	if was == nil || *was == (meta.Name{}) {
		return
	}
	heir, err := f.Lookup(f.life, meta.System, was.Dir, was.Name)
	if err == nil && heir.Ref.ID == s.log || err != nil && !errors.Is(err, errcode.NotFound) {
		return
	}
	now, _ := f.Path(s.log)
	dir, exists := f.Path(was.Dir)
	if !exists || s.name.Load() != was { // The new home has reported it.
		return
	}
	before := meta.Entry{ID: s.log, Parent: was.Dir, Name: was.Name, Kind: meta.Log}
	f.events.nameChanged(&meta.NameChange{Before: append(slices.Clip(dir), before), After: now})
	if err == nil && !heir.Ref.IsView() {
		f.events.nameChanged(&meta.NameChange{After: append(slices.Clip(dir), heir.Entry)})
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
