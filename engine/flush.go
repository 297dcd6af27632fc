package engine

import (
	"cmp"
	"context"
)

// Flush is one process closing its descriptor: its unfinished line becomes a record, and pipelined writes are awaited.
// A failure of theirs stays to be reported again, as the process may be a mere child of the writer.
func (w *Writer) Flush(ctx context.Context, process uint64) error {
	defer w.flushed.Store(true)
	lines := w.finishLines(ctx, func(p uint64) bool { return p == process })
	waiting := w.pending.waitFor(ctx, 0)
	return cmp.Or(w.failed(), lines, waiting)
}

// Sync makes every unfinished line a record and waits for all that has been written.
func (w *Writer) Sync(ctx context.Context) error {
	lines := w.finishLines(ctx, func(uint64) bool { return true })
	return cmp.Or(w.acknowledge(ctx), lines)
}

// Settle commits what the handle has taken, before something else is done to the
// log. Unfinished lines go on waiting unless that will close the log, or the
// handle is one stream. A failure is kept for the writer to hear of.
func (w *Writer) Settle(ctx context.Context, closing bool) {
	w.fail(w.finishLines(ctx, func(uint64) bool { return closing || !w.options.Append }))
	_ = w.pending.waitFor(ctx, 0) // the writes go on without a caller who gives up
}

func (w *Writer) finishLines(ctx context.Context, chosen func(process uint64) bool) error {
	for {
		w.mu.Lock()
		next := w.framer.finishLine(chosen)
		if next == nil {
			w.mu.Unlock()
			return nil
		}
		if err := w.commit(ctx, next, true); err != nil {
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

// acknowledge waits for the pipelined writes and reports the first that failed, after which the handle works again.
func (w *Writer) acknowledge(ctx context.Context) error {
	if err := w.pending.waitFor(ctx, 0); err != nil {
		return err
	}
	if failure := w.failure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}
