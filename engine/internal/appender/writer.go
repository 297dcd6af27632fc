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
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// maxWriteBytes leaves room in a batch for the sizes of a write that is all newlines.
const maxWriteBytes = MaxBatchBytes / 4

// errAbandoned is not Interrupted, which would tell the caller that it can safely write again.
var errAbandoned = errcode.Unavailable.New("gave up waiting for the write, which may yet be appended")

// errOvertaken answers a write that its mount has given up, which must not take effect after the calls that followed it.
var errOvertaken = errcode.Unavailable.New("the mount has given the write up")

// Write is bytes to append, and how.
type Write struct {
	Data []byte
	// With AtOffset the write is refused unless the log ends at Offset, counted from its first byte ever.
	// It then waits for its commit. Without it the write goes to the end wherever that is, and follows the log.
	AtOffset bool
	Offset   uint64
	// Stream tells apart those whose unfinished lines must not mix. 0 is the handle's own stream.
	Stream uint64
	// Process is the one whose Flush ends an unfinished line.
	Process uint64
	UID     uint32
	// Sync waits for the commit even if the log is pipelined.
	Sync bool
	// Announced says that the local kernel raises the inotify event for this write.
	Announced bool
	// Lock, if set, must still be held.
	Lock *locks.Lock
	// Tag, Retry and Remote are those of a vfs.Write.
	Tag           vfs.Tag
	Retry, Remote bool
}

// WriteOf returns a mount's write as an append that depends on a lock, which may be nil.
func WriteOf(w *vfs.Write, lock *locks.Lock) Write {
	request := Write{
		Data: w.Data, Offset: w.Offset, Process: w.Process, UID: w.UID, Sync: w.Sync, Announced: w.Announced, Lock: lock,
		Tag: w.Tag, Retry: w.Retry, Remote: w.Remote,
	}
	if w.Append { // Processes that share an offset share one stream too.
		request.Stream = w.Process
	}
	return request
}

// Writer is an open handle that appends to a log. While it is open the log cannot be deleted under the name that was opened.
// It is safe for concurrent use.
type Writer struct {
	appender  *Appender
	caller    meta.Caller
	created   bool // as in Options
	opened    *logstate.State
	log       tlog.ID
	ownStream uint64
	handle    handles.Writer
	// target is the log that was opened, or the one that the writer has followed it to.
	target atomic.Uint64
	// waitedForName is used only by the goroutine that completes the writer's batches.
	waitedForName bool
	onChange      func()
	tagged        atomic.Bool

	pipelined     atomic.Bool
	lastPipelined atomic.Uint64         // the sequence of its tag
	pending       gauge                 // counts the pipelined writes that have not ended
	failure       atomic.Pointer[error] // of a pipelined write, until a Write or a Sync has reported it

	mu     sync.Mutex
	queue  *queue
	framer framer
	closed bool
	// since and slot are those of a vfs.WriterState.
	since, slot uint64
	// latest is the highest tag that has been framed or started.
	latest vfs.Tag
	// writing counts the framed writes, and the flushes of lines, that have not ended. lastFramed is the sequence of the latest write.
	writing    int
	lastFramed uint64
	saved      savedLines
	// inDoubt is a write from before the writer was resumed, which may have put an unfinished line in the log. Only its retry can tell.
	inDoubt uint64
}

// Write appends bytes as one record, or as the log's framing says, and keeps no reference to them.
// Unless the log is pipelined, they are on a majority of its replicas when it returns nil.
func (w *Writer) Write(ctx context.Context, request Write) error {
	if len(request.Data) > maxWriteBytes {
		return errcode.TooLarge.New("one write may have %d bytes", maxWriteBytes)
	}
	w.handle.Flushed.Store(false)
	w.dropLinesInDoubt(request.Tag)
	if failure := w.failed(); failure != nil {
		return cmp.Or(w.reportFailure(ctx), failure) // Another caller may be given it first.
	}
	defer w.saveLines()
	if request.Retry {
		if absorbed, err := w.absorbRetry(ctx, request); absorbed || err != nil {
			return w.appender.Refusals.Note(w.log, request.UID, noRetry(err))
		}
	}
	if err := w.prepare(ctx, &request); err != nil {
		return w.appender.Refusals.Note(w.log, request.UID, noRetry(err))
	}
	err := w.frameAndQueue(ctx, request)
	if errors.Is(err, errEarlierWriteFailed) {
		return cmp.Or(w.reportFailure(ctx), err)
	}
	return err
}

func (w *Writer) frameAndQueue(ctx context.Context, request Write) error {
	var undo func()
	framed := false
	_, err := w.queueWrite(ctx, request.Sync || request.AtOffset || request.Retry, func() (next *write) {
		overtaken := request.Tag.Slot == w.latest.Slot && request.Tag.Sequence != 0 && request.Tag.Sequence < w.latest.Sequence
		// A mount cancels a write before it makes the handle's next call, which may be a flush, and has no tag.
		if overtaken || request.Remote && ctx.Err() != nil {
			return nil
		}
		w.latest = request.Tag
		framed = true
		w.writing++
		w.inDoubt = 0
		next, undo = w.framer.frame(request)
		return next
	})
	if !framed {
		return cmp.Or(err, errOvertaken)
	}
	if request.Retry && mayPassLater(request, err) {
		err = errcode.Unavailable.New("%v; a second attempt was refused: %v", errFateUnknown, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writing--
	if err == nil {
		w.lastFramed = request.Tag.Sequence
	}
	notAppended := errors.Is(err, errEarlierWriteFailed) || err != nil && !errors.Is(err, errcode.Unavailable)
	if notAppended && undo != nil {
		undo() // The start of the line waits for the caller to retry.
	}
	return err
}

// prepare learns of any change of framing. If the log is framed by lines it also checks
// a write's offset, which the log itself cannot do for bytes that may be held back.
func (w *Writer) prepare(ctx context.Context, request *Write) error {
	if w.handle.Reframed.Swap(false) {
		if err := w.reframe(ctx); err != nil {
			w.handle.Reframed.Store(true)
			return err
		}
	}
	startsTagging := w.mustStartTagging()
	if startsTagging {
		w.tagged.Store(true)
	}
	w.mu.Lock()
	lines := w.framer.lines
	learnsSlot := w.pipelined.Load() && w.slot != request.Tag.Slot
	if learnsSlot {
		w.slot = request.Tag.Slot
	}
	w.mu.Unlock()
	if startsTagging || learnsSlot {
		w.onChange()
	}
	if !lines || !request.AtOffset {
		return nil
	}
	w.Drain(ctx, false)
	state, err := w.appender.Router.LogState(ctx, w.log)
	if err != nil {
		return err
	}
	request.AtOffset = false
	return cmp.Or(state.Phase.Allows(logstate.Append), state.CheckEnd(request.Offset))
}

func (w *Writer) reframe(ctx context.Context) error {
	a := w.appender
	log := tlog.ID(w.target.Load())
	w.mu.Lock()
	log = max(log, a.Catalog.Head(w.queue.lineage))
	w.mu.Unlock()
	state, err := a.Router.LogState(ctx, log)
	if errors.Is(err, errcode.Deleted) {
		return nil // The write itself will fail, or follow the log.
	}
	if err != nil {
		return err
	}
	w.pipelined.Store(state.Attrs.Settings.Pipelined)
	w.mu.Lock()
	changed := w.framer.lines != state.Attrs.Settings.Lines
	w.framer.lines = state.Attrs.Settings.Lines
	w.mu.Unlock()
	if changed {
		w.onChange()
	}
	return w.finishLines(ctx, func(Write) bool { return !state.Attrs.Settings.Lines })
}

// queueWrite queues the write that frame returns, if there is one, and waits for it unless it is pipelined.
// frame runs under w.mu, so that writes are queued in the order they were framed.
func (w *Writer) queueWrite(ctx context.Context, sync bool, frame func() *write) (framed bool, err error) {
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
		w.lastPipelined.Store(next.tag.Sequence)
		next.charged = w.queue
		a.charge(next.charged, next.memoryBytes())
	} else {
		done = make(chan error, 1)
		next.done = func(err error) { done <- err }
	}
	q, wasIdle := w.enqueueLocked(next)
	w.mu.Unlock()

	if pipelined {
		if wasIdle {
			go a.sendNext(q)
		}
		_ = a.awaitRoom(ctx, q) // The write is queued, whatever becomes of its caller.
		return true, nil
	}
	if wasIdle {
		// The batch is given up when ctx ends, which must not fail another caller's write. A limit of 0 bytes keeps those out.
		a.send(ctx, q, 0, raftnode.InlineIfAlone, func() {})
	}
	return true, w.await(ctx, next, done)
}

func (w *Writer) enqueueLocked(next *write) (_ *queue, wasIdle bool) {
	a := w.appender
	next.writer = w
	if !w.tagged.Load() {
		next.tag = vfs.Tag{}
	}
	next.records.Node = a.NodeName
	if a.Timeout > 0 {
		next.deadline = time.Now().Add(a.Timeout)
	}
	return w.queue, w.queue.add(&a.queues, next)
}

func (w *Writer) await(ctx context.Context, next *write, done <-chan error) error {
	if len(done) > 0 { // An answer that has come counts, even if ctx has ended too.
		return <-done
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		w.mu.Lock()
		defer w.mu.Unlock()
		w.queue.abandon(next)
		return errAbandoned
	}
}

// CanStart reports whether the next write is simply one durable record, and so may be made with Start.
func (w *Writer) CanStart() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.handle.Reframed.Load() && !w.framer.lines && !w.closed && !w.pipelined.Load() && w.failed() == nil && !w.mustStartTagging()
}

// Start is Write for a caller that serves many writers and has no goroutine for each. It keeps the data, which must not
// be empty, and calls done with the outcome. If the queue is idle it sends the batch on the caller's goroutine,
// and calls beforeWait if it is about to wait for the disk or the network. With a nil beforeWait it never waits.
func (w *Writer) Start(request Write, beforeWait func(), done func(error)) {
	w.handle.Flushed.Store(false)
	next := newWrite(request, false)
	next.done = done
	w.mu.Lock()
	w.latest = request.Tag
	q, wasIdle := w.enqueueLocked(next)
	w.mu.Unlock()
	switch {
	case !wasIdle:
	case beforeWait == nil:
		w.appender.sendNext(q)
	default:
		w.appender.send(w.appender.life, q, smallBatchBytes, raftnode.AlwaysInline, beforeWait)
	}
}

// finish ends one of the writer's writes.
func (w *Writer) finish(ended *write, err error) {
	if !errors.Is(err, errEarlierWriteFailed) && !errors.Is(err, vfs.ErrSendAgain) {
		_ = w.appender.Refusals.Note(ended.log(), ended.records.UID, err)
	}
	if ended.done != nil {
		ended.done(err)
		return
	}
	w.fail(err)
	w.appender.charge(ended.charged, -ended.memoryBytes())
	w.pending.add(-1)
}
