package catalog

import (
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Subtree returns a directory, or nil if it has gone, and the entries of it and of each directory below it, in order of name.
// All are from one moment, so a file that is being moved is there once.
func (c *Catalog) Subtree(dir tlog.ID) (top *Entry, children map[tlog.ID][]*Entry) {
	children = map[tlog.ID][]*Entry{}
	c.mu.RLock()
	top = c.entries[dir]
	for dirs := []tlog.ID{dir}; len(dirs) > 0; dirs = dirs[1:] {
		for _, id := range c.children[dirs[0]] {
			e := c.entries[id]
			if !c.reserved(e) {
				children[e.Parent] = append(children[e.Parent], e)
			}
			if e.Kind == meta.Directory {
				dirs = append(dirs, id)
			}
		}
	}
	c.mu.RUnlock()
	for _, entries := range children {
		slices.SortFunc(entries, func(a, b *Entry) int { return strings.Compare(a.Name, b.Name) })
	}
	return top, children
}
