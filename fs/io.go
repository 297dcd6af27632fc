package fs

import (
	"errors"
	"io"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// Read implements fuse.RawFileSystem.
func (f *fileSystem) Read(interrupt <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	n := 0
	status := f.serve(interrupt, &in.InHeader, func(r *request) (err error) {
		h := f.handles.get(in.Fh)
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.stream == nil && h.file == nil {
			if h.file, err = f.engine.OpenFile(r, engine.Caller{}, h.log); err != nil { // the open checked the permission
				return err
			}
		}
		if h.stream != nil && in.ReadFlags&fuse.READ_LOCKOWNER == 0 { // only the page cache names no owner
			return errcode.Invalid.New("a view has no size, so it cannot be spliced or mapped")
		}
		if h.stream != nil {
			// Waiting for a record is the one thing, beside a lock, that any signal may interrupt.
			n, err = h.stream.ReadAt(r, &fuse.Context{Cancel: interrupt}, buffer[:in.Size], in.Offset)
			if n > 0 {
				f.inodes.with(func() { h.inode.viewBytes = max(h.inode.viewBytes, in.Offset+uint64(n)) })
			}
		} else {
			n, err = h.file.ReadAt(r, buffer[:in.Size], h.base+in.Offset)
		}
		if n > 0 || errors.Is(err, io.EOF) {
			return nil // the next read meets the error again
		}
		return err
	})
	if !status.Ok() {
		return nil, status // go-fuse takes the status from any result, and an empty one is end of file
	}
	return fuse.ReadResultData(buffer[:n]), status
}

var errUnmounting = errcode.Unavailable.New("the daemon is stopping")

// Write implements fuse.RawFileSystem.
func (f *fileSystem) Write(interrupt <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), f.serve(interrupt, &in.InHeader, func(r *request) error {
		if f.closing.Load() {
			return errUnmounting
		}
		h := f.handles.get(in.Fh)
		w, err := r.writerOf(h, in.Flags&syscall.O_APPEND != 0)
		if err != nil {
			return err
		}
		return w.Write(r, f.writeOf(h, in, data))
	})
}

func (f *fileSystem) writeOf(h *handle, in *fuse.WriteIn, data []byte) engine.Write {
	return engine.Write{
		Data: data, Offset: h.base + in.Offset, Process: in.LockOwner, UID: in.Uid, Lock: h.fence(),
		Sync:      in.Flags&syscall.O_DSYNC != 0, // no FSYNC follows a direct write
		Announced: h.log == h.inode.file && f.inodes.isCurrent(h.inode),
	}
}

func (r *request) writerOf(h *handle, appending bool) (*engine.Writer, error) {
	if w := h.writer(appending).Load(); w != nil {
		return w, nil
	}
	// The kernel lets in one write at a time, so nothing races with this.
	if err := h.eachWriter(func(w *engine.Writer) error { return w.Sync(r) }); err != nil {
		return nil, err
	}
	w, err := r.fs.engine.OpenWriter(r, engine.Caller{}, h.log, engine.WriterOptions{Append: appending})
	if err == nil {
		h.writer(appending).Store(w)
	}
	return w, err
}

// Flush implements fuse.RawFileSystem. It comes with each close(2) of a descriptor.
func (f *fileSystem) Flush(interrupt <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		h := f.handles.get(in.Fh)
		defer f.locks.flush(r, h, in.LockOwner)
		if h.released != nil {
			f.inodes.with(func() { h.inode.closing = h.released })
		}
		return h.eachWriter(func(w *engine.Writer) error { return w.Flush(r, in.LockOwner) })
	})
}

// Fsync implements fuse.RawFileSystem.
func (f *fileSystem) Fsync(interrupt <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		return f.handles.get(in.Fh).eachWriter(func(w *engine.Writer) error { return w.Sync(r) })
	})
}
