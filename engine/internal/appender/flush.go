package appender

import (
	"cmp"
	"context"
)

// Flush is one process closing its descriptor: its unfinished line becomes a record, and pipelined writes are awaited.
// Their failure stays to be reported again, because the process may be a mere child of the one that wrote.
func (w *Writer) Flush(ctx context.Context, process uint64) error {
	defer w.handle.Flushed.Store(true)
	lines := w.finishLines(ctx, func(line Write) bool { return line.Process == process })
	waiting := w.pending.waitFor(ctx, 0)
	return cmp.Or(w.failed(), lines, waiting)
}

// Buffered reports whether Flush may have something to wait for.
func (w *Writer) Buffered() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.framer.unfinished) > 0 || w.pending.level.Load() > 0
}

// Sync makes every unfinished line a record, and waits for all that has been written.
func (w *Writer) Sync(ctx context.Context) error {
	lines := w.finishLines(ctx, func(Write) bool { return true })
	return cmp.Or(w.reportFailure(ctx), lines)
}

// Drain commits what the handle has taken, before something else is done to the log. A line that is not in the handle's
// own stream goes on waiting for its newline, unless allLines is set. A failure is kept for the next Write or Sync to report.
func (w *Writer) Drain(ctx context.Context, allLines bool) {
	w.fail(w.finishLines(ctx, func(line Write) bool { return allLines || line.Stream == 0 }))
	defer w.saveLines()
	_ = w.pending.waitFor(ctx, 0) // The writes go on without a caller who gives up.
}

func (w *Writer) finishLines(ctx context.Context, chosen func(Write) bool) error {
	if !w.distrustLines(ctx, chosen) {
		return nil
	}
	defer w.endFlush()
	for {
		framed, err := w.queueWrite(ctx, true, func() *write { return w.framer.finishLine(chosen) })
		if !framed {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// fail keeps the first failure of a write that has already returned.
func (w *Writer) fail(err error) {
	if err != nil {
		w.failure.CompareAndSwap(nil, new(err))
	}
}

// failed returns that failure. While there is one, later writes must fail too, or the log would have a gap.
func (w *Writer) failed() error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// reportFailure waits for the pipelined writes and returns the first failure among them, after which the handle works again.
func (w *Writer) reportFailure(ctx context.Context) error {
	if err := w.pending.waitFor(ctx, 0); err != nil {
		return err
	}
	if failure := w.failure.Swap(nil); failure != nil {
		w.saveLines()
		return *failure
	}
	return nil
}
