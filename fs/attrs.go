package fs

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
)

var fileTypes = [...]uint32{meta.Log: syscall.S_IFREG, meta.Directory: syscall.S_IFDIR, meta.Symlink: syscall.S_IFLNK}

// inodeNumber is a file's id until its start is trimmed. Then it changes with the base, so that a program which has
// saved a number and an offset does not take that offset for the same place. Each node derives the same number, below 2^53.
func inodeNumber(ref vfs.Ref, base uint64) uint64 {
	if base == 0 && !ref.IsView() {
		return uint64(ref.ID)
	}
	const derived = 1 << 52
	hash := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", uint64(ref.ID), base, ref.View.Options))
	return derived | binary.BigEndian.Uint64(hash[:])%derived
}

func (n *inode) setAttrLocked(info *meta.Info) {
	size, base := info.Size(), info.First.Offset
	if len(n.files) > 0 && !n.isView() {
		size, base = max(info.Next.Offset, n.base)-n.base, n.base
	}
	n.attr = fuse.Attr{
		Ino: inodeNumber(n.ref, base), Mode: fileTypes[info.Kind] | info.Mode, Owner: fuse.Owner{Uid: info.UID, Gid: info.GID},
		Size: size, Blocks: (size + 511) / 512,
		Blksize: kernel.IOBytes, // This makes cat and cp move that much at a time.
		Nlink:   1,              // For a directory this tells find(1) that subdirectories are not counted.
	}
	n.attr.SetTimes(new(time.Unix(0, info.Atime)), new(time.Unix(0, info.Mtime)), new(time.Unix(0, info.Ctime)))
}

// update returns an inode's attributes after a stat of its file.
func (t *inodes) update(n *inode, info *meta.Info, err error) (fuse.Attr, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	open := len(n.files) > 0
	switch {
	case err == nil:
		n.setAttrLocked(info)
	case open && errors.Is(err, errcode.Deleted): // As on a disk, an open file that has been deleted has no links.
		if info.State == meta.Deleted {
			n.setAttrLocked(info)
		}
		n.attr.Nlink = 0
	case open && n.isView() && errors.Is(err, errcode.Trimmed): // The view can no longer be measured, but its reader may be past what has gone.
	default:
		return n.attr, err
	}
	return n.attr, nil
}

// awaitClosing gives a release that is on its way, and will close the log, a moment to arrive.
func (r *request) awaitClosing(n *inode) {
	closing := r.fs.inodes.closing(n)
	if closing == nil {
		return
	}
	select {
	case <-closing:
	case <-time.After(time.Second): // Only a copy of the descriptor was closed.
		r.fs.inodes.setClosing(n, nil)
	}
}

func (r *request) answerAttr(n *inode, out *fuse.AttrOut) error {
	r.awaitClosing(n)
	info, err := r.fs.tree.Stat(r, n.ref)
	out.Attr, err = r.fs.inodes.update(n, &info, err)
	if err == nil && n.id == fuse.FUSE_ROOT_ID {
		r.fs.ledger.record.root = *out
	}
	return err
}

func (f *fileSystem) GetAttr(interrupt <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if f.notifier.sent(&in.InHeader) {
		return f.notifier.attr(&in.InHeader, out)
	}
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error { return r.answerAttr(n, out) })
}

func (f *fileSystem) SetAttr(interrupt <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if f.notifier.sent(&in.InHeader) {
		return f.notifier.attr(&in.InHeader, out)
	}
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) (err error) {
		change := changeOf(in)
		// cp -a sets the times and the mode before it closes, and what it has written must come first.
		for _, file := range f.inodes.writers(n) {
			if err := f.resume(r, file); err != nil {
				return err
			}
			file.Drain(r, change.Mode != nil && *change.Mode&meta.WriteBits == 0)
		}
		switch size, truncates := in.GetSize(); {
		case truncates && in.Valid&fuse.FATTR_FH != 0:
			file := f.files.get(in.Fh)
			err = file.Truncate(r, file.base+size)
		case truncates:
			r.awaitClosing(n)
			err = f.tree.Truncate(r, r.caller, n.ref, size)
		default:
			err = f.tree.SetAttr(r, r.caller, n.ref, change)
		}
		if err != nil {
			return err
		}
		return r.answerAttr(n, out)
	})
}

func changeOf(in *fuse.SetAttrIn) (change meta.Change) {
	if mode, ok := in.GetMode(); ok {
		change.Mode = &mode
	}
	if uid, ok := in.GetUID(); ok {
		change.UID = &uid
	}
	if gid, ok := in.GetGID(); ok {
		change.GID = &gid
	}
	if t, ok := in.GetATime(); ok {
		change.Atime = &meta.TimeChange{Now: in.Valid&fuse.FATTR_ATIME_NOW != 0, UnixNano: meta.UnixNano(t)}
	}
	if t, ok := in.GetMTime(); ok {
		change.Mtime = &meta.TimeChange{Now: in.Valid&fuse.FATTR_MTIME_NOW != 0, UnixNano: meta.UnixNano(t)}
	}
	return change
}

func (f *fileSystem) Access(interrupt <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error {
		r.awaitClosing(n)
		return f.tree.Access(r, r.caller, n.ref, meta.Access(in.Mask))
	})
}

func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = statfsOf(f.tree.Space())
	f.ledger.record.space = *out
	return fuse.OK
}

func statfsOf(space vfs.Space) fuse.StatfsOut {
	const blockBytes = 4096
	return fuse.StatfsOut{
		Bsize: blockBytes, Frsize: blockBytes, Blocks: space.TotalBytes / blockBytes,
		Bfree: (space.TotalBytes - space.UsedBytes) / blockBytes, Bavail: space.FreeBytes / blockBytes,
		Files: space.MaxNames, Ffree: space.MaxNames - space.Names, NameLen: meta.MaxNameBytes,
	}
}
