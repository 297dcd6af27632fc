package remote

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

var errHandleClosed = errcode.Invalid.New("the handle is closed")

// handle implements vfs.Handle, which documents its methods.
type handle struct {
	fs        *FileSystem
	site      *site
	flags     vfs.OpenFlags
	uid       uint32
	view      vfs.View
	opened    meta.Info
	closesLog bool
	ahead     readAhead
	lastWrite atomic.Uint64 // as in vfs.HandleState
	// untagged says that a write has had no tag, so that the progress cannot tell whether it has committed.
	untagged atomic.Bool

	// The site's lock guards these.
	at      place              // where the handle is open; it has no link during a move
	former  []vfs.RemoteHandle // where it may still be open too
	failure error              // why it can no longer be used

	saving  sync.Mutex
	state   vfs.HandleState
	tracker func(vfs.HandleState)
	// unanswered are the calls on the present node that may have flushed lines of the state.
	unanswered []*wire.Request

	mu       sync.Mutex
	progress vfs.Progress
}

func (h *handle) Opened() *meta.Info { return &h.opened }
func (h *handle) ClosesLog() bool    { return h.closesLog }

func (h *handle) Track(save func(vfs.HandleState)) {
	h.saving.Lock()
	defer h.saving.Unlock()
	h.tracker = save
	h.saveLocked()
}

func (h *handle) setState(state *vfs.HandleState) {
	h.saving.Lock()
	defer h.saving.Unlock()
	h.state = *state
	h.setProgress(state.Progress)
	h.saveLocked()
}

func (h *handle) saveLocked() {
	h.state.Progress = h.Progress()
	if h.tracker != nil {
		h.tracker(h.safeStateLocked())
	}
}

func (h *handle) currentState() vfs.HandleState {
	h.saving.Lock()
	defer h.saving.Unlock()
	state := h.state
	state.Progress, state.LastWrite = h.Progress(), h.lastWrite.Load()
	return state
}

func (h *handle) Progress() vfs.Progress {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.progress
}

func (h *handle) setProgress(progress vfs.Progress) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.progress = progress
}

// invoke makes a call on the handle.
func (h *handle) invoke(ctx context.Context, in *invocation) (outcome, error) {
	in.handle = h
	o, err := h.fs.invoke(ctx, h, in)
	if err != nil && in.write == nil {
		h.fs.reasons.note(h.uid, in, &o, err, h.opened.ID)
	}
	return o, err
}

func (h *handle) do(ctx context.Context, request *wire.Request) error {
	_, err := h.invoke(ctx, &invocation{request: request})
	return err
}

// insist is do for a call that gives up locks. It goes on without a caller who gives up, such as a process that has been killed.
func (h *handle) insist(ctx context.Context, request *wire.Request) error {
	in := &invocation{request: request}
	o, err := h.invoke(ctx, in)
	if err != nil && o.reply == nil && ctx.Err() != nil {
		go h.invoke(context.WithoutCancel(ctx), in) //nolint:errcheck // nobody is left to tell
	}
	return err
}

func (h *handle) Truncate(ctx context.Context, offset uint64) error {
	return h.do(ctx, &wire.Request{Op: wire.TruncateHandle, Offset: offset})
}

// buffers reports whether the handle has accepted bytes that may not have committed.
func (h *handle) buffers() bool {
	writer := h.currentState().Writer
	return h.untagged.Load() || h.dependsOnNode() || writer != nil && len(writer.Lines) > 0
}

func (h *handle) Drain(ctx context.Context, closesLog bool) {
	if h.buffers() {
		_ = h.do(ctx, &wire.Request{Op: wire.Drain, ClosesLog: closesLog}) // A later call reports what could not be committed.
	}
}

// Flush asks no node for a reader, unless there may be a lock to release.
func (h *handle) Flush(ctx context.Context, process uint64) error {
	if !h.flags.Write && !h.site.locks.Load() {
		return nil
	}
	request := &wire.Request{Op: wire.Flush, Process: process}
	if h.flushMatters() {
		return h.insist(ctx, request)
	}
	_, err := h.fs.invoke(ctx, whileConnected{h}, &invocation{request: request, handle: h})
	if errcode.Uncertain(err) {
		return nil
	}
	return err
}

// flushMatters reports whether a flush may have something to commit, or a lock to release. If not, it only tells
// the node that a release may follow, and an outage must not hold it up: every exec(2) closes descriptors.
func (h *handle) flushMatters() bool {
	if h.buffers() {
		return true
	}
	return h.site.locks.Load() && slices.ContainsFunc(h.site.all(), func(other *handle) bool {
		return slices.ContainsFunc(other.currentState().Locks, func(l vfs.HeldLock) bool { return l.Fcntl })
	})
}

// whileConnected is the route of a call on a handle that is not worth waiting for a link.
type whileConnected struct{ *handle }

func (r whileConnected) enter() (place, error) {
	if r.fs.home() == nil {
		return place{}, errcode.Unavailable.New("no node can be reached")
	}
	return r.handle.enter()
}

func (h *handle) Sync(ctx context.Context) error {
	if !h.buffers() {
		return nil
	}
	return h.do(ctx, &wire.Request{Op: wire.Sync})
}

func (h *handle) Blocker(ctx context.Context, l vfs.Lock) (vfs.LockType, error) {
	o, err := h.invoke(ctx, &invocation{request: &wire.Request{Op: wire.Blocker, Lock: l}})
	if err != nil {
		return vfs.Unlocked, err
	}
	return o.reply.Blocker, nil
}

func (h *handle) SetLock(ctx, waiting context.Context, l vfs.Lock) error {
	request := &wire.Request{Op: wire.SetLock, Lock: l}
	if l.Type == vfs.Unlocked {
		return h.insist(ctx, request)
	}
	h.site.locks.Store(true)
	_, err := h.invoke(ctx, &invocation{request: request, waiting: waiting})
	return err
}

func (h *handle) Close(ctx context.Context) error {
	request := &wire.Request{Op: wire.Close}
	o, err := h.invoke(ctx, &invocation{request: request})
	var closed uint64
	if o.reply != nil {
		closed = request.Handle
	}
	h.release(closed)
	if errors.Is(err, errHandleClosed) || !h.flags.Write {
		return nil
	}
	return err
}

func (h *handle) Abandon(context.Context) { h.release(0) }

// release forgets the handle, and has it abandoned wherever it may still be open. closed is the number under which
// a node has closed it, or 0. A move that was waiting for that close may have resumed it under another since.
func (h *handle) release(closed uint64) {
	if h.fs.part(h) {
		h.Track(nil)
		h.displace(h.place().number != closed)
		h.abandonFormer()
	}
}
