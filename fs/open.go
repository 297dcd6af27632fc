package fs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// execFlag marks the open that execve(2) makes.
const execFlag = 0x20

// file is an open log or view. Its log is its inode's, unless a rotation came between the lookup and the open.
type file struct {
	vfs.Handle
	inode *inode
	base  uint64 // the log's offset at the file's offset 0
	// released is closed at the release, if that will close the log. Otherwise it is nil.
	released chan struct{}
}

func openFlagsOf(flags uint32) vfs.OpenFlags {
	return vfs.OpenFlags{
		Read:      flags&syscall.O_ACCMODE != syscall.O_WRONLY,
		Write:     flags&syscall.O_ACCMODE != syscall.O_RDONLY,
		Append:    flags&syscall.O_APPEND != 0,
		Truncate:  flags&syscall.O_TRUNC != 0,
		Exclusive: flags&syscall.O_EXCL != 0,
		Execute:   flags&execFlag != 0,
	}
}

func (f *fileSystem) Open(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error {
		flags := openFlagsOf(in.Flags)
		if flags.Write && !n.isView() {
			if bounce := f.inodes.writerArrives(r.thread, n); bounce {
				return errLookAgain
			}
			defer f.inodes.writerArrived(n)
		}
		handle, err := f.tree.Open(r, r.caller, n.ref, f.inodes.nameOf(r.thread, n).inTree(), flags)
		if err == nil && !n.isView() && f.inodes.bounceIfOutdated(r.thread, n, handle.Opened(), flags.Write) {
			_ = handle.Close(r) // Nothing has been written.
			return errLookAgain
		}
		f.inodes.endOpen(r.thread, n, errors.Is(err, errcode.Deleted))
		if err == nil {
			f.answerOpen(handle, n, flags, out)
		}
		return err
	})
}

func (f *fileSystem) Create(interrupt <-chan struct{}, in *fuse.CreateIn, child string, out *fuse.CreateOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, dir *inode) error {
		at, flags := name{dir, child}, openFlagsOf(in.Flags)
		handle, err := f.tree.OpenOrCreate(r, r.caller, at.inTree(), in.Mode, flags)
		if err != nil {
			return err
		}
		log := handle.Opened()
		n := f.inodes.found(r.thread, at, &vfs.Found{Info: *log, Ref: vfs.Ref{ID: log.ID}}, &out.EntryOut)
		f.inodes.endOpen(r.thread, n, false)
		f.answerOpen(handle, n, flags, &out.OpenOut)
		return nil
	})
}

func (f *fileSystem) answerOpen(handle vfs.Handle, n *inode, flags vfs.OpenFlags, out *fuse.OpenOut) {
	file := &file{Handle: handle, inode: n}
	if handle.ClosesLog() {
		file.released = make(chan struct{})
	}
	f.inodes.opened(file, flags.Write)
	out.Fh = f.files.add(file)
	// The page cache would split writes at page edges, and show a reader zeros in the last page of a log that grows elsewhere.
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
}

func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	file := f.files.remove(in.Fh)
	f.inodes.released(file)
	if err := file.Close(context.Background()); err != nil {
		f.logFailure.Do(func() {
			f.logger.Warn("a handle was closed with writes that had failed", "log", file.Opened().ID, "error", err)
		})
	}
	if file.released != nil {
		close(file.released)
	}
}
