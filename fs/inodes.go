package fs

import (
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/catalog"
)

// inode is a file as the kernel knows it. One log can have several, all with its st_ino:
//
//   - The kernel lets one writer at a time into an inode, so each writer after
//     the first gets a private one, and they can share a sync.
//   - An inode's offset 0 is fixed while it is open, so after a trim new opens get a new one.
//   - Each lookup of a view makes one.
type inode struct {
	id   uint64
	file engine.ID
	kind catalog.Kind
	view string // its options, if it is a view
	// local marks a view that needs no quorum.
	local bool

	// The rest is guarded by inodes.mu.
	lookups uint64
	handles int
	writing []*handle
	// arriving counts the opens for writing that are under way.
	arriving int
	base     uint64 // the log's offset at the inode's offset 0, while it has handles
	attr     fuse.Attr
	// viewBytes is as far as a view has been read. It serves as the size, or tail -f would take it for truncated.
	viewBytes uint64
	// unverified is the name under which a directory was found while there was no quorum.
	unverified *name
	// closing is set from the flush of a handle whose release will close the log, until that release.
	closing chan struct{}
}

type name struct {
	parent *inode
	name   string
}

// thread is what a thread did last, as FUSE does not say that a lookup and an open belong together.
type thread struct {
	looked name
	found  *inode
	// bounced is the file whose open was answered with ESTALE, and private says that its next inode should be the thread's own.
	bounced engine.ID
	private bool
}

type inodes struct {
	mu      sync.Mutex
	lastID  uint64
	byID    map[uint64]*inode
	shared  map[engine.ID][]*inode // each file's, but for views and private ones; the current one last
	threads *lru.Cache[uint32, *thread]
}

func newInodes() *inodes {
	root := &inode{id: fuse.FUSE_ROOT_ID, file: engine.Root, kind: catalog.Directory, lookups: 1}
	root.attr = fuse.Attr{Ino: uint64(engine.Root), Mode: fileTypes[catalog.Directory] | 0o755, Nlink: 1}
	threads, _ := lru.New[uint32, *thread](4096) // fails only for a size below 1
	return &inodes{lastID: root.id, byID: map[uint64]*inode{root.id: root}, shared: map[engine.ID][]*inode{root.file: {root}}, threads: threads}
}

func (t *inodes) get(id uint64) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *inodes) currentLocked(file engine.ID) *inode {
	if all := t.shared[file]; len(all) > 0 {
		return all[len(all)-1]
	}
	return nil
}

// needsState reports whether a lookup must ask a log for its state: its current inode
// has a base that a trim would outdate, or the open that follows cannot be bounced again.
func (t *inodes) needsState(threadID uint32, file engine.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.currentLocked(file)
	return n != nil && n.handles > 0 || t.threadLocked(threadID).bounced != 0
}

func (t *inodes) isCurrent(n *inode) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.currentLocked(n.file) == n
}

func (t *inodes) addLocked(entry *engine.Entry) *inode {
	t.lastID++
	n := &inode{id: t.lastID, file: entry.ID, kind: entry.Kind, attr: attrOf(engine.Info{Entry: entry, Attrs: &entry.Attrs}, 0)}
	t.byID[n.id] = n
	return n
}

func (t *inodes) threadLocked(id uint32) *thread {
	state, known := t.threads.Get(id)
	if !known {
		state = &thread{}
		t.threads.Add(id, state)
	}
	return state
}

// found answers a lookup. info has the log's state only if it had to be asked for.
func (t *inodes) found(threadID uint32, at name, info engine.Info, out *fuse.EntryOut) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, n := t.threadLocked(threadID), t.currentLocked(info.Entry.ID)
	switch {
	case state.private && state.bounced == info.Entry.ID:
		n = t.addLocked(info.Entry)
	case n == nil || n.handles > 0 && info.Log != nil && n.base != info.Log.First.Offset:
		n = t.addLocked(info.Entry)
		t.shared[n.file] = append(t.shared[n.file], n)
	}
	if info.Attrs != nil {
		n.setAttrLocked(info)
	}
	state.looked, state.found, n.unverified = at, n, nil
	n.answerLocked(out)
	return n
}

func (t *inodes) foundView(entry *engine.Entry, options string, local bool, out *fuse.EntryOut) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.addLocked(entry)
	n.view, n.local = options, local
	n.setAttrLocked(engine.Info{Entry: entry, Attrs: &entry.Attrs})
	n.answerLocked(out)
}

func (n *inode) answerLocked(out *fuse.EntryOut) {
	n.lookups++
	out.NodeId, out.Attr = n.id, n.attr
}

// Forget implements fuse.RawFileSystem.
func (f *fileSystem) Forget(id, lookups uint64) {
	t := f.inodes
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= min(lookups, n.lookups); n.lookups > 0 {
		return
	}
	delete(t.byID, id)
	if t.shared[n.file] = slices.DeleteFunc(t.shared[n.file], func(other *inode) bool { return other == n }); len(t.shared[n.file]) == 0 {
		delete(t.shared, n.file)
	}
}

// bounce reports whether an open should be answered with ESTALE, so that the
// kernel looks the name up again and gets another inode. It does that only once.
func (t *inodes) bounce(threadID uint32, n *inode, private bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.threadLocked(threadID)
	if state.bounced != 0 || state.found != n {
		return false
	}
	state.bounced, state.private = n.file, private
	return true
}

// opening returns the name by which a thread came to an inode, if it is known, and ends its bounce.
func (t *inodes) opening(threadID uint32, n *inode) (at name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.threadLocked(threadID)
	if state.found == n {
		at = state.looked
	}
	*state = thread{}
	return at
}

// with runs use under the lock that guards inodes' fields.
func (t *inodes) with(use func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	use()
}

// inode returns the inode that a request is about, once the path to it is known to be current.
func (r *request) inode(id uint64) (*inode, error) {
	n := r.fs.inodes.get(id)
	if n == nil {
		return nil, errLookAgain
	}
	return n, r.verify(n)
}

func (r *request) verify(n *inode) error {
	var at *name
	if r.fs.inodes.with(func() { at = n.unverified }); at == nil {
		return nil
	}
	if err := r.verify(at.parent); err != nil {
		return err
	}
	entry, err := r.fs.engine.Lookup(r, engine.Caller{}, at.parent.file, at.name)
	if r.fs.status(err) == fuse.EIO || r.Err() != nil {
		return err
	}
	if r.fs.inodes.with(func() { n.unverified = nil }); err != nil || entry.ID != n.file {
		return errLookAgain
	}
	return nil
}
