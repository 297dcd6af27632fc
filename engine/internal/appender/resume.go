package appender

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// A writer can be resumed by another process, on any node, from a vfs.WriterState. The write that was under way is
// then retried, and its tag tells whether it is in the log already.

// maxSavedLineBytes bounds the unfinished lines in a state, which is saved after each write that leaves one.
const maxSavedLineBytes = 64 << 10

var (
	errLostInMemory = errcode.Unavailable.New(
		"the process that served this handle was killed while it had pipelined writes or an unfinished line in memory, and they may be lost")
	errFateUnknown = errcode.Unavailable.New("the process that served this handle stopped during the write, which may or may not be in the log")
)

// savedLines is a writer's unfinished lines as of the last write that has ended.
type savedLines struct {
	lines    []vfs.Write
	framed   uint64
	volatile bool
	unsaved  []uint64
}

// Resume returns a writer that carries on from a state. Its unfinished lines depend on lock, which may be nil.
func (a *Appender) Resume(ctx context.Context, c meta.Caller, log tlog.ID, state *vfs.HandleState, lock *locks.Lock, onChange func()) (*Writer, error) {
	saved := state.Writer
	lineage := saved.Lineage
	target, err := a.Router.LogEntry(ctx, saved.Target)
	if err == nil {
		lineage = target.Lineage
	} else if !errors.Is(err, errcode.Deleted) { // The writer of a deleted log may yet follow it.
		return nil, err
	}
	w := &Writer{appender: a, caller: c, created: saved.Created, log: log, ownStream: saved.Stream, onChange: onChange}
	w.target.Store(uint64(saved.Target))
	w.tagged.Store(saved.Tagged)
	w.since, w.slot = saved.Since, saved.Slot
	w.saved = savedLines{saved.Lines, saved.Framed, saved.Volatile, saved.Unsaved}
	w.lastFramed, w.framer.lines = saved.Framed, saved.ByLine
	if len(saved.Lines) > 0 && state.LastWrite > saved.Framed {
		w.inDoubt = state.LastWrite
	}
	for _, line := range saved.Lines {
		held := WriteOf(&line, lock)
		held.Data = bytes.Clone(held.Data)
		held.Retry = true
		w.framer.unfinished = append(w.framer.unfinished, held)
	}
	w.handle = handles.Writer{Lineage: lineage, Name: saved.Name}
	w.handle.Reframed.Store(true)
	if err := a.Handles.AddWriter(&w.handle); err != nil {
		return nil, err
	}
	w.queue = a.queues.acquire(lineage)
	if err := w.checkLosses(ctx, state); err != nil {
		w.release()
		return nil, err
	}
	return w, nil
}

// checkLosses has the next call report what the writer had accepted and is not known to be in the log.
func (w *Writer) checkLosses(ctx context.Context, state *vfs.HandleState) error {
	lost := state.Writer.Volatile
	if last := state.Progress.Pipelined; last != 0 && !lost {
		appended, err := w.wasAppended(ctx, vfs.Tag{Slot: state.Writer.Slot, Sequence: last})
		if err != nil && !errors.Is(err, errFateUnknown) {
			return err
		}
		lost = !appended
	}
	if lost {
		w.saved.volatile = true
		w.fail(errLostInMemory)
	}
	return nil
}

// State returns what Resume needs.
func (w *Writer) State() *vfs.WriterState {
	w.mu.Lock()
	defer w.mu.Unlock()
	return &vfs.WriterState{
		Target: tlog.ID(w.target.Load()), Lineage: w.queue.lineage, Name: w.handle.Name, Created: w.created, Stream: w.ownStream,
		Tagged: w.tagged.Load(), Since: w.since, Slot: w.slot, Lines: w.saved.lines, Framed: w.saved.framed, Volatile: w.saved.volatile,
		Unsaved: w.saved.unsaved, ByLine: w.framer.lines,
	}
}

// Pipelined is vfs.Progress.Pipelined.
func (w *Writer) Pipelined() uint64 {
	if w.pending.level.Load() == 0 && w.failed() == nil {
		return 0
	}
	return w.lastPipelined.Load()
}

// Abandon releases the handle, and leaves its unfinished lines to whoever resumes it. It reports whether the handle was open.
func (w *Writer) Abandon() (wasOpen bool) {
	w.mu.Lock()
	wasOpen = !w.closed
	w.closed = true
	w.mu.Unlock()
	if wasOpen {
		w.release()
	}
	return wasOpen
}

// mustStartTagging reports whether the cluster has come to allow tags since the writer was opened.
func (w *Writer) mustStartTagging() bool {
	return !w.tagged.Load() && w.appender.Catalog.ClusterVersion() >= 2
}

// retarget moves the writer to a log of the same lineage.
func (w *Writer) retarget(log tlog.ID) {
	if w.target.Swap(uint64(log)) != uint64(log) {
		w.onChange()
	}
}

// saveLines brings the state up to date after a write or a flush. The lines of a write that is still under way must stay out of it.
func (w *Writer) saveLines() {
	w.mu.Lock()
	unchanged := w.writing > 0 || len(w.framer.unfinished) == 0 && len(w.saved.lines) == 0 && !w.saved.volatile && w.failed() == nil
	if !unchanged {
		before := w.saved
		w.saved = w.framer.save(w.lastFramed)
		if !w.saved.volatile && w.failed() != nil {
			w.saved.volatile, w.saved.unsaved = true, before.unsaved
		}
	}
	w.mu.Unlock()
	if !unchanged {
		w.onChange()
	}
}

func (f *framer) save(framed uint64) savedLines {
	saved, size := savedLines{framed: framed}, 0
	for _, held := range f.unfinished {
		size += len(held.Data) + queuedOverheadBytes
		// The framer only appends to a line, so the state can share its bytes.
		saved.lines = append(saved.lines, vfs.Write{Data: slices.Clip(held.Data), Append: held.Stream != 0, Process: held.Process, UID: held.UID})
	}
	if size > maxSavedLineBytes {
		return f.saveNone(framed)
	}
	return saved
}

// saveNone is save for lines that the state cannot have.
func (f *framer) saveNone(framed uint64) savedLines {
	saved := savedLines{framed: framed, volatile: true}
	for _, held := range f.unfinished {
		saved.unsaved = append(saved.unsaved, held.Process)
	}
	return saved
}

// distrustLines is called before some lines are flushed, and reports whether there are any. A flush has no tag, so until it
// has ended the state must neither offer them again nor vouch for them. If the flush is itself a retry, or a write is
// in doubt, they are dropped and reported instead. If there are any, endFlush must follow.
func (w *Writer) distrustLines(ctx context.Context, chosen func(Write) bool) bool {
	w.mu.Lock()
	found := slices.ContainsFunc(w.framer.unfinished, chosen)
	if found {
		w.writing++
		w.saved = w.framer.saveNone(w.saved.framed)
	}
	doubtful := func(line Write) bool { return line.Retry && chosen(line) }
	if found && (vfs.AttemptOf(ctx).Retry || w.inDoubt != 0) && slices.ContainsFunc(w.framer.unfinished, doubtful) {
		w.framer.unfinished = slices.DeleteFunc(w.framer.unfinished, doubtful)
		w.fail(errLostInMemory)
	}
	w.mu.Unlock()
	if found {
		w.onChange()
	}
	return found
}

// dropLinesInDoubt is called before a write. If that is not the one in doubt, the mount has given that one up, and the unfinished lines are lost.
func (w *Writer) dropLinesInDoubt(next vfs.Tag) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.inDoubt == 0 || w.inDoubt == next.Sequence {
		return
	}
	w.inDoubt = 0
	if len(w.framer.unfinished) > 0 {
		w.framer.unfinished = nil
		w.fail(errLostInMemory)
	}
}

func (w *Writer) endFlush() {
	w.mu.Lock()
	w.writing--
	w.mu.Unlock()
	w.saveLines()
}

// absorbRetry reports whether a retried write has taken effect already. If so, it brings the unfinished lines up to date with it.
func (w *Writer) absorbRetry(ctx context.Context, request Write) (absorbed bool, err error) {
	w.mu.Lock()
	absorbed = request.Tag.Sequence != 0 && request.Tag.Sequence == w.saved.framed
	w.mu.Unlock()
	if absorbed {
		return true, nil
	}
	if absorbed, err = w.wasAppended(ctx, request.Tag); !absorbed {
		return false, err
	}
	request.AtOffset = false
	if err := w.prepare(ctx, &request); err != nil {
		return false, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.framer.frame(request)
	w.lastFramed, w.inDoubt = request.Tag.Sequence, 0
	return true, nil
}

// mayPassLater reports whether a refusal of a retry need not hold for the first attempt, which may still
// arrive. By then there may be room, or a rotation or a new log may have given the writer somewhere to go.
func mayPassLater(request Write, refusal error) bool {
	ended := errors.Is(refusal, errcode.Closed) || errors.Is(refusal, errcode.Deleted)
	return errors.Is(refusal, errcode.NoSpace) || ended && !request.AtOffset
}

// wasAppended asks the writer's log, and those that rotation has put in its place, whether they have a write.
func (w *Writer) wasAppended(ctx context.Context, tag vfs.Tag) (bool, error) {
	a, state := w.appender, w.State()
	if !state.Tagged || tag == (vfs.Tag{}) {
		return false, errFateUnknown
	}
	ctx, cancel := a.Router.Timed(ctx)
	defer cancel()
	for log := state.Target; log != 0; {
		appended, err := a.probe(ctx, log, tag, state.Since)
		if err == nil && !appended {
			log, err = a.nextInLineage(ctx, log, state.Lineage)
		}
		if errors.Is(err, errcode.Deleted) {
			return false, errFateUnknown
		}
		if appended || err != nil {
			return appended, err
		}
	}
	return false, nil
}

func (a *Appender) probe(ctx context.Context, log tlog.ID, tag vfs.Tag, since uint64) (bool, error) {
	header, release, err := a.Router.ConcurrentHeader(ctx, log)
	if err != nil {
		return false, err
	}
	defer release()
	var tags request.TagEncoder
	tags.Add(tag)
	header.Tags, header.Since = tags.Tags, since
	submission := a.Router.NewSubmission(&header, request.Payload(&header, nil, 0))
	result, err := submission.Wait(ctx)
	return result.Value == 1, err
}

// resolveRepeat deals with a batch that was refused because the log has one of its writes already.
func (b *inFlight) resolveRepeat() {
	switch first := b.writes[0]; {
	case len(b.writes) > 1:
		for _, w := range b.writes {
			w.alone = true
		}
		b.queue.putBack(b.writes)
		b.appender.sendNext(b.queue)
	case first.retry:
		b.complete(request.Result{Pipelined: first.writer.pipelined.Load()}, nil)
	default: // The handle has been resumed elsewhere, and nobody waits for this answer.
		b.complete(request.Result{}, errFateUnknown)
	}
}
