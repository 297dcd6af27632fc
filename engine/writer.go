package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/raftnode"
)

// WriterOptions say how a log is opened for writing.
type WriterOptions struct {
	// Append writes at the end wherever that is, and follows the log through rotations.
	// Without it a write is accepted only at the offset where the log ends.
	Append bool
	// Created is for the caller who has just made the log, and may write to it whatever its mode.
	Created bool
	// Resume opens a log even if it has closed, to learn what became of batches that were sent before.
	Resume bool
}

// Writer is an open handle that appends to a log. While it is open the log cannot be deleted.
type Writer struct {
	engine  *Engine
	caller  Caller
	options WriterOptions
	log     ID
	opened  *logstate.State
	lane    *lane
	target  ID // log or its successor; the lane's to change

	pipelined atomic.Bool
	// flushed says that a descriptor was closed after the last write, so the handle may be about to go.
	flushed atomic.Bool
	failure atomic.Pointer[error] // of a pipelined write, until a Write or a Sync has reported it

	pending gauge // pipelined writes

	mu     sync.Mutex
	framer framer
	closed bool
}

// Write is bytes to append, and how.
type Write struct {
	Data []byte
	// Offset is where the log must end, in bytes since it began. A writer that appends ignores it.
	Offset uint64
	// Process tells apart those who share the handle, so that their unfinished lines do not mix.
	Process uint64
	UID     uint32
	// Sync waits for the commit even if the log is pipelined.
	Sync bool
	// Announced says that this node's watchers of the log hear of the write without Watch.
	Announced bool
	// Lock, if set, must still be held.
	Lock *Lock
}

// OpenWriter opens a log for writing.
func (e *Engine) OpenWriter(ctx context.Context, c Caller, log ID, options WriterOptions) (*Writer, error) {
	entry, err := e.logEntry(ctx, log)
	if err != nil {
		return nil, err
	}
	w := &Writer{engine: e, caller: c, options: options, log: log, target: log}
	if err := register(&e.handles, &e.handles.writers, entry.Lineage, w); err != nil {
		return nil, err
	}
	w.lane = e.lanes.use(entry.Lineage)
	if w.opened, err = e.logState(ctx, log); err == nil {
		err = w.mayOpen()
	}
	if err != nil {
		w.release()
		return nil, err
	}
	w.pipelined.Store(w.opened.Attrs.Settings.Pipelined)
	w.framer = framer{lines: w.opened.Attrs.Settings.Lines, fixed: w.opened.Next != w.opened.First}
	return w, nil
}

func (w *Writer) mayOpen() error {
	switch err := w.opened.Phase.Allows(logstate.Append); {
	case err != nil && w.options.Resume, err == nil && w.options.Created:
		return nil
	case err != nil:
		return err
	}
	return w.opened.Attrs.Allow(w.caller, meta.Write)
}

// Log is the log that the writer was opened on.
func (w *Writer) Log() ID { return w.log }

// Opened is the log's state when it was opened.
func (w *Writer) Opened() *logstate.State { return w.opened }

// Append appends bytes as Write does, for a writer that was opened to append.
func (w *Writer) Append(ctx context.Context, data []byte) error {
	return w.Write(ctx, Write{Data: data, UID: w.caller.UID})
}

// Write appends bytes as one record, or as the log's framing says. It keeps no hold on them.
// Unless the log is pipelined, they are on a majority of its replicas when it returns nil.
func (w *Writer) Write(ctx context.Context, request Write) error {
	if len(request.Data) > MaxBatchBytes/4 {
		return errcode.TooLarge.New("one write may have %d bytes", MaxBatchBytes/4)
	}
	w.flushed.Store(false)
	if failure := w.failed(); failure != nil {
		return cmp.Or(w.acknowledge(ctx), failure) // another caller may hear of it first
	}
	if err := w.settleFraming(ctx); err != nil {
		return err
	}
	w.mu.Lock()
	next, undo := w.framer.frame(request, !w.options.Append)
	err := w.commit(ctx, next, request.Sync)
	dropped := errors.Is(err, errEarlierWriteFailed)
	if undo != nil && (dropped || err != nil && !errors.Is(err, errcode.Unavailable)) {
		w.mu.Lock()
		undo() // nothing was appended, so the start of the line waits for the caller to try again
		w.mu.Unlock()
	}
	if dropped {
		return cmp.Or(w.acknowledge(ctx), err)
	}
	return err
}

// settleFraming looks at the log once more if it was empty when opened, as its framing could still change.
func (w *Writer) settleFraming(ctx context.Context) error {
	w.mu.Lock()
	fixed := w.framer.fixed
	w.mu.Unlock()
	if fixed {
		return nil
	}
	state, err := w.engine.logState(ctx, w.log)
	if errors.Is(err, errcode.Deleted) {
		state, err = w.opened, nil // the write itself will fail, or find a successor
	}
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.framer.lines, w.framer.fixed = state.Attrs.Settings.Lines, true
		w.pipelined.Store(state.Attrs.Settings.Pipelined)
	}
	return err
}

// queuedOverheadBytes is roughly what a pipelined write takes beside its records.
const queuedOverheadBytes = 256

func (next *write) budget() int64 { return int64(len(next.records.Data) + queuedOverheadBytes) }

// commit is called with w.mu held, so that writes are queued in the order they were framed, and releases it.
func (w *Writer) commit(ctx context.Context, next *write, sync bool) error {
	e := w.engine
	if w.closed || next == nil {
		defer w.mu.Unlock()
		if w.closed {
			return errcode.Invalid.New("the writer is closed")
		}
		return nil
	}
	var done chan error
	pipelined := w.pipelined.Load() && !sync
	if pipelined {
		// Watchers hear of the write when it returns, which is too soon to read it.
		next.records.Data, next.announced = append([]byte(nil), next.records.Data...), false
		w.pending.add(1)
		e.queuedBytes.add(next.budget())
	} else {
		done = make(chan error, 1)
		next.done = func(err error) { done <- err }
	}
	idle := w.enqueue(next)
	w.mu.Unlock()

	if idle && pipelined {
		go e.launchAside(w.lane)
	} else if idle {
		// The flight has this write alone, as it ends with ctx.
		e.launch(ctx, w.lane, 0, raftnode.InlineIfAlone, func() {})
	}
	if pipelined {
		_ = e.queuedBytes.waitFor(ctx, maxQueuedBytes) // the write is queued, whatever becomes of its caller
		return nil
	}
	return w.await(ctx, next, done)
}

func (w *Writer) enqueue(next *write) (idle bool) {
	next.writer, next.records.Node = w, w.engine.identity.Name
	if timeout := w.engine.config.WriteTimeout; timeout > 0 {
		next.deadline = time.Now().Add(timeout)
	}
	return w.engine.lanes.enqueue(w.lane, next)
}

func (w *Writer) await(ctx context.Context, next *write, done <-chan error) error {
	select {
	case err := <-done:
		return err
	default:
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	w.lane.mu.Lock()
	defer w.lane.mu.Unlock()
	next.abandoned = true
	return errAbandoned
}

// errAbandoned is not Interrupted, which would say that the write can be made again.
var errAbandoned = errcode.Unavailable.New("gave up waiting for the write, which may yet be appended")

// CanStart reports whether the next write is simply one durable record, and so may be made with Start.
func (w *Writer) CanStart() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.framer.fixed && !w.framer.lines && !w.closed && !w.pipelined.Load() && w.failed() == nil
}

// Start is Write for a caller that serves many writers and has no goroutine to
// spare for each. It keeps the data, which must not be empty, and calls done
// with the outcome. It calls beforeWait if it is about to wait for the disk or the network.
func (w *Writer) Start(request Write, beforeWait func(), done func(error)) {
	w.flushed.Store(false)
	next := newWrite(request, false)
	if next.done = done; !w.enqueue(next) {
		return
	}
	w.engine.launch(w.engine.ctx, w.lane, quickFlightBytes, raftnode.AlwaysInline, beforeWait)
}

// finish is the lane's report on a write.
func (w *Writer) finish(done *write, log ID, result request.Result, err error) {
	if err == nil {
		w.target = log
		w.pipelined.Store(result.Pipelined)
	}
	if done.done != nil {
		done.done(err)
		return
	}
	w.fail(err)
	w.engine.queuedBytes.add(-done.budget())
	w.pending.add(-1)
}

// Close syncs and releases the handle. If it made the log with no write bit and
// filled it, as cp does with a read-only file, the log is closed too.
func (w *Writer) Close(ctx context.Context) error {
	err := w.Sync(ctx)
	w.mu.Lock()
	again := w.closed
	w.closed = true
	w.mu.Unlock()
	if again {
		return nil
	}
	defer w.release()
	if err != nil || !w.ClosesLog() {
		return err
	}
	state, err := w.engine.logState(ctx, w.log)
	if err == nil && state.Attrs.Mode&meta.WriteBits == 0 && state.Next != state.First {
		err = w.engine.CloseLog(ctx, Caller{}, w.log)
	}
	return err
}

// ClosesLog reports whether Close may close the log as well.
func (w *Writer) ClosesLog() bool {
	return w.options.Created && !w.options.Append && w.opened.Attrs.Mode&meta.WriteBits == 0
}

func (w *Writer) release() {
	unregister(&w.engine.handles, &w.engine.handles.writers, w.lane.lineage, w)
	w.engine.lanes.release(w.lane)
}
