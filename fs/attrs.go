package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
)

var fileTypes = [...]uint32{meta.Log: syscall.S_IFREG, meta.Directory: syscall.S_IFDIR, meta.Symlink: syscall.S_IFLNK}

// viewInoBit keeps tools from taking a view and its log for one file.
const viewInoBit = 1 << 62

// minViewBytes is a view's size until more is read. Programs know from sysfs not to trust it, while with 0 sendfile(2) would copy nothing and succeed.
const minViewBytes = 4096

func (n *inode) setAttrLocked(info *meta.Info) {
	size, ino := info.Size(), uint64(info.ID)
	if n.isView() {
		size = max(n.viewBytes, minViewBytes)
		ino |= viewInoBit
	} else if n.open > 0 {
		size = max(info.Next.Offset, n.base) - n.base
	}
	n.attr = fuse.Attr{
		Ino: ino, Mode: fileTypes[info.Kind] | info.Mode, Owner: fuse.Owner{Uid: info.UID, Gid: info.GID},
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
	switch {
	case err == nil:
		n.setAttrLocked(info)
	case errors.Is(err, errcode.Deleted) && n.open > 0: // As on a disk, an open file that has been deleted has no links.
		n.attr.Nlink = 0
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
	return err
}

func (f *fileSystem) GetAttr(interrupt <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if f.notifier.sent(&in.InHeader) {
		return f.notifier.attr(&in.InHeader, out)
	}
	// Of the requests for a view's size only that of SEEK_END names a handle. The size is not known, and a guess would mislead tac(1).
	if n := f.inodes.get(in.NodeId); n != nil && n.isView() && in.Flags()&fuse.FUSE_GETATTR_FH != 0 {
		return fuse.Status(syscall.ESPIPE)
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
	const blockBytes = 4096
	space := f.tree.Space()
	*out = fuse.StatfsOut{
		Bsize: blockBytes, Frsize: blockBytes, Blocks: space.TotalBytes / blockBytes, Bfree: space.FreeBytes / blockBytes, Bavail: space.FreeBytes / blockBytes,
		Files: space.MaxNames, Ffree: space.MaxNames - space.Names, NameLen: meta.MaxNameBytes,
	}
	return fuse.OK
}
