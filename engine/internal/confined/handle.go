package confined

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

var (
	errNotReading = errcode.NotPermitted.New("the handle was not opened for reading")
	errNotWriting = errcode.NotPermitted.New("the handle was not opened for writing")
)

// handle makes the checks that the node's own handles leave to the kernel. As on a local disk, it stays with a log that is moved.
type handle struct {
	vfs.Handle
	fs    *fileSystem
	flags vfs.OpenFlags
}

func (f *fileSystem) confine(inner vfs.Handle, flags vfs.OpenFlags, err error) (vfs.Handle, error) {
	if err != nil {
		return nil, err
	}
	return &handle{inner, f, readable(flags)}, nil
}

// allow returns nil while the holder is admitted, if the handle was opened for some use.
func (h *handle) allow(opened bool, refusal error) error {
	switch {
	case h.fs.Life.Err() != nil:
		return context.Cause(h.fs.Life)
	case !opened:
		return refusal
	}
	return nil
}

func (h *handle) ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (int, error) {
	if err := h.allow(h.flags.Read, errNotReading); err != nil {
		return 0, err
	}
	return h.Handle.ReadAt(ctx, waiting, p, offset)
}

func (f *fileSystem) vouchFor(w *vfs.Write) {
	w.Announced = false // The kernel that raises the event is not this node's.
	if f.OneUser {
		w.UID = f.Holder.UID
	}
}

func (h *handle) Write(ctx context.Context, w vfs.Write) error {
	if err := h.allow(h.flags.Write, errNotWriting); err != nil {
		return err
	}
	h.fs.vouchFor(&w)
	return h.Handle.Write(ctx, w)
}

func (h *handle) StartWrite(w vfs.Write, beforeWait func(), done func(error)) {
	if err := h.allow(h.flags.Write, errNotWriting); err != nil {
		done(err)
		return
	}
	h.fs.vouchFor(&w)
	h.Handle.StartWrite(w, beforeWait, done)
}

func (h *handle) Truncate(ctx context.Context, offset uint64) error {
	if err := h.allow(h.flags.Write, errNotWriting); err != nil {
		return err
	}
	return h.Handle.Truncate(ctx, offset)
}

func (h *handle) SetLock(ctx, waiting context.Context, l vfs.Lock) error {
	if err := h.fs.allowLock(l.Type); err != nil {
		return err
	}
	return h.Handle.SetLock(ctx, waiting, l)
}

func (f *fileSystem) allowLock(kind vfs.LockType) error {
	switch {
	case kind == vfs.Unlocked:
		return nil
	case kind != vfs.Shared && f.Holder.Scope.ReadOnly:
		return f.Holder.Scope.AllowChange()
	}
	return context.Cause(f.Life)
}
