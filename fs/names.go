package fs

import (
	"context"
	"errors"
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

func (n name) inTree() meta.Name {
	if n.parent == nil {
		return meta.Name{}
	}
	return meta.Name{Dir: n.parent.ref.ID, Name: n.name}
}

// make runs a creation in a directory and answers with its entry.
func (f *fileSystem) make(interrupt <-chan struct{}, in *fuse.InHeader, child string, out *fuse.EntryOut, create func(*request, tlog.ID) (vfs.Found, error)) fuse.Status {
	if f.notifier.sent(in) {
		return f.notifier.created(out)
	}
	return f.onInode(interrupt, in, func(r *request, dir *inode) error {
		at := name{dir, child}
		return f.notifier.own(name{}, at, func() error {
			found, err := create(r, dir.ref.ID)
			if err != nil {
				return err
			}
			return r.answerEntry(at, found, out)
		})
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
	return f.remove(interrupt, in, child, f.tree.Remove)
}

func (f *fileSystem) Rmdir(interrupt <-chan struct{}, in *fuse.InHeader, child string) fuse.Status {
	return f.remove(interrupt, in, child, f.tree.Rmdir)
}

func (f *fileSystem) remove(interrupt <-chan struct{}, in *fuse.InHeader, child string, remove func(context.Context, meta.Caller, tlog.ID, string) error) fuse.Status {
	if f.notifier.sent(in) {
		return fuse.OK
	}
	return f.onInode(interrupt, in, func(r *request, dir *inode) error {
		at := name{dir, child}
		return f.notifier.own(at, name{}, func() error {
			return r.move(at, in.Unique, func(ctx context.Context) error { return remove(ctx, r.caller, dir.ref.ID, child) })
		})
	})
}

// move takes a name away from the file that the caller has just found under it, or from one that has taken its place since.
func (r *request) move(at name, id uint64, change func(context.Context) error) error {
	attempt := r.fs.inodes.noteMove(at.parent, id, r.fs.openers.foundAt(r.thread, at))
	for {
		refusal := change(vfs.WithAttempt(r, attempt))
		if !errors.Is(refusal, errcode.Deleted) {
			return refusal
		}
		found, err := r.fs.tree.Lookup(r, r.caller, at.parent.ref.ID, at.name)
		if err != nil {
			return err
		}
		// The name may be back with the same file, and then the kernel looks it up once more.
		if found.ID == attempt.Subject {
			return refusal
		}
		attempt = r.fs.inodes.changeSubject(at.parent, found.ID)
	}
}

func (f *fileSystem) Rename(interrupt <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	if f.notifier.sent(&in.InHeader) {
		return fuse.OK
	}
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	return f.onInode(interrupt, &in.InHeader, func(r *request, fromDir *inode) error {
		toDir, err := r.inode(in.Newdir)
		if err != nil {
			return err
		}
		source, target := name{fromDir, from}, name{toDir, to}
		return f.notifier.own(source, target, func() error {
			return r.move(source, in.Unique, func(ctx context.Context) error {
				return f.tree.Rename(ctx, r.caller, source.inTree(), target.inTree(), in.Flags != 0)
			})
		})
	})
}
