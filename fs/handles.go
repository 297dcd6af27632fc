package fs

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine"
)

// handle is an open file, view or directory.
type handle struct {
	inode  *inode
	caller engine.Caller
	log    engine.ID // the inode's, unless a rotation came between the lookup and the open
	base   uint64    // the log's offset at the handle's offset 0
	// writers are one that writes at offsets and one that appends, as fcntl(2) can switch between them.
	writers [2]atomic.Pointer[engine.Writer]
	locks   atomic.Pointer[[]*heldLock] // taken through it; replaced and never changed

	mu       sync.Mutex
	file     *engine.File
	stream   *engine.Stream
	listing  []*engine.Entry
	fresh    bool          // the listing has not been read yet
	released chan struct{} // if the release will close the log
}

func (h *handle) writer(appending bool) *atomic.Pointer[engine.Writer] {
	if appending {
		return &h.writers[1]
	}
	return &h.writers[0]
}

func (h *handle) eachWriter(use func(*engine.Writer) error) (err error) {
	for i := range h.writers {
		if w := h.writers[i].Load(); w != nil {
			err = errors.Join(err, use(w))
		}
	}
	return err
}

type handles struct {
	mu     sync.RWMutex
	lastID uint64
	byID   map[uint64]*handle
}

func (t *handles) add(h *handle) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[uint64]*handle{}
	}
	t.lastID++
	t.byID[t.lastID] = h
	return t.lastID
}

func (t *handles) get(id uint64) *handle {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *handles) remove(id uint64) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.byID, id)
	return t.byID[id]
}

func (t *handles) all() []*handle {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.byID))
}
