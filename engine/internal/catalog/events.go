package catalog

import (
	"maps"
	"slices"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// NameChange is a file being created, renamed or removed.
type NameChange struct {
	// Before or After is nil if the file had or has no name.
	Before, After Chain
	// Replaced is the file that had the new name, or nil.
	Replaced *Entry
}

// Watcher hears of changes of names. It is called under the catalogue's lock, so it must not block or call the catalogue.
type Watcher interface {
	NameChanged(change NameChange)
	// Skipped says that a snapshot has taken the place of some changes. Those that follow at once are only their sum.
	Skipped()
}

// report tells the watcher how a change, which it runs, alters the name of one file.
func (c *Catalog) report(id tlog.ID, replaced *Entry, change func()) {
	if c.Watcher == nil {
		change()
		return
	}
	before := namedChain(c.entries, id)
	change()
	c.Watcher.NameChanged(NameChange{Before: before, After: namedChain(c.entries, id), Replaced: replaced})
}

// reportCreated tells the watcher of a file that has just got its first name.
func (c *Catalog) reportCreated(id tlog.ID) {
	if c.Watcher != nil {
		c.Watcher.NameChanged(NameChange{After: namedChain(c.entries, id)})
	}
}

// reportRestored tells the watcher what a snapshot has changed, for a node that has missed the changes themselves.
// Names that have gone or moved come first, so that a name which has passed to a new file ends as taken.
func (c *Catalog) reportRestored(old map[tlog.ID]*Entry) {
	if c.Watcher == nil || old == nil {
		return
	}
	c.Watcher.Skipped()
	for _, id := range slices.Sorted(maps.Keys(old)) {
		was, is := old[id], c.entries[id]
		if was.named() && (!is.named() || was.Parent != is.Parent || was.Name != is.Name) {
			c.Watcher.NameChanged(NameChange{Before: namedChain(old, id), After: namedChain(c.entries, id)})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.entries)) {
		if e := c.entries[id]; old[id] == nil && e.named() && !c.reserved(e) {
			c.reportCreated(id)
		}
	}
}

// reportDeleted calls OnDelete for the logs whose deletion a snapshot has skipped. A log that is gone altogether is
// taken to have died under the last name that it had here, so that its writers fail rather than enter a stranger's
// log of that name. That is not so if a later log of its lineage lives on, because they then follow the rotation.
func (c *Catalog) reportDeleted(old map[tlog.ID]*Entry) {
	if c.OnDelete == nil {
		return
	}
	for id, was := range old {
		switch is := c.entries[id]; {
		case id > c.LastID: // The catalogue has been loaded again, from a state before the log was made.
		case was.Kind != meta.Log || !was.named() || is.named():
		case is != nil:
			c.OnDelete(is)
		case c.heads[was.Lineage] < id:
			c.OnDelete(was)
		}
	}
}
