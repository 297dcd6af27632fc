package posix

import (
	"context"
	"errors"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

var errLockLapsed = errcode.LockLost.New("the handle's lock lapsed while its mount was away, and another may hold it now")

func (f *FileSystem) Resume(ctx context.Context, state vfs.HandleState) (_ vfs.Handle, err error) {
	if state.Flags.Write != (state.Writer != nil) || state.Ref.IsView() != (state.View != nil) || state.Flags.Write && state.Ref.IsView() {
		return nil, errcode.Invalid.New("the state of the handle is malformed")
	}
	state.Caller.PID = state.PID
	h := &handle{fs: f, caller: state.Caller, ref: state.Ref, flags: state.Flags}
	h.opened.Entry = meta.Entry{ID: state.Ref.ID, Kind: meta.Log}
	h.held.Store(state.Held)
	h.continueAt.Store(state.Progress.ContinueAt)
	if state.Recheck {
		if err := h.recheck(ctx, &state); err != nil {
			return nil, err
		}
	}
	// Locks come first, because they lapse soonest.
	if err := h.resumeLocks(ctx, state.Locks); err != nil {
		return nil, err
	}
	if state.Writer != nil {
		h.closesLog = state.Writer.ClosesLog
		h.writer, err = f.Appender.Resume(ctx, h.caller, h.opened.ID, &state, h.fence(), h.save)
	} else {
		err = h.resumeReader(ctx, state.View)
	}
	if err != nil {
		h.abandonLocks(ctx)
		return nil, err
	}
	return h, nil
}

// recheck makes the checks of an open again, on the log that was opened and on the one that takes the appends.
func (h *handle) recheck(ctx context.Context, saved *vfs.HandleState) error {
	allow := func(log tlog.ID, want meta.Access) error {
		state, err := h.fs.Fetcher.Router.LogState(ctx, log)
		if state == nil {
			return err
		}
		attrs := state.SuccessorAttrs() // Closing a log has taken its write bits away.
		return attrs.Allow(h.caller, want)
	}
	if v, err := parse(saved.Ref.View); saved.Ref.IsView() && err == nil {
		return allow(h.fs.viewedLog(saved.Ref, &v), meta.Read)
	}
	if saved.Writer == nil {
		return allow(saved.Ref.ID, meta.Read)
	}
	if saved.Writer.Created { // Whoever has created a log may use it whatever its mode.
		return nil
	}
	want := meta.Write
	if saved.Flags.Read {
		want |= meta.Read
	}
	// A log that is gone cannot be read, and the writer is checked again on the log that it follows it to.
	for log, want := range map[tlog.ID]meta.Access{saved.Writer.Target: meta.Write, saved.Ref.ID: want} {
		if err := allow(log, want); err != nil && !errors.Is(err, errcode.Deleted) {
			return err
		}
	}
	return nil
}

func (h *handle) resumeReader(ctx context.Context, position *vfs.ViewPosition) error {
	if position == nil {
		cursor, err := h.fs.Fetcher.Reopen(ctx, h.caller, h.ref.ID, false)
		if err == nil {
			cursor.Hold(max(cursor.Held(), h.held.Load()))
			h.file = reader.NewFile(cursor)
		}
		return err
	}
	v, err := parse(h.ref.View)
	if err != nil {
		return err
	}
	cursor, err := h.reopenViewed(ctx, &v)
	if err != nil {
		return err
	}
	source, err := reader.SourceFor(ctx, h.fs.Series, h.caller, cursor, &v)
	if err != nil {
		return err
	}
	if position.Origin == nil && position.Seek.By == tlog.ByOffset { // The offset was one in the log that was named, which may have gone.
		v.From = &position.Seek
	}
	h.position = position
	h.stream, err = reader.ResumeStream(ctx, source, v, h.fs.Now, *position)
	return err
}

// reopenViewed returns a cursor on the log of a view. If another log stands in for that, the caller must be allowed to open it.
func (h *handle) reopenViewed(ctx context.Context, v *view.View) (*fetcher.Cursor, error) {
	log := h.fs.viewedLog(h.ref, v)
	if log == h.ref.ID {
		return h.fs.Fetcher.Reopen(ctx, h.caller, log, v.Local)
	}
	if _, err := h.fs.Tree.Reach(ctx, h.caller, log, true); err != nil {
		return nil, err
	}
	return h.fs.Fetcher.Open(ctx, h.caller, log, v.Local)
}

// resumeLocks takes over the locks that have not lapsed. One that has stays attached, so that the log refuses the handle's writes.
func (h *handle) resumeLocks(ctx context.Context, saved []vfs.HeldLock) (err error) {
	for _, old := range saved {
		key := h.keyOf(old.Lock)
		h.fs.owners.inTurn(key, func(c *claim) {
			l := c.lock(h.fs.Locks, key)
			// The owner may have a lock here already: through another handle, or through this one before it was resumed.
			err = l.TakeOver(ctx, logstate.Holder{Node: old.Node, Boot: old.Boot, Owner: old.Number, Fcntl: old.Fcntl})
			if errcode.Uncertain(err) {
				if c.held == nil {
					go l.Release(context.Background()) // The request may yet commit.
				}
				return
			}
			l.exclusive.Store(old.Type == vfs.Exclusive)
			if err != nil {
				h.lockLapsed.Store(true)
			}
			err = nil
			c.held = l
			h.attach(l)
		})
		if err != nil {
			h.abandonLocks(ctx)
			return err
		}
	}
	return nil
}

// reportLapse tells a handle once of a lock that lapsed before it was resumed. Writes are refused by the log itself.
func (h *handle) reportLapse() error {
	if h.lockLapsed.Load() && h.lockLapsed.Swap(false) {
		return h.fs.Refusals.Note(h.opened.ID, h.caller.UID, errLockLapsed)
	}
	return nil
}

func (h *handle) Track(save func(vfs.HandleState)) {
	h.saving.Lock()
	h.tracker = save
	h.saving.Unlock()
	h.save()
}

// save gives the tracker the handle's state. The writer's lock and owners.mu must not be held.
func (h *handle) save() {
	h.saving.Lock()
	defer h.saving.Unlock()
	if h.tracker == nil {
		return
	}
	state := vfs.HandleState{Ref: h.ref, Flags: h.flags, Caller: h.caller, PID: h.caller.PID, View: h.position, Held: h.held.Load(), Progress: h.Progress()}
	if h.writer != nil {
		state.Writer = h.writer.State()
		state.Writer.ClosesLog = h.closesLog
	}
	for _, l := range h.heldLocks() {
		holder := l.Holder()
		held := vfs.HeldLock{Lock: vfs.Lock{Owner: l.key.owner, Fcntl: l.key.fcntl, Type: vfs.Shared}, Node: holder.Node, Boot: holder.Boot, Number: holder.Owner}
		if l.exclusive.Load() {
			held.Type = vfs.Exclusive
		}
		state.Locks = append(state.Locks, held)
	}
	h.tracker(state)
}

// savePosition is called before a read, because that read is made again if its answer does not arrive.
func (h *handle) savePosition() {
	position := h.stream.Position()
	h.saving.Lock()
	moved := h.position == nil || *h.position != position
	h.position = &position
	h.saving.Unlock()
	if moved {
		h.save()
	}
}

func (h *handle) saveHold() {
	if held := h.file.Held(); h.held.Swap(held) != held {
		h.save()
	}
}

func (h *handle) Progress() vfs.Progress {
	if h.writer == nil {
		return vfs.Progress{}
	}
	return vfs.Progress{ContinueAt: h.continueAt.Load(), Pipelined: h.writer.Pipelined()}
}

func (h *handle) Abandon(ctx context.Context) {
	h.Track(nil)
	h.closeReader()
	if h.writer != nil {
		h.writer.Abandon()
	}
	h.abandonLocks(ctx)
}

// abandonLocks releases the handle's locks, but for those that another handle on this node has too, such as the one that resumed it.
func (h *handle) abandonLocks(ctx context.Context) {
	for _, l := range h.heldLocks() {
		h.fs.owners.inTurn(l.key, func(c *claim) {
			l.handles = slices.DeleteFunc(l.handles, func(other *handle) bool { return other == h })
			if c.held == l && len(l.handles) == 0 {
				c.release(ctx)
			}
		})
	}
}
