package appender

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// maxWriteBytes leaves room in a batch for the sizes of a write that is all newlines.
const maxWriteBytes = MaxBatchBytes / 4

// errAbandoned is not Interrupted, which would tell the caller that it can safely write again.
var errAbandoned = errcode.Unavailable.New("gave up waiting for the write, which may yet be appended")

// Options say how a log is opened for writing.
type Options struct {
	// AtOffsets says that the writer means to write at offsets, and so has no use for the log's successors.
	AtOffsets bool
	// Created is for the caller who has just made the log, and may write to it whatever its mode.
	Created bool
	// Resume opens a log even if it has closed, to learn what became of batches that were sent before.
	Resume bool
}

// Write is bytes to append, and how.
type Write struct {
	Data []byte
	// With AtOffset the write is refused unless the log ends at Offset, counted from its first byte ever.
	// Without it the write goes to the end wherever that is, and follows the log through rotations.
	AtOffset bool
	Offset   uint64
	// Process tells apart those who share the handle, so that their unfinished lines do not mix.
	Process uint64
	UID     uint32
	// Sync waits for the commit even if the log is pipelined.
	Sync bool
	// Announced says that the local kernel raises the inotify event for this write.
	Announced bool
	// Lock, if set, must still be held.
	Lock *locks.Lock
}

// Writer is an open handle that appends to a log. While it is open the log cannot be deleted. It is safe for concurrent use.
type Writer struct {
	appender *Appender
	caller   meta.Caller
	opened   *logstate.State
	handle   handles.Writer
	queue    *queue
	// target is the log that was opened, or its successor. Only the goroutine that sends the queue's batches uses it.
	target tlog.ID

	pipelined atomic.Bool
	pending   gauge                 // counts the pipelined writes that have not ended
	failure   atomic.Pointer[error] // of a pipelined write, until a Write or a Sync has reported it

	mu     sync.Mutex
	framer framer
	closed bool
}

// Open opens a log for writing.
func (a *Appender) Open(ctx context.Context, c meta.Caller, log tlog.ID, options Options) (*Writer, error) {
	entry, err := a.Router.LogEntry(ctx, log)
	if err != nil {
		return nil, err
	}
	w := &Writer{appender: a, caller: c, target: log}
	w.handle = handles.Writer{Log: log, Lineage: entry.Lineage, FollowsRotation: !options.AtOffsets}
	if err := a.Handles.AddWriter(&w.handle); err != nil {
		return nil, err
	}
	w.queue = a.queues.acquire(entry.Lineage)
	w.opened, err = a.Router.LogState(ctx, log)
	if err == nil {
		err = mayOpen(c, w.opened, options)
	}
	if err != nil {
		w.release()
		return nil, err
	}
	w.pipelined.Store(w.opened.Attrs.Settings.Pipelined)
	w.framer = framer{lines: w.opened.Attrs.Settings.Lines, fixed: w.opened.Next != w.opened.First}
	return w, nil
}

func mayOpen(c meta.Caller, state *logstate.State, options Options) error {
	switch err := state.Phase.Allows(logstate.Append); {
	case err != nil && options.Resume, err == nil && options.Created:
		return nil
	case err != nil:
		return err
	}
	return state.Attrs.Allow(c, meta.Write)
}

// Log is the log that was opened.
func (w *Writer) Log() tlog.ID { return w.handle.Log }

// Opened is the log's state when it was opened.
func (w *Writer) Opened() *logstate.State { return w.opened }

// Write appends bytes as one record, or as the log's framing says, and keeps no reference to them.
// Unless the log is pipelined, they are on a majority of its replicas when it returns nil.
func (w *Writer) Write(ctx context.Context, request Write) error {
	if len(request.Data) > maxWriteBytes {
		return errcode.TooLarge.New("one write may have %d bytes", maxWriteBytes)
	}
	w.handle.Flushed.Store(false)
	if failure := w.failed(); failure != nil {
		return cmp.Or(w.reportFailure(ctx), failure) // Another caller may be given it first.
	}
	if err := w.fixFraming(ctx); err != nil {
		return err
	}
	var undo func()
	_, err := w.commit(ctx, request.Sync, func() (next *write) {
		next, undo = w.framer.frame(request)
		return next
	})
	dropped := errors.Is(err, errEarlierWriteFailed)
	if notAppended := dropped || err != nil && !errors.Is(err, errcode.Unavailable); notAppended && undo != nil {
		w.mu.Lock()
		undo() // The start of the line waits for the caller to retry.
		w.mu.Unlock()
	}
	if dropped {
		return cmp.Or(w.reportFailure(ctx), err)
	}
	return err
}

// fixFraming reads the settings once more if the log was empty when it was opened, because its framing could still change.
func (w *Writer) fixFraming(ctx context.Context) error {
	w.mu.Lock()
	fixed := w.framer.fixed
	w.mu.Unlock()
	if fixed {
		return nil
	}
	state, err := w.appender.Router.LogState(ctx, w.Log())
	if errors.Is(err, errcode.Deleted) {
		state = w.opened // The write itself will fail, or find a successor.
	} else if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.framer.lines = state.Attrs.Settings.Lines
	w.framer.fixed = true
	w.pipelined.Store(state.Attrs.Settings.Pipelined)
	return nil
}

// commit queues the write that frame returns, if there is one, and waits for it unless it is pipelined.
// frame runs under w.mu, so that writes are queued in the order they were framed.
func (w *Writer) commit(ctx context.Context, sync bool, frame func() *write) (framed bool, err error) {
	a := w.appender
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return false, errcode.Invalid.New("the writer is closed")
	}
	next := frame()
	if next == nil {
		w.mu.Unlock()
		return false, nil
	}
	var done chan error
	pipelined := w.pipelined.Load() && !sync
	if pipelined {
		next.records.Data = bytes.Clone(next.records.Data)
		next.announced = false // The kernel raises its event when the write returns, which is too soon to read it.
		w.pending.add(1)
		a.queuedBytes.add(next.memoryBytes())
	} else {
		done = make(chan error, 1)
		next.done = func(err error) { done <- err }
	}
	wasIdle := w.enqueue(next)
	w.mu.Unlock()

	if pipelined {
		if wasIdle {
			go a.sendNext(w.queue)
		}
		_ = a.queuedBytes.waitFor(ctx, maxQueuedBytes) // The write is queued, whatever becomes of its caller.
		return true, nil
	}
	if wasIdle {
		a.send(ctx, w.queue, 0, raftnode.InlineIfAlone, func() {}) // The batch ends with ctx, so it holds this write alone.
	}
	return true, w.await(ctx, next, done)
}

func (w *Writer) enqueue(next *write) (wasIdle bool) {
	a := w.appender
	next.writer = w
	next.records.Node = a.NodeName
	if a.Timeout > 0 {
		next.deadline = time.Now().Add(a.Timeout)
	}
	return w.queue.add(next, &a.queues)
}

func (w *Writer) await(ctx context.Context, next *write, done <-chan error) error {
	if len(done) > 0 { // An answer that has come counts, even if ctx has ended too.
		return <-done
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		w.queue.abandon(next)
		return errAbandoned
	}
}

// CanStart reports whether the next write is simply one durable record, and so may be made with Start.
func (w *Writer) CanStart() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.framer.fixed && !w.framer.lines && !w.closed && !w.pipelined.Load() && w.failed() == nil
}

// Start is Write for a caller that serves many writers and has no goroutine for each. It keeps the data, which must not
// be empty, and calls done with the outcome. If the queue is idle it sends the batch on the caller's goroutine,
// and calls beforeWait if it is about to wait for the disk or the network.
func (w *Writer) Start(request Write, beforeWait func(), done func(error)) {
	w.handle.Flushed.Store(false)
	next := newWrite(request, false)
	next.done = done
	if w.enqueue(next) {
		w.appender.send(w.appender.life, w.queue, smallBatchBytes, raftnode.AlwaysInline, beforeWait)
	}
}

// finish ends one of the writer's writes.
func (w *Writer) finish(ended *write, err error) {
	if ended.done != nil {
		ended.done(err)
		return
	}
	w.fail(err)
	w.appender.queuedBytes.add(-ended.memoryBytes())
	w.pending.add(-1)
}

// Close is Sync, and then releases the handle. A second call does nothing.
func (w *Writer) Close(ctx context.Context) error {
	err := w.Sync(ctx)
	w.mu.Lock()
	again := w.closed
	w.closed = true
	w.mu.Unlock()
	if again {
		return nil
	}
	w.release()
	return err
}

func (w *Writer) release() {
	w.appender.Handles.RemoveWriter(&w.handle)
	w.appender.queues.release(w.queue)
}
