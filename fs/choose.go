package fs

import (
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// A lookup chooses among a log's inodes, and an open checks that the choice still holds.
//
//   - An inode's offset 0 is fixed while it is open, so after a trim new opens get a new one. A
//     process that is reading the old one goes on finding that, so that to it the file never changes.
//   - The kernel lets one writer at a time into an inode, so each writer after the first gets a private one, and they can
//     share a sync. That is not done while the log is being read, because /proc would then show it to its readers as deleted.
//   - Each lookup of a view makes one.

// wish is what matters about the caller of a lookup.
type wish struct {
	process uint32 // may be 0 if the log has no readers
	private bool
}

// sighting is the answer to one lookup.
type sighting struct {
	at        name
	inode     *inode
	displaced uint64 // inode.displaced at the time
}

func (n *inode) isReadByLocked(process uint32) bool {
	return process != 0 && slices.ContainsFunc(n.files, func(f *file) bool { return f.process == process })
}

func (n *inode) isTrimmedLocked(log *meta.Info) bool {
	return len(n.files) > 0 && n.base < log.First.Offset
}

func (n *inode) mayBeDisplacedLocked() bool {
	return !n.hasReadersLocked() && time.Now().After(n.sharedUntil)
}

// found chooses the inode that answers a lookup.
func (t *inodes) found(at name, found *vfs.Found, wish wish, out *fuse.EntryOut) sighting {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.chooseLocked(found, wish)
	if found.State != "" || found.Kind != meta.Log {
		n.setAttrLocked(&found.Info)
	}
	n.lastName, n.unverified = at, nil
	n.answerLocked(out)
	return sighting{at, n, n.displaced}
}

func (t *inodes) chooseLocked(found *vfs.Found, wish wish) *inode {
	if found.Ref.IsView() {
		return t.addLocked(found, false)
	}
	for _, n := range t.shared[found.ID] {
		if n.isReadByLocked(wish.process) {
			return n
		}
	}
	current := t.currentLocked(found.ID)
	switch {
	case current == nil || current.isTrimmedLocked(&found.Info):
		return t.addLocked(found, true)
	case wish.private && current.mayBeDisplacedLocked():
		current.displaced++
		return t.addLocked(found, false)
	}
	return current
}

func (t *inodes) lastSeen(n *inode) sighting {
	t.mu.Lock()
	defer t.mu.Unlock()
	return sighting{n.lastName, n, n.displaced}
}

// verdict is what becomes of an open.
type verdict uint8

const (
	admitted verdict = iota
	// outdated is an open whose lookup has been overtaken.
	outdated
	needsPrivate
)

// admit counts a file as open on its inode and gives it its base, unless the open had better be bounced and may be.
func (t *inodes) admit(f *file, process uint32, seen sighting, mayBounce bool) verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, log := f.inode, f.Opened()
	if n.isView() {
		n.files = append(n.files, f)
		return admitted
	}
	if verdict := n.judgeLocked(f, process, seen); verdict != admitted && mayBounce {
		if !f.writes {
			n.sharedUntil = time.Now().Add(retryTimeout)
		}
		return verdict
	}
	if len(n.files) == 0 {
		n.base, n.head = log.First.Offset, newHead(t.ledger.Memory, n.id)
		n.cell.Word(baseWord).Store(n.base)
	}
	f.base, f.head = n.base, n.head
	if log.ID != n.ref.ID {
		f.base, f.head = log.First.Offset, &head{}
	}
	n.files = append(n.files, f)
	return admitted
}

func (n *inode) judgeLocked(f *file, process uint32, seen sighting) verdict {
	log := f.Opened()
	switch {
	case log.ID != n.ref.ID, n.isTrimmedLocked(log) && !n.isReadByLocked(process):
		return outdated
	case f.writes && len(n.files) > 0 && n.mayBeDisplacedLocked():
		return needsPrivate
	case f.writes:
		return admitted
	case n.displaced != seen.displaced:
		return outdated
	case len(n.files) == 0 && n.attr.Size != log.Size(): // sendfile(2) would stop at the size that the kernel has.
		return outdated
	}
	return admitted
}
