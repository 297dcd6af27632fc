package fs

import (
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// inode is a file as the kernel knows it. One log can have several:
//
//   - The kernel lets one writer at a time into an inode, so each writer after
//     the first gets a private one, and they can share a sync.
//   - An inode's offset 0 is fixed while it is open, so after a trim new opens get a new one.
//   - Each lookup of a view makes one.
type inode struct {
	id     uint64
	ref    vfs.Ref
	target string // of a symlink

	// The rest is guarded by inodes.mu.
	lookups uint64
	open    int
	writers []*file
	// arriving counts the opens for writing that are under way.
	arriving int
	base     uint64 // the log's offset at the inode's offset 0, while it is open
	attr     fuse.Attr
	// viewBytes is as far as a view has been read. It serves as the size, or tail -f would take the view for truncated.
	viewBytes uint64
	// unverified is the name under which a directory was found while there was no quorum.
	unverified *name
	// closing is set from the flush of a file whose release will close the log, until that release.
	closing chan struct{}
}

func (n *inode) isView() bool { return n.ref.View != "" }

// inodes is the kernel's inodes.
type inodes struct {
	mu      sync.Mutex
	lastID  uint64
	byID    map[uint64]*inode
	shared  map[tlog.ID][]*inode // each file's, but for views and private ones; the current one is last
	threads *lru.Cache[uint32, *thread]
}

func newInodes() *inodes {
	root := &inode{id: fuse.FUSE_ROOT_ID, ref: vfs.Ref{ID: meta.Root}, lookups: 1}
	root.attr = fuse.Attr{Ino: uint64(meta.Root), Mode: fileTypes[meta.Directory] | 0o755, Nlink: 1}
	threads, _ := lru.New[uint32, *thread](4096) // It fails only for a size below 1.
	return &inodes{lastID: root.id, byID: map[uint64]*inode{root.id: root}, shared: map[tlog.ID][]*inode{meta.Root: {root}}, threads: threads}
}

func (t *inodes) get(id uint64) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *inodes) currentLocked(file tlog.ID) *inode {
	if all := t.shared[file]; len(all) > 0 {
		return all[len(all)-1]
	}
	return nil
}

func (t *inodes) isCurrent(n *inode) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.currentLocked(n.ref.ID) == n
}

// needsState reports whether a lookup must ask a log for its state: its current inode
// has a base that a trim would outdate, or the open that follows cannot be bounced again.
func (t *inodes) needsState(threadID uint32, log tlog.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.currentLocked(log)
	return n != nil && n.open > 0 || t.threadLocked(threadID).bounced != 0
}

func (t *inodes) addLocked(found *vfs.Found) *inode {
	t.lastID++
	n := &inode{id: t.lastID, ref: found.Ref, target: found.Target}
	n.setAttrLocked(&found.Info)
	t.byID[n.id] = n
	return n
}

func (t *inodes) addSharedLocked(found *vfs.Found) *inode {
	n := t.addLocked(found)
	t.shared[found.ID] = append(t.shared[found.ID], n)
	return n
}

// found chooses the inode that answers a lookup.
func (t *inodes) found(threadID uint32, at name, found *vfs.Found, out *fuse.EntryOut) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	thread, n := t.threadLocked(threadID), t.currentLocked(found.ID)
	hasState := found.State != ""
	switch {
	case found.Ref.View != "", thread.private && thread.bounced == found.ID:
		n = t.addLocked(found)
	case n == nil || n.open > 0 && hasState && n.base != found.First.Offset:
		n = t.addSharedLocked(found)
	case hasState || found.Kind != meta.Log:
		n.setAttrLocked(&found.Info)
	}
	thread.lookedUp, thread.found = at, n
	n.unverified = nil
	n.answerLocked(out)
	return n
}

func (n *inode) answerLocked(out *fuse.EntryOut) {
	n.lookups++
	out.NodeId, out.Attr = n.id, n.attr
}

func (t *inodes) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	n.lookups -= min(lookups, n.lookups)
	if n.lookups > 0 {
		return
	}
	delete(t.byID, id)
	file := n.ref.ID
	t.shared[file] = slices.DeleteFunc(t.shared[file], func(other *inode) bool { return other == n })
	if len(t.shared[file]) == 0 {
		delete(t.shared, file)
	}
}

func (f *fileSystem) Forget(id, lookups uint64) { f.inodes.forget(id, lookups) }

func (t *inodes) unverified(n *inode) *name {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.unverified
}

func (t *inodes) setUnverified(n *inode, at *name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n.unverified = at
}

func (t *inodes) closing(n *inode) chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.closing
}

func (t *inodes) setClosing(n *inode, released chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n.closing = released
}

func (t *inodes) readView(n *inode, end uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n.viewBytes = max(n.viewBytes, end)
}

func (t *inodes) writers(n *inode) []*file {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(n.writers)
}

// opened counts a file as open on its inode, and gives it its base.
func (t *inodes) opened(f *file, writes bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, log := f.inode, f.Opened()
	switch {
	case n.isView():
	case log.ID != n.ref.ID:
		f.base = log.First.Offset
	case n.open == 0:
		n.base = log.First.Offset
		f.base = n.base
	default:
		f.base = n.base
	}
	n.open++
	if writes {
		n.writers = append(n.writers, f)
	}
}

func (t *inodes) released(f *file) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f.inode.open--
	f.inode.writers = slices.DeleteFunc(f.inode.writers, func(other *file) bool { return other == f })
}
