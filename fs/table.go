package fs

import (
	"maps"
	"slices"
	"sync"
)

// table is what the kernel has open, by number. The zero value is ready to use.
type table[T any] struct {
	mu   sync.RWMutex
	byID map[uint64]T
}

func (t *table[T]) add(id uint64, value T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[uint64]T{}
	}
	t.byID[id] = value
}

func (t *table[T]) get(id uint64) T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *table[T]) remove(id uint64) T {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.byID, id)
	return t.byID[id]
}

func (t *table[T]) all() []T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.byID))
}
