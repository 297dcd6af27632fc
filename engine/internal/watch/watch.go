// Package watch hands changes of names, and the growth of logs, to any number of watchers, and to each only what its user may see.
//
// Watchers are found by the directories on the way to a change, so one whose directory is idle costs nothing.
// They are called under the hub's one lock, which is taken after the catalogue's.
package watch

import (
	"sync"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

var errDeleted = errcode.Deleted.New("the directory has been deleted")

// Subscription is one watcher. Its functions must not block, or call the hub or the catalogue.
type Subscription struct {
	// Dir is the directory that is watched, with all below it unless Shallow. The paths of changes lead on from it.
	Dir     tlog.ID
	Shallow bool
	// Caller hears only of the names that it could list. A move from or to any other place is a creation or a removal.
	Caller      meta.Caller
	NameChanged func(meta.NameChange)

	// The rest are optional.
	Grew func(logs []tlog.ID)
	// OwnKernel leaves out the appends for which this node's kernel has raised the event.
	OwnKernel bool
	// Skipped is told that some changes will be heard of only as their sum.
	Skipped func()
	// Lost is told that Dir has been deleted, or that a change was kept back because the caller can no longer list Dir.
	Lost func(error)
}

// Hub is the catalogue's watcher, and that of growth.
type Hub struct {
	catalog *catalog.Catalog

	mu    sync.Mutex
	byDir map[tlog.ID]map[*Subscription]struct{}
}

// New returns a hub with no watchers.
func New(c *catalog.Catalog) *Hub {
	return &Hub{catalog: c, byDir: map[tlog.ID]map[*Subscription]struct{}{}}
}

// Add begins a subscription. Nothing of it is called once stop has returned.
func (h *Hub) Add(s Subscription) (stop func()) {
	s.Caller = s.Caller.Resolved() // Groups cannot be loaded under the locks.
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byDir[s.Dir] == nil {
		h.byDir[s.Dir] = map[*Subscription]struct{}{}
	}
	h.byDir[s.Dir][&s] = struct{}{}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.byDir[s.Dir], &s)
		if len(h.byDir[s.Dir]) == 0 {
			delete(h.byDir, s.Dir)
		}
	}
}

// NameChanged implements catalog.Watcher.
func (h *Hub) NameChanged(change catalog.NameChange) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, dir := range change.Before {
		for s := range h.byDir[dir.ID] {
			s.tell(change)
		}
	}
	for _, dir := range change.After {
		if change.Before.From(dir.ID) == nil {
			for s := range h.byDir[dir.ID] {
				s.tell(change)
			}
		}
	}
	deleted := change.Replaced
	if change.After == nil && change.Before != nil {
		deleted = change.Before[len(change.Before)-1]
	}
	if deleted == nil {
		return
	}
	for s := range h.byDir[deleted.ID] {
		if s.Lost != nil {
			s.Lost(errDeleted)
		}
	}
}

func (s *Subscription) tell(change catalog.NameChange) {
	if s.Lost != nil {
		if err := s.mayListDir(change); err != nil {
			s.Lost(err)
			return
		}
	}
	var seen meta.NameChange
	if s.sees(change.Before) {
		seen.Before = change.Before.Below(s.Dir)
	}
	if s.sees(change.After) {
		seen.After = change.After.Below(s.Dir)
	}
	switch {
	case seen.Before == nil && seen.After == nil:
		return
	case change.Replaced == nil || seen.After == nil:
	case seen.Before != nil:
		seen.Replaced = change.Replaced.ID
	default: // A creation cannot replace a file, so that is removed first.
		removed := change.After.Below(s.Dir)
		removed[len(removed)-1] = change.Replaced.Describe()
		s.NameChanged(meta.NameChange{Before: removed})
	}
	s.NameChanged(seen)
}

// mayListDir checks Dir as it is after a change that involves it.
func (s *Subscription) mayListDir(change catalog.NameChange) error {
	chain := change.After
	if chain.From(s.Dir) == nil {
		chain = change.Before
	}
	return mayList(s.Caller, chain[:len(chain)-len(chain.From(s.Dir))+1])
}

func (s *Subscription) sees(chain catalog.Chain) bool {
	depth := len(chain.From(s.Dir)) - 1
	if depth < 1 || s.Shallow && depth > 1 {
		return false
	}
	return mayList(s.Caller, chain[:len(chain)-1]) == nil
}

// mayList returns nil if the caller may list the directory that a chain leads to, and look its names up.
func mayList(c meta.Caller, chain catalog.Chain) error {
	if err := chain.Reach(c); err != nil {
		return err
	}
	return chain[len(chain)-1].Attrs.Allow(c, meta.Read|meta.Search)
}

// Skipped implements catalog.Watcher.
func (h *Hub) Skipped() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, subscriptions := range h.byDir {
		for s := range subscriptions {
			if s.Skipped != nil {
				s.Skipped()
			}
		}
	}
}

// Grew is a growth.Watcher.
func (h *Hub) Grew(all, unannounced []tlog.ID) {
	chains := make([]catalog.Chain, len(all))
	for i, log := range all {
		chains[i] = h.catalog.Chain(log)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	grown := map[*Subscription][]tlog.ID{}
	for i, chain := range chains {
		for _, dir := range chain {
			for s := range h.byDir[dir.ID] {
				if s.Grew != nil && !s.OwnKernel && chain.Reach(s.Caller) == nil {
					grown[s] = append(grown[s], all[i])
				}
			}
		}
	}
	for s := range h.byDir[meta.Root] {
		if s.OwnKernel && len(unannounced) > 0 {
			grown[s] = unannounced
		}
	}
	for s, logs := range grown {
		s.Grew(logs)
	}
}
