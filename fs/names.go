package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// Lookup implements fuse.RawFileSystem.
func (f *fileSystem) Lookup(interrupt <-chan struct{}, in *fuse.InHeader, child string, out *fuse.EntryOut) fuse.Status {
	if f.notifier.sent(in) {
		return f.lookupForNotifier(in, child, out)
	}
	return f.serve(interrupt, in, func(r *request) error {
		dir := f.inodes.get(in.NodeId)
		if dir == nil {
			return errLookAgain
		}
		at := name{dir, child}
		logName, options, isView := engine.SplitView(child)
		if r.lookupWithoutQuorum(at, logName, options, out) {
			return nil
		}
		if err := r.verify(dir); err != nil {
			return err
		}
		entry, err := f.engine.Lookup(r, r.caller, dir.file, child)
		if isView && (errors.Is(err, errcode.NotFound) || errors.Is(err, errcode.NameTooLong)) {
			return r.lookupView(name{dir, logName}, options, false, out)
		}
		if err != nil {
			return err
		}
		return r.answerEntry(at, entry, out)
	})
}

// answerEntry leaves a log's attributes to GETATTR, which always follows if they are wanted, unless the choice of inode depends on them.
func (r *request) answerEntry(at name, entry *engine.Entry, out *fuse.EntryOut) (err error) {
	info := engine.Info{Entry: entry}
	if entry.Kind != catalog.Log {
		info.Attrs = &entry.Attrs
	} else if r.fs.inodes.needsState(r.thread, entry.ID) {
		if info, err = r.fs.engine.Stat(r, entry.ID); err != nil {
			return err
		}
	}
	r.fs.inodes.found(r.thread, at, info, out)
	return nil
}

// lookupWithoutQuorum finds a local view, and the directories on the way to what may turn out to be one.
func (r *request) lookupWithoutQuorum(at name, logName, options string, out *fuse.EntryOut) (found bool) {
	e := r.fs.engine
	entry, err := e.LookupLocal(r.caller, at.parent.file, at.name)
	if options != "" && err != nil {
		view, err := engine.ParseView(options, e.Now())
		return err == nil && view.Local && r.lookupView(name{at.parent, logName}, options, true, out) == nil
	}
	if err != nil || entry.Kind != catalog.Directory || e.HasQuorum() {
		return false
	}
	n := r.fs.inodes.found(r.thread, at, engine.Info{Entry: entry, Attrs: &entry.Attrs}, out)
	r.fs.inodes.with(func() { n.unverified = &at })
	return true
}

func (r *request) lookupView(log name, options string, local bool, out *fuse.EntryOut) error {
	e := r.fs.engine
	entry, err := e.ViewedLog(r, r.caller, log.parent.file, log.name, local)
	if err != nil {
		return err
	}
	view, err := e.ParseViewOf(entry.ID, options)
	if err == nil {
		r.fs.inodes.foundView(entry, options, view.Local, out)
	}
	return err
}

// make runs a creation in a directory and answers with its entry.
func (f *fileSystem) make(interrupt <-chan struct{}, in *fuse.InHeader, child string, out *fuse.EntryOut, create func(*request, engine.ID) (*engine.Entry, error)) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, dir *inode) error {
		entry, err := create(r, dir.file)
		if err != nil {
			return err
		}
		return r.answerEntry(name{dir, child}, entry, out)
	})
}

// onInode serves a request about one inode.
func (f *fileSystem) onInode(interrupt <-chan struct{}, in *fuse.InHeader, handle func(*request, *inode) error) fuse.Status {
	return f.serve(interrupt, in, func(r *request) error {
		n, err := r.inode(in.NodeId)
		if err != nil {
			return err
		}
		return handle(r, n)
	})
}

// Mkdir implements fuse.RawFileSystem.
func (f *fileSystem) Mkdir(interrupt <-chan struct{}, in *fuse.MkdirIn, child string, out *fuse.EntryOut) fuse.Status {
	return f.make(interrupt, &in.InHeader, child, out, func(r *request, dir engine.ID) (*engine.Entry, error) {
		return f.engine.Mkdir(r, r.caller, dir, child, in.Mode)
	})
}

// Mknod implements fuse.RawFileSystem.
func (f *fileSystem) Mknod(interrupt <-chan struct{}, in *fuse.MknodIn, child string, out *fuse.EntryOut) fuse.Status {
	if in.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return fuse.EPERM
	}
	return f.make(interrupt, &in.InHeader, child, out, func(r *request, dir engine.ID) (*engine.Entry, error) {
		return f.engine.Create(r, r.caller, dir, child, in.Mode)
	})
}

// Symlink implements fuse.RawFileSystem.
func (f *fileSystem) Symlink(interrupt <-chan struct{}, in *fuse.InHeader, target, child string, out *fuse.EntryOut) fuse.Status {
	return f.make(interrupt, in, child, out, func(r *request, dir engine.ID) (*engine.Entry, error) {
		return f.engine.Symlink(r, r.caller, dir, child, target)
	})
}

// Readlink implements fuse.RawFileSystem.
func (f *fileSystem) Readlink(interrupt <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = f.onInode(interrupt, in, func(_ *request, n *inode) error {
		info, err := f.engine.StatLocal(n.file) // a target never changes
		if err == nil {
			target = []byte(info.Entry.Target)
		}
		return err
	})
	return target, status
}

// Link implements fuse.RawFileSystem.
func (f *fileSystem) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

// Unlink implements fuse.RawFileSystem.
func (f *fileSystem) Unlink(interrupt <-chan struct{}, in *fuse.InHeader, child string) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, dir *inode) error {
		if err := f.engine.RefuseView(r, r.caller, dir.file, child); err != nil {
			return err
		}
		return f.engine.Remove(r, r.caller, dir.file, child)
	})
}

// Rmdir implements fuse.RawFileSystem.
func (f *fileSystem) Rmdir(interrupt <-chan struct{}, in *fuse.InHeader, child string) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, dir *inode) error { return f.engine.Rmdir(r, r.caller, dir.file, child) })
}

// Rename implements fuse.RawFileSystem.
func (f *fileSystem) Rename(interrupt <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	return f.onInode(interrupt, &in.InHeader, func(r *request, fromDir *inode) error {
		toDir, err := r.inode(in.Newdir)
		if err == nil {
			err = f.engine.RefuseView(r, r.caller, fromDir.file, from)
		}
		if err != nil {
			return err
		}
		return f.engine.Rename(r, r.caller, fromDir.file, from, toDir.file, to, engine.RenameOptions{NoReplace: in.Flags != 0})
	})
}

// OpenDir implements fuse.RawFileSystem.
func (f *fileSystem) OpenDir(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, dir *inode) error {
		listing, err := f.engine.List(r, r.caller, dir.file)
		if err == nil {
			out.Fh = f.handles.add(&handle{inode: dir, caller: r.caller.Resolved(), listing: listing, fresh: true})
		}
		return err
	})
}

// ReadDir implements fuse.RawFileSystem. It pages through one listing, which a rewind renews.
func (f *fileSystem) ReadDir(interrupt <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) (err error) {
		h := f.handles.get(in.Fh)
		h.mu.Lock()
		defer h.mu.Unlock()
		if in.Offset == 0 && !h.fresh {
			if h.listing, err = f.engine.List(r, h.caller, h.inode.file); err != nil {
				return err
			}
		}
		h.fresh = false
		_, parent, _ := f.engine.Path(h.inode.file)
		dots := []*engine.Entry{{Name: ".", ID: h.inode.file, Kind: catalog.Directory}, {Name: "..", ID: max(parent, engine.Root), Kind: catalog.Directory}}
		for i := in.Offset; i < uint64(len(dots)+len(h.listing)); i++ {
			entry := dots[min(i, 1)]
			if i > 1 {
				entry = h.listing[i-2]
			}
			if !out.AddDirEntry(fuse.DirEntry{Name: entry.Name, Ino: uint64(entry.ID), Mode: fileTypes[entry.Kind], Off: i + 1}) {
				break
			}
		}
		return nil
	})
}

// ReleaseDir implements fuse.RawFileSystem.
func (f *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { f.handles.remove(in.Fh) }

// FsyncDir implements fuse.RawFileSystem. A change of names is durable when it returns.
func (f *fileSystem) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }
