package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
	"github.com/tlogfs/tlogfs/tlog"
)

// savedInode is the bytes of an inode's cell.
type savedInode struct {
	_         struct{} `cbor:",toarray"`
	ID        tlog.ID
	View      *vfs.View
	Kind      meta.Kind
	Target    string
	Shared    bool
	Announced meta.Name
}

// The words of an inode's cell.
const (
	lookupsWord = iota
	baseWord
	// The kernel sends one removal or rename in a directory at a time. These describe the latest.
	moveRequestWord
	subjectWord
)

func (n *inode) encode(shared bool) []byte {
	saved := savedInode{ID: n.ref.ID, Kind: n.kind, Target: n.target, Shared: shared, Announced: n.announced}
	if n.isView() {
		saved.View = &n.ref.View
	}
	return codec.Marshal(&saved)
}

// restore takes the cells in the order of their ids, so that each file's current inode is last again. A new mount gets its root.
func (t *inodes) restore(cells, heads []shm.Cell, root tlog.ID) error {
	if len(cells) == 0 {
		n := &inode{ref: vfs.Ref{ID: root}, kind: meta.Directory}
		cells = append(cells, t.ledger.Put(shm.Inode, fuse.FUSE_ROOT_ID, n.encode(true), 1))
	}
	for _, c := range cells {
		var saved savedInode
		if err := codec.Unmarshal(c.Bytes(), &saved); err != nil {
			return err
		}
		n := &inode{
			id: c.Key(), ref: vfs.Ref{ID: saved.ID}, kind: saved.Kind, target: saved.Target,
			cell: c, announced: saved.Announced, base: c.Word(baseWord).Load(),
		}
		if saved.View != nil {
			n.ref.View = *saved.View
		}
		n.attr = fuse.Attr{Ino: inodeNumber(n.ref, n.base), Mode: fileTypes[n.kind] | 0o755, Nlink: 1}
		t.byID[n.id] = n
		if saved.Shared {
			t.shared[saved.ID] = append(t.shared[saved.ID], n)
		}
	}
	for _, c := range heads {
		if n := t.byID[c.Key()]; n != nil {
			n.head = restoredHead(t.ledger.Memory, c)
		} else {
			t.ledger.Free(c)
		}
	}
	return nil
}

// attach gives a restored file its inode. The kernel may have forgotten that, if the file's release is on its way.
func (t *inodes) attach(f *file, id uint64) {
	n := t.byID[id]
	if n == nil {
		n = &inode{id: id}
	}
	if n.head == nil {
		n.head = newHead(t.ledger.Memory, id)
	}
	f.inode, f.head = n, n.head
	if f.log != n.ref.ID {
		f.head = &head{}
	}
	n.files = append(n.files, f)
}

func (t *inodes) dropUnusedHeads() {
	for _, n := range t.byID {
		if len(n.files) == 0 {
			n.dropHeadLocked()
		}
	}
}

// noteMove returns the attempt for a removal or a rename in a directory. If an earlier daemon began it, that one knew its subject.
func (t *inodes) noteMove(dir *inode, request uint64, subject tlog.ID) vfs.Attempt {
	t.mu.Lock()
	defer t.mu.Unlock()
	if dir.cell.Word(moveRequestWord).Load() == request {
		return vfs.Attempt{Subject: tlog.ID(dir.cell.Word(subjectWord).Load()), Retry: true}
	}
	dir.cell.Word(subjectWord).Store(uint64(subject))
	dir.cell.Word(moveRequestWord).Store(request)
	return vfs.Attempt{Subject: subject}
}

// changeSubject returns a new attempt for the removal or rename that was noted last, whose attempts so far had no effect.
func (t *inodes) changeSubject(dir *inode, subject tlog.ID) vfs.Attempt {
	t.mu.Lock()
	defer t.mu.Unlock()
	dir.cell.Word(subjectWord).Store(uint64(subject))
	return vfs.Attempt{Subject: subject}
}
