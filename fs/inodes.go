package fs

import (
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
	"github.com/tlogfs/tlogfs/tlog"
)

// inode is a file as the kernel knows it. One log can have several; choose.go says why.
type inode struct {
	id     uint64
	ref    vfs.Ref
	kind   meta.Kind
	target string // of a symlink

	// The rest is guarded by inodes.mu.
	cell shm.Cell // also counts the kernel's lookups
	// announced is the name that inotify's events have last given the file.
	announced meta.Name
	lastName  name
	files     []*file
	// base is the log's offset at the inode's offset 0. It and head hold while the inode is open.
	base uint64
	head *head
	attr fuse.Attr
	// displaced counts the lookups that have put a private inode in this one's place, and there are none before sharedUntil.
	displaced   uint64
	sharedUntil time.Time
	// unverified is the name under which a directory was found while there was no quorum.
	unverified *name
	// closing is set from the flush of a file whose release will close the log, until that release.
	closing chan struct{}
}

func (n *inode) isView() bool   { return n.ref.IsView() }
func (n *inode) isStream() bool { return n.isView() && !n.ref.View.Sized }

func (n *inode) hasReadersLocked() bool {
	return slices.ContainsFunc(n.files, func(f *file) bool { return !f.writes })
}

// inodes is the kernel's inodes.
type inodes struct {
	ledger *ledger

	mu     sync.Mutex
	byID   map[uint64]*inode
	shared map[tlog.ID][]*inode // each file's, but for views and private ones; the current one is last
}

func newInodes(ledger *ledger) *inodes {
	return &inodes{ledger: ledger, byID: map[uint64]*inode{}, shared: map[tlog.ID][]*inode{}}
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

// sharedOf returns a file's shared inodes, the current one last.
func (t *inodes) sharedOf(file tlog.ID) []*inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.shared[file])
}

// isOnly reports whether an inode is the only one of its file that can have an inotify watch.
func (t *inodes) isOnly(n *inode) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := t.shared[n.ref.ID]
	return len(all) == 1 && all[0] == n
}

func (t *inodes) isOpen(log tlog.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.shared[log], func(n *inode) bool { return len(n.files) > 0 })
}

func (t *inodes) hasReaders(log tlog.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.shared[log], (*inode).hasReadersLocked)
}

func (t *inodes) addLocked(found *vfs.Found, shared bool) *inode {
	n := &inode{id: t.ledger.next(), ref: found.Ref, kind: found.Kind, target: found.Target, announced: nameOf(found.Entry)}
	n.cell = t.ledger.Put(shm.Inode, n.id, n.encode(shared))
	if shared {
		t.shared[found.ID] = append(t.shared[found.ID], n)
	}
	n.setAttrLocked(&found.Info)
	t.byID[n.id] = n
	return n
}

func (n *inode) answerLocked(out *fuse.EntryOut) {
	n.cell.Word(lookupsWord).Add(1)
	out.NodeId, out.Attr = n.id, n.attr
}

func (t *inodes) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	count := n.cell.Word(lookupsWord)
	if left := count.Load(); left > lookups {
		count.Store(left - lookups)
		return
	}
	t.ledger.Free(n.cell)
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

func (t *inodes) writers(n *inode) []*file {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.files), func(f *file) bool { return !f.writes })
}

func (t *inodes) released(f *file) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := f.inode
	n.files = slices.DeleteFunc(n.files, func(other *file) bool { return other == f })
	if len(n.files) == 0 {
		n.dropHeadLocked()
	}
}

func (n *inode) dropHeadLocked() {
	if n.head != nil {
		n.head.drop()
		n.head = nil
	}
}
