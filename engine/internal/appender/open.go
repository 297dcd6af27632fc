package appender

import (
	"cmp"
	"context"
	"math/rand/v2"

	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Options say how a log is opened for writing.
type Options struct {
	// Name is the name that the caller opened, by default the one that the log has.
	Name meta.Name
	// Created is for the caller who has just made the log, and may write to it whatever its mode.
	Created bool
	// Resume opens a log even if it has closed, to learn what became of batches that were sent before.
	// The caller must have been allowed to write to it.
	Resume bool
	// OnChange, if set, is called when State has changed, with no lock held. It must not block.
	OnChange func()
}

// Open opens a log for writing.
func (a *Appender) Open(ctx context.Context, c meta.Caller, log tlog.ID, options Options) (*Writer, error) {
	entry, err := a.Router.LogEntry(ctx, log)
	if err != nil {
		return nil, err
	}
	// The caller's groups are fixed now, because its process may be gone when they matter again.
	w := &Writer{appender: a, caller: c.Resolved(), created: options.Created, log: log, ownStream: rand.Uint64() | 1}
	w.onChange = options.OnChange
	if w.onChange == nil {
		w.onChange = func() {}
	}
	w.tagged.Store(w.mustStartTagging())
	w.target.Store(uint64(log))
	w.handle = handles.Writer{Lineage: entry.Lineage, Name: cmp.Or(options.Name, meta.Name{Dir: entry.Parent, Name: entry.Name})}
	if err := a.Handles.AddWriter(&w.handle); err != nil {
		return nil, a.Refusals.Note(log, c.UID, err)
	}
	w.queue = a.queues.acquire(entry.Lineage)
	w.opened, err = a.Router.StateAtOpen(ctx, log)
	if err == nil {
		err = mayOpen(w.caller, w.opened, options)
	}
	if err != nil {
		w.release()
		return nil, a.Refusals.Note(log, c.UID, err)
	}
	w.pipelined.Store(w.opened.Attrs.Settings.Pipelined)
	w.since = w.opened.Next.Record
	w.framer.lines = w.opened.Attrs.Settings.Lines
	// Before cluster version 2 nobody tells a writer of a change of framing, which is possible only while the log is empty.
	if w.opened.Size() == 0 && a.Catalog.ClusterVersion() < 2 {
		w.handle.Reframed.Store(true)
	}
	return w, nil
}

func mayOpen(c meta.Caller, state *logstate.State, options Options) error {
	switch err := state.Phase.Allows(logstate.Append); {
	case err != nil && options.Resume:
		return mayResume(c, state)
	case err == nil && options.Created:
		return nil
	case err != nil:
		return err
	}
	return state.Attrs.Allow(c, meta.Write)
}

// mayResume admits those who could write to a log that has closed. One that was closed
// at cluster version 1 has not kept its mode, and admits those who may read it too.
func mayResume(c meta.Caller, state *logstate.State) error {
	whenOpen := state.SuccessorAttrs()
	whenOpen.Mode |= state.OpenMode
	if state.OpenMode == 0 && whenOpen.Allow(c, meta.Read) == nil {
		return nil
	}
	return whenOpen.Allow(c, meta.Write)
}

// Log is the log that was opened.
func (w *Writer) Log() tlog.ID { return w.log }

// Opened is the log's state when it was opened.
func (w *Writer) Opened() *logstate.State { return w.opened }

// Close is Sync, and then releases the handle. A second call does nothing.
func (w *Writer) Close(ctx context.Context) error {
	err := w.Sync(ctx)
	if !w.Abandon() {
		return nil
	}
	return err
}

func (w *Writer) release() {
	w.appender.Handles.RemoveWriter(&w.handle)
	w.appender.queues.release(w.queue)
}
