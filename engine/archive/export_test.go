package archive

import "github.com/tlogfs/tlogfs/engine/archive/store"

// Store returns the store of the location's root.
func (l Location) Store() store.Store { return l.root.store }
