package catalog

import (
	"maps"
	"slices"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Watch sets the one function that is told of each change of names, or with nil removes it.
// The function runs under the catalogue's lock, so it must not block or call the catalogue.
func (c *Catalog) Watch(watcher func(meta.NameChange)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watcher = watcher
}

// report tells the watcher how a change, which it runs, alters the name of one file.
func (c *Catalog) report(id, replaced tlog.ID, change func()) {
	if c.watcher == nil {
		change()
		return
	}
	before := ancestry(c.entries, id)
	change()
	c.watcher(meta.NameChange{Before: before, After: ancestry(c.entries, id), Replaced: replaced})
}

// reportCreated tells the watcher of a file that has just got its first name.
func (c *Catalog) reportCreated(id tlog.ID) {
	if c.watcher != nil {
		c.watcher(meta.NameChange{After: ancestry(c.entries, id)})
	}
}

// reportRestored tells the watcher what a snapshot has changed, for a node that has missed the changes themselves.
// Names that have gone or moved come first, so that a name which has passed to a new file ends as taken.
func (c *Catalog) reportRestored(old map[tlog.ID]*Entry) {
	if c.watcher == nil || old == nil {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(old)) {
		was, is := old[id], c.entries[id]
		if was.named() && (!is.named() || was.Parent != is.Parent || was.Name != is.Name) {
			c.watcher(meta.NameChange{Before: ancestry(old, id), After: ancestry(c.entries, id)})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.entries)) {
		if e := c.entries[id]; old[id] == nil && e.named() && !c.reserved(e) {
			c.reportCreated(id)
		}
	}
}

// ancestry returns nil for the root, and for a file that has no name.
func ancestry(entries map[tlog.ID]*Entry, id tlog.ID) (path []meta.Entry) {
	for e := entries[id]; e.named() && e.ID != meta.Root; e = entries[e.Parent] {
		path = append(path, e.Describe())
	}
	slices.Reverse(path)
	return path
}
