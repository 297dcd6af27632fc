package fs

import (
	"errors"
	"io"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

var errUnmounting = errcode.Unavailable.New("the daemon is stopping")

func (f *fileSystem) Read(interrupt <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	n := 0
	status := f.onFile(interrupt, &in.InHeader, in.Fh, func(r *request, file *file) (err error) {
		forPageCache := in.ReadFlags&fuse.READ_LOCKOWNER == 0 // Every other read names an owner.
		if file.inode.isStream() && forPageCache {
			return errcode.Invalid.New("this view has no true size, so it cannot be spliced or mapped")
		}
		n, err = r.read(file, buffer[:in.Size], in.Offset)
		// The next read meets any error again, but the page cache would take a short read for the end of the file.
		if n > 0 && !forPageCache || errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	if !status.Ok() {
		return nil, status // go-fuse takes the status from any result, and an empty result is the end of the file.
	}
	return fuse.ReadResultData(buffer[:n]), status
}

func (r *request) read(file *file, p []byte, offset uint64) (int, error) {
	if file.inode.isView() {
		return file.ReadAt(r, r.untilSignal(), p, offset)
	}
	return file.head.read(p, offset, func() (int, error) { return file.ReadAt(r, r, p, file.base+offset) })
}

func (f *fileSystem) Write(interrupt <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), f.onFile(interrupt, &in.InHeader, in.Fh, func(r *request, file *file) error {
		if f.closing.Load() {
			return errUnmounting
		}
		return file.Write(r, f.writeOf(file, in, data))
	})
}

func (f *fileSystem) CanStartWrite(in *fuse.WriteIn) bool {
	file := f.files.get(in.Fh)
	return !f.closing.Load() && file.resumed.Load() && file.CanStartWrite(vfs.Write{Append: in.Flags&syscall.O_APPEND != 0, Offset: file.base + in.Offset})
}

func (f *fileSystem) StartWrite(in *fuse.WriteIn, data []byte, beforeWait func(), done func(fuse.Status)) {
	file := f.files.get(in.Fh)
	file.StartWrite(f.writeOf(file, in, data), beforeWait, func(err error) {
		f.saveProgress(file)
		done(f.status(err))
	})
}

func (f *fileSystem) writeOf(file *file, in *fuse.WriteIn, data []byte) vfs.Write {
	tag, retry := f.tagOf(file, in)
	return vfs.Write{
		Tag: tag, Retry: retry,
		Data: data, Append: in.Flags&syscall.O_APPEND != 0, Offset: file.base + in.Offset, Process: in.LockOwner, UID: in.Uid,
		Sync:      in.Flags&syscall.O_DSYNC != 0, // No FSYNC follows a direct write.
		Announced: file.log == file.inode.ref.ID && f.inodes.isOnly(file.inode),
	}
}

// Flush comes with each close(2) of a descriptor.
func (f *fileSystem) Flush(interrupt <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		file := f.files.get(in.Fh)
		if !file.resumed.Load() && !f.atStake[in.LockOwner] { // Like any close(2) with nothing to do, it needs no quorum.
			return nil
		}
		if err := f.resume(r, file); err != nil {
			return err
		}
		defer f.saveProgress(file)
		if file.released != nil {
			f.inodes.setClosing(file.inode, file.released)
		}
		return file.Flush(r, in.LockOwner)
	})
}

func (f *fileSystem) Fsync(interrupt <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.onFile(interrupt, &in.InHeader, in.Fh, func(r *request, file *file) error { return file.Sync(r) })
}
