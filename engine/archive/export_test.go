package archive

import "github.com/tlogfs/tlogfs/engine/archive/store"

// Store returns the store of the location's root.
func (l Location) Store() store.Store { return l.root.store }

// Through returns the same location, reached through another store.
func (l Location) Through(s store.Store) Location {
	return Location{root: &root{l.root.address, s, l.root.located}, dir: l.dir}
}
