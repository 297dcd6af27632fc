package posix

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// Without O_APPEND, a write that continues from where its handle last wrote is an append: the program is writing
// a stream, and would not mind if another writer's records came in between. Any other write must be at the log's true end.

// nowhere is handle.continueAt until the first write to a log that had records.
const nowhere = math.MaxUint64

func (h *handle) appends(w *vfs.Write) bool { return w.Append || w.Offset == h.continueAt.Load() }

func (h *handle) wrote(w *vfs.Write) { h.continueAt.Store(w.Offset + uint64(len(w.Data))) }

func (h *handle) Write(ctx context.Context, w vfs.Write) error {
	if h.writer == nil {
		return errcode.Denied.New("the handle is not open for writing")
	}
	request := appender.WriteOf(&w, h.fence())
	request.AtOffset = !h.appends(&w)
	err := h.writer.Write(ctx, request)
	if request.AtOffset && h.endedAt(ctx, w.Offset, err) {
		request.AtOffset = false
		err = h.writer.Write(ctx, request)
	}
	if err == nil {
		h.wrote(&w)
	}
	return err
}

// endedAt reports whether a write was at the true end, and was refused only because the log takes no more. It may then go where an append would.
func (h *handle) endedAt(ctx context.Context, offset uint64, refusal error) bool {
	if !errors.Is(refusal, errcode.Closed) && !errors.Is(refusal, errcode.Deleted) {
		return false
	}
	state, err := h.fs.Fetcher.Router.LogState(ctx, h.opened.ID)
	if state == nil { // The last state of a deleted log goes with its space.
		return errors.Is(err, errcode.Deleted) && offset == h.opened.Next.Offset
	}
	return offset == state.Next.Offset
}

func (h *handle) CanStartWrite(w vfs.Write) bool {
	return h.writer != nil && !w.Retry && h.appends(&w) && h.writer.CanStart()
}

func (h *handle) StartWrite(w vfs.Write, beforeWait func(), done func(error)) {
	if w.Append {
		h.wrote(&w)
		h.writer.Start(appender.WriteOf(&w, h.fence()), beforeWait, done)
		return
	}
	end := w.Offset + uint64(len(w.Data))
	h.writer.Start(appender.WriteOf(&w, h.fence()), beforeWait, func(err error) {
		if err == nil {
			h.continueAt.Store(end)
		}
		done(err)
	})
}

func (h *handle) Truncate(ctx context.Context, offset uint64) error {
	info, err := h.fs.Tree.Stat(ctx, h.opened.ID)
	if err == nil && offset != info.Next.Offset {
		return h.fs.Refusals.Note(info.ID, h.caller.UID, errTruncate)
	}
	return err
}

func (h *handle) Drain(ctx context.Context, closesLog bool) {
	if h.writer != nil {
		h.writer.Drain(ctx, closesLog)
	}
}

// Flush goes on without a caller who gives up, such as a process that has been killed while there is no quorum.
func (h *handle) Flush(ctx context.Context, process uint64) error {
	buffered := h.writer != nil && h.writer.Buffered()
	if !buffered && !h.fs.owners.claimed(ownerKey{h.opened.ID, process, true}) {
		return h.flush(ctx, process) // Nothing in it will wait.
	}
	done := make(chan error, 1)
	go func() { done <- h.flush(context.WithoutCancel(ctx), process) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errcode.Unavailable.New("gave up waiting for the flush, which goes on")
	}
}

func (h *handle) flush(ctx context.Context, process uint64) error {
	defer h.flushLocks(ctx, process)
	if h.writer == nil {
		return h.reportLapse()
	}
	return cmp.Or(h.writer.Flush(ctx, process), h.reportLapse())
}

func (h *handle) Sync(ctx context.Context) error {
	if h.writer == nil {
		return nil
	}
	return h.writer.Sync(ctx)
}
