package fs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
)

// execFlag marks the open that execve(2) makes.
const execFlag = 0x20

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
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) (err error) {
		flags := openFlagsOf(in.Flags)
		seen, retry := f.openers.opening(r.thread)
		mayBounce := seen.inode == n && retry == nil && r.thread != 0
		if r.thread == 0 { // All such callers look alike, so the last lookup of the inode must stand for this one's.
			seen = f.inodes.lastSeen(n)
		} else if seen.inode != n {
			seen = sighting{}
		}
		if !flags.Write || f.inodes.hasReaders(n.ref.ID) {
			r.caller.PID = r.process()
		}
		handle := retry.take(n, flags)
		if handle == nil {
			handle, err = f.tree.Open(r, r.caller, n.ref, seen.at.inTree(), flags)
		}
		// The kernel does not say whether the open may create the log, so it has to look again.
		if gone := errors.Is(err, errcode.NotFound) || errors.Is(err, errcode.Deleted); gone && (mayBounce || r.thread == 0) {
			f.openers.bounce(r.thread, seen.at, flags, false)
			return errLookAgain
		}
		if err != nil {
			return err
		}
		file := r.newFile(handle, n, flags)
		if verdict := f.inodes.admit(file, r.caller.PID, seen, mayBounce); verdict != admitted {
			f.openers.bounce(r.thread, seen.at, flags, verdict == needsPrivate).keep(handle)
			return errLookAgain
		}
		f.answerOpen(file, in.Unique, out)
		return nil
	})
}

func (f *fileSystem) Create(interrupt <-chan struct{}, in *fuse.CreateIn, child string, out *fuse.CreateOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, dir *inode) error {
		at, flags := name{dir, child}, openFlagsOf(in.Flags)
		_, retry := f.openers.opening(r.thread)
		retry.expire()
		if !flags.Write {
			r.caller.PID = r.process()
		}
		return f.notifier.own(name{}, at, func() error {
			handle, err := f.tree.OpenOrCreate(r, r.caller, at.inTree(), in.Mode, flags)
			if err != nil {
				return err
			}
			log := handle.Opened()
			seen := f.inodes.found(at, &vfs.Found{Info: *log, Ref: vfs.Ref{ID: log.ID}}, wish{}, &out.EntryOut)
			file := r.newFile(handle, seen.inode, flags)
			f.inodes.admit(file, r.caller.PID, seen, false)
			f.answerOpen(file, in.Unique, &out.OpenOut)
			return nil
		})
	})
}

func (r *request) newFile(handle vfs.Handle, n *inode, flags vfs.OpenFlags) *file {
	f := &file{Handle: handle, inode: n, log: handle.Opened().ID, writes: flags.Write}
	if !flags.Write {
		f.process = r.caller.PID
	}
	if handle.ClosesLog() {
		f.released = make(chan struct{})
	}
	return f
}

func (f *fileSystem) answerOpen(file *file, request uint64, out *fuse.OpenOut) {
	out.Fh = f.addFile(file, request)
	// The page cache would split writes at page edges, and show a reader zeros in the last page of a log that grows elsewhere.
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	if file.inode.isStream() {
		out.OpenFlags |= fuse.FOPEN_NONSEEKABLE
	}
}

func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	file := f.files.remove(in.Fh)
	if file == nil { // The last daemon released it, and died before it answered.
		return
	}
	f.inodes.released(file)
	if err := f.close(file, kernel.Retried(&in.InHeader)); err != nil {
		f.logFailure.Do(func() {
			f.logger.Warn("a handle was closed with writes that had failed", "log", file.log, "error", err)
		})
	}
	if file.released != nil {
		close(file.released)
	}
}

func (f *fileSystem) close(file *file, retry bool) error {
	ctx := vfs.WithAttempt(context.Background(), vfs.Attempt{Retry: retry})
	err := f.resume(ctx, file)
	if err == nil || file.stopResuming() {
		err = file.Close(ctx)
	}
	if !f.loop.Frozen() {
		f.forgetFile(file)
	}
	return err
}
