package fs

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

var fileTypes = [...]uint32{catalog.Log: syscall.S_IFREG, catalog.Directory: syscall.S_IFDIR, catalog.Symlink: syscall.S_IFLNK}

// viewInoBit keeps tools from taking a view and its log for one file.
const viewInoBit = 1 << 62

// minViewBytes is a view's size until more is read. Programs know from sysfs not to trust it, while with 0 sendfile(2) would copy nothing and succeed.
const minViewBytes = 4096

var errReadOnlyView = errcode.NotPermitted.New("a view is read-only")

func attrOf(info engine.Info, size uint64) fuse.Attr {
	a := info.Attrs
	attr := fuse.Attr{
		Ino: uint64(info.Entry.ID), Mode: fileTypes[info.Entry.Kind] | a.Mode, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID},
		Size: size, Blocks: (size + 511) / 512, Blksize: ioBytes, // which makes cat and cp move that much at a time
		Nlink: 1, // for a directory this tells find(1) that subdirectories are not counted
	}
	attr.SetTimes(new(time.Unix(0, a.Atime)), new(time.Unix(0, a.Mtime)), new(time.Unix(0, a.Ctime)))
	return attr
}

func (n *inode) setAttrLocked(info engine.Info) {
	switch {
	case n.view != "":
		n.attr = attrOf(info, max(n.viewBytes, minViewBytes))
		n.attr.Ino, n.attr.Mode = n.attr.Ino|viewInoBit, n.attr.Mode&^meta.WriteBits
	case info.Log != nil && n.handles > 0:
		n.attr = attrOf(info, max(info.Log.Next.Offset, n.base)-n.base)
	default:
		n.attr = attrOf(info, info.Size())
	}
}

func (r *request) stat(n *inode) (engine.Info, error) {
	if n.local {
		return r.fs.engine.StatLocal(n.file)
	}
	r.awaitClosing(n)
	return r.fs.engine.Stat(r, n.file)
}

// awaitClosing gives a release that is on its way, and will close the log, a moment to arrive.
func (r *request) awaitClosing(n *inode) {
	var closing chan struct{}
	if r.fs.inodes.with(func() { closing = n.closing }); closing == nil {
		return
	}
	select {
	case <-closing:
	case <-time.After(time.Second): // only a copy of the descriptor was closed
		r.fs.inodes.with(func() { n.closing = nil })
	}
}

func (r *request) answerAttr(n *inode, out *fuse.AttrOut) error {
	info, err := r.stat(n)
	r.fs.inodes.with(func() {
		if err == nil {
			n.setAttrLocked(info)
		} else if errors.Is(err, errcode.Deleted) && n.handles > 0 {
			n.attr.Nlink, err = 0, nil // as on a disk; a writer may have gone on to a successor
		}
		out.Attr = n.attr
	})
	return err
}

// GetAttr implements fuse.RawFileSystem.
func (f *fileSystem) GetAttr(interrupt <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if f.notifier.sent(&in.InHeader) {
		return f.attrForNotifier(&in.InHeader, out)
	}
	// Of the requests for a view's size only that of SEEK_END names a handle. It is not known, and a guess would mislead tac(1).
	if n := f.inodes.get(in.NodeId); n != nil && n.view != "" && in.Flags()&fuse.FUSE_GETATTR_FH != 0 {
		return fuse.Status(syscall.ESPIPE)
	}
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error { return r.answerAttr(n, out) })
}

// SetAttr implements fuse.RawFileSystem.
func (f *fileSystem) SetAttr(interrupt <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if f.notifier.sent(&in.InHeader) {
		return f.attrForNotifier(&in.InHeader, out)
	}
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error {
		if n.view != "" {
			return errReadOnlyView
		}
		change := changeOf(in)
		// cp -a sets the times and the mode before it closes, and what it has written must come first.
		var writing []*handle
		f.inodes.with(func() { writing = slices.Clone(n.writing) })
		closes := change.Mode != nil && *change.Mode&meta.WriteBits == 0
		for _, h := range writing {
			_ = h.eachWriter(func(w *engine.Writer) error { w.Settle(r, closes); return nil })
		}
		var err error
		if size, truncating := in.GetSize(); truncating {
			err = r.truncate(n, size, in.Valid&fuse.FATTR_FH != 0)
		} else if change != (meta.Change{}) {
			err = f.engine.SetAttr(r, r.caller, n.file, change)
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

func (r *request) truncate(n *inode, size uint64, byHandle bool) error {
	info, err := r.stat(n)
	if err != nil || info.Log == nil {
		return err
	}
	base := info.Log.First.Offset
	if byHandle {
		r.fs.inodes.with(func() { base = n.base })
	}
	if err := r.fs.engine.Truncate(n.file, info.Log, base+size); err != nil || byHandle {
		return err
	}
	return info.Attrs.Allow(r.caller, meta.Write)
}

// Access implements fuse.RawFileSystem.
func (f *fileSystem) Access(interrupt <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error {
		info, err := r.stat(n)
		if err != nil {
			return err
		}
		want := meta.Access(in.Mask)
		if n.view != "" && want&meta.Write != 0 || n.kind == catalog.Log && want&meta.Search != 0 && info.Attrs.Mode&0o111 == 0 {
			return errcode.Denied.New("not even root may")
		}
		return info.Attrs.Allow(r.caller, want)
	})
}

// StatFs implements fuse.RawFileSystem.
func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const blockBytes = 4096
	free, total := f.engine.Space()
	*out = fuse.StatfsOut{
		Bsize: blockBytes, Frsize: blockBytes, Blocks: total / blockBytes, Bfree: free / blockBytes, Bavail: free / blockBytes,
		Files: catalog.MaxNames, Ffree: uint64(catalog.MaxNames - f.engine.NameCount()), NameLen: catalog.MaxNameBytes,
	}
	return fuse.OK
}
