package posix

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// handle implements vfs.Handle, which documents its methods.
type handle struct {
	fs     *FileSystem
	opened meta.Info
	writer *appender.Writer // nil if the handle is read-only
	// closesLog says that the handle made its log with no write bit, as cp does with a read-only file.
	closesLog bool
	// appending is whether the last write had O_APPEND, which fcntl(2) can change.
	appending atomic.Bool
	locks     atomic.Pointer[[]*heldLock] // taken through the handle; replaced and never changed

	reading sync.Mutex
	file    *reader.File
	stream  *reader.Stream
}

func (h *handle) Opened() *meta.Info { return &h.opened }
func (h *handle) ClosesLog() bool    { return h.closesLog }

func (h *handle) ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (int, error) {
	h.reading.Lock()
	defer h.reading.Unlock()
	if h.stream != nil {
		return h.stream.ReadAt(ctx, waiting, p, offset)
	}
	if h.file == nil {
		cursor, err := h.fs.Fetcher.Open(ctx, meta.System, h.opened.ID, false) // The open has checked the permission.
		if err != nil {
			return 0, err
		}
		h.file = reader.NewFile(cursor)
	}
	return h.file.ReadAt(ctx, p, offset)
}

func (h *handle) Write(ctx context.Context, w vfs.Write) error {
	if h.appending.Swap(w.Append) != w.Append {
		if err := h.writer.Sync(ctx); err != nil {
			return err
		}
	}
	return h.writer.Write(ctx, h.translate(w))
}

func (h *handle) CanStartWrite(appending bool) bool {
	return h.writer != nil && h.appending.Load() == appending && h.writer.CanStart()
}

func (h *handle) StartWrite(w vfs.Write, beforeWait func(), done func(error)) {
	h.writer.Start(h.translate(w), beforeWait, done)
}

func (h *handle) translate(w vfs.Write) appender.Write {
	return appender.Write{
		Data: w.Data, AtOffset: !w.Append, Offset: w.Offset, Process: w.Process, UID: w.UID,
		Sync: w.Sync, Announced: w.Announced, Lock: h.fence(),
	}
}

func (h *handle) Truncate(ctx context.Context, offset uint64) error {
	info, err := h.fs.Tree.Stat(ctx, h.opened.ID)
	if err == nil && offset != info.Next.Offset {
		return h.fs.Refusals.Note(info.ID, errTruncate)
	}
	return err
}

func (h *handle) Drain(ctx context.Context, closesLog bool) {
	if h.writer != nil {
		h.writer.Drain(ctx, closesLog)
	}
}

func (h *handle) Flush(ctx context.Context, process uint64) error {
	defer h.flushLocks(ctx, process)
	if h.writer == nil {
		return nil
	}
	return h.writer.Flush(ctx, process)
}

func (h *handle) Sync(ctx context.Context) error {
	if h.writer == nil {
		return nil
	}
	return h.writer.Sync(ctx)
}

func (h *handle) Close(ctx context.Context) error {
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
