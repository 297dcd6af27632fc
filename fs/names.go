package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// name is a name in a directory, as the kernel knows that.
type name struct {
	parent *inode
	name   string
}

func (n name) inTree() vfs.Name {
	if n.parent == nil {
		return vfs.Name{}
	}
	return vfs.Name{Dir: n.parent.ref.ID, Name: n.name}
}

func (f *fileSystem) Lookup(interrupt <-chan struct{}, in *fuse.InHeader, child string, out *fuse.EntryOut) fuse.Status {
	if f.notifier.sent(in) {
		return f.notifier.lookup(in, child, out)
	}
	return f.serve(interrupt, in, func(r *request) error {
		dir := f.inodes.get(in.NodeId)
		if dir == nil {
			return errLookAgain
		}
		at := name{dir, child}
		if found, ok := f.tree.LookupWithoutQuorum(r, r.caller, dir.ref.ID, child); ok {
			n := f.inodes.found(r.thread, at, &found, out)
			if found.Kind == meta.Directory {
				f.inodes.setUnverified(n, &at)
			}
			return nil
		}
		if err := r.verify(dir); err != nil {
			return err
		}
		found, err := f.tree.Lookup(r, r.caller, dir.ref.ID, child)
		if err != nil {
			return err
		}
		return r.answerEntry(at, found, out)
	})
}

// answerEntry leaves a log's state to GETATTR, which always follows if it is wanted, unless the choice of inode depends on it.
func (r *request) answerEntry(at name, found vfs.Found, out *fuse.EntryOut) (err error) {
	if found.Kind == meta.Log && found.Ref.View == "" && r.fs.inodes.needsState(r.thread, found.ID) {
		if found.Info, err = r.fs.tree.Stat(r, found.Ref); err != nil {
			return err
		}
	}
	r.fs.inodes.found(r.thread, at, &found, out)
	return nil
}

// inode returns the inode that a request is about, once the path to it is known to be current.
func (r *request) inode(id uint64) (*inode, error) {
	n := r.fs.inodes.get(id)
	if n == nil {
		return nil, errLookAgain
	}
	return n, r.verify(n)
}

// verify looks a directory up again if it was found without a quorum.
func (r *request) verify(n *inode) error {
	at := r.fs.inodes.unverified(n)
	if at == nil {
		return nil
	}
	if err := r.verify(at.parent); err != nil {
		return err
	}
	found, err := r.fs.tree.Lookup(r, r.caller, at.parent.ref.ID, at.name)
	if errcode.Uncertain(err) {
		return err
	}
	r.fs.inodes.setUnverified(n, nil)
	if err != nil || found.Ref != n.ref {
		return errLookAgain
	}
	return nil
}

// make runs a creation in a directory and answers with its entry.
func (f *fileSystem) make(interrupt <-chan struct{}, in *fuse.InHeader, child string, out *fuse.EntryOut, create func(*request, tlog.ID) (vfs.Found, error)) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, dir *inode) error {
		found, err := create(r, dir.ref.ID)
		if err != nil {
			return err
		}
		return r.answerEntry(name{dir, child}, found, out)
	})
}

func (f *fileSystem) Mkdir(interrupt <-chan struct{}, in *fuse.MkdirIn, child string, out *fuse.EntryOut) fuse.Status {
	return f.make(interrupt, &in.InHeader, child, out, func(r *request, dir tlog.ID) (vfs.Found, error) {
		return f.tree.Mkdir(r, r.caller, dir, child, in.Mode)
	})
}

func (f *fileSystem) Mknod(interrupt <-chan struct{}, in *fuse.MknodIn, child string, out *fuse.EntryOut) fuse.Status {
	if in.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return fuse.EPERM
	}
	return f.make(interrupt, &in.InHeader, child, out, func(r *request, dir tlog.ID) (vfs.Found, error) {
		return f.tree.Create(r, r.caller, dir, child, in.Mode)
	})
}

func (f *fileSystem) Symlink(interrupt <-chan struct{}, in *fuse.InHeader, target, child string, out *fuse.EntryOut) fuse.Status {
	return f.make(interrupt, in, child, out, func(r *request, dir tlog.ID) (vfs.Found, error) {
		return f.tree.Symlink(r, r.caller, dir, child, target)
	})
}

func (f *fileSystem) Readlink(interrupt <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = f.onInode(interrupt, in, func(_ *request, n *inode) error {
		target = []byte(n.target)
		return nil
	})
	return target, status
}

func (f *fileSystem) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (f *fileSystem) Unlink(interrupt <-chan struct{}, in *fuse.InHeader, child string) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, dir *inode) error { return f.tree.Remove(r, r.caller, dir.ref.ID, child) })
}

func (f *fileSystem) Rmdir(interrupt <-chan struct{}, in *fuse.InHeader, child string) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, dir *inode) error { return f.tree.Rmdir(r, r.caller, dir.ref.ID, child) })
}

func (f *fileSystem) Rename(interrupt <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	return f.onInode(interrupt, &in.InHeader, func(r *request, fromDir *inode) error {
		toDir, err := r.inode(in.Newdir)
		if err != nil {
			return err
		}
		return f.tree.Rename(r, r.caller, name{fromDir, from}.inTree(), name{toDir, to}.inTree(), in.Flags != 0)
	})
}
