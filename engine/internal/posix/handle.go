package posix

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// handle implements vfs.Handle, which documents its methods.
type handle struct {
	fs     *FileSystem
	caller meta.Caller
	ref    vfs.Ref
	flags  vfs.OpenFlags
	opened meta.Info
	writer *appender.Writer // nil if the handle is read-only
	// closesLog says that the handle made its log with no write bit, as cp does with a read-only file.
	closesLog bool
	// continueAt is the offset at which a write continues the handle's last one.
	continueAt atomic.Uint64
	locks      atomic.Pointer[[]*heldLock] // taken through the handle; replaced and never changed
	lockLapsed atomic.Bool                 // until that has been reported

	saving   sync.Mutex
	tracker  func(vfs.HandleState)
	position *vfs.ViewPosition
	held     atomic.Uint64

	reading sync.Mutex
	file    *reader.File
	stream  *reader.Stream
}

func (h *handle) Opened() *meta.Info { return &h.opened }
func (h *handle) ClosesLog() bool    { return h.closesLog }

func (h *handle) ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (int, error) {
	if h.flags.Write && !h.flags.Read {
		return 0, errcode.Denied.New("the handle is not open for reading")
	}
	if err := h.reportLapse(); err != nil {
		return 0, err
	}
	h.reading.Lock()
	defer h.reading.Unlock()
	if h.stream != nil {
		h.savePosition()
		return h.stream.ReadAt(ctx, waiting, p, offset)
	}
	if h.file == nil {
		cursor, err := h.fs.Fetcher.OpenAllowed(ctx, h.caller, h.opened.ID, false) // The open has checked the permission.
		if err != nil {
			return 0, err
		}
		h.file = reader.NewFile(cursor)
	}
	defer h.saveHold()
	return h.file.ReadAt(ctx, p, offset)
}

func (h *handle) Close(ctx context.Context) error {
	defer h.Track(nil)
	defer h.releaseLocks(ctx)
	h.closeReader()
	if h.writer == nil {
		return nil
	}
	if err := h.writer.Close(ctx); err != nil || !h.closesLog {
		return err
	}
	info, err := h.fs.Tree.Stat(ctx, h.opened.ID)
	if err == nil && info.Mode&meta.WriteBits == 0 && info.Next != info.First {
		err = h.fs.Attrs.CloseLog(ctx, meta.System, info.ID)
	}
	return err
}

func (h *handle) closeReader() {
	h.reading.Lock()
	defer h.reading.Unlock()
	if h.file != nil {
		h.file.Close()
	}
	if h.stream != nil {
		h.stream.Close()
	}
}
