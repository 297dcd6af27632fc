package fs

import (
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// To bounce an open is to answer it with ESTALE. The kernel then looks the name up again, which
// lets the mount give it another inode or a new size, and repeats the open. It does that only once.

// thread is what a thread did last, because FUSE does not say that a lookup and an open belong together.
type thread struct {
	lookedUp name
	found    *inode
	// bounced is the log whose open was bounced, and private says that its next inode should be the thread's own.
	bounced tlog.ID
	private bool
}

func (t *inodes) threadLocked(id uint32) *thread {
	state, known := t.threads.Get(id)
	if !known {
		state = &thread{}
		t.threads.Add(id, state)
	}
	return state
}

func (t *inodes) bounceLocked(threadID uint32, n *inode, private bool) bool {
	thread := t.threadLocked(threadID)
	if thread.bounced != 0 || thread.found != n {
		return false
	}
	thread.bounced, thread.private = n.ref.ID, private
	return true
}

// writerArrives reports whether to bounce a writer to a private inode. Unless it does, writerArrived must follow.
func (t *inodes) writerArrives(threadID uint32, n *inode) (bounce bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(n.writers)+n.arriving > 0 && t.bounceLocked(threadID, n, true) {
		return true
	}
	n.arriving++
	return false
}

func (t *inodes) writerArrived(n *inode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n.arriving--
}

// bounceIfOutdated reports whether to bounce an open: because the log has been trimmed,
// or because the kernel has an old size for it, at which sendfile(2) would stop.
func (t *inodes) bounceIfOutdated(threadID uint32, n *inode, log *meta.Info, writes bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	oldSize := !writes && n.open == 0 && n.attr.Size != log.Size()
	trimmed := n.open > 0 && n.base != log.First.Offset
	return log.ID == n.ref.ID && (oldSize || trimmed) && t.bounceLocked(threadID, n, false)
}

// nameOf returns the name by which a thread came to an inode, if that is known.
func (t *inodes) nameOf(threadID uint32, n *inode) name {
	t.mu.Lock()
	defer t.mu.Unlock()
	if thread := t.threadLocked(threadID); thread.found == n {
		return thread.lookedUp
	}
	return name{}
}

// endOpen forgets a thread's lookup. If the open ended with ESTALE, that has used up the kernel's one retry.
func (t *inodes) endOpen(threadID uint32, n *inode, stale bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.threadLocked(threadID)
	*state = thread{}
	if stale {
		state.bounced = n.ref.ID
	}
}
