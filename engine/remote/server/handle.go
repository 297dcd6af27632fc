package server

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// maxHandles leaves most of a node's handles to other mounts.
	maxHandles = 16 << 10
	// A read waits for a record with a buffer of at most this size.
	waitingBytes = 4 << 10
)

var errNoHandle = errcode.Invalid.New("the connection has no such handle")

// handle is a handle that a mount has opened, or is opening.
type handle struct {
	// Handle is set once, under the session's lock, by the call that opens it.
	vfs.Handle
	number uint64
	// log is the file that the open named, which for a new log is its directory.
	log tlog.ID
	// life ends when the handle is released, and with the connection.
	life  context.Context
	end   context.CancelFunc
	calls sync.WaitGroup
	// target is the log that takes the handle's writes, or 0.
	target atomic.Uint64
	// answering is held from reading the handle's progress until that is sent, so that the mount ends with the latest.
	answering sync.Mutex
}

// enterLocked counts a call on a handle, which it first makes if the call is an open.
func (c *session) enterLocked(number uint64, opens bool, log tlog.ID) (*handle, error) {
	h := c.handles[number]
	switch {
	case !opens && (h == nil || h.Handle == nil):
		return nil, errNoHandle
	case opens && h != nil:
		return nil, errcode.Invalid.New("the connection has a handle with that number already")
	case opens && len(c.handles) >= maxHandles:
		return nil, errcode.TooMany.New("a mount may have %d files open through one node; close some", maxHandles)
	case opens && c.life.Err() != nil:
		return nil, errNoHandle
	case opens:
		h = &handle{number: number, log: log}
		h.life, h.end = context.WithCancel(c.life)
		c.handles[number] = h
	}
	h.calls.Add(1)
	return h, nil
}

// forget ends a handle's calls and allows no more. It reports whether the caller is the one who must release the handle.
func (c *session) forget(h *handle) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h == nil || c.handles[h.number] != h {
		return false
	}
	delete(c.handles, h.number)
	h.end()
	return true
}

// abandon reports whether the session had the handle.
func (c *session) abandon(number uint64) bool {
	c.mu.Lock()
	h := c.handles[number]
	c.mu.Unlock()
	if !c.forget(h) {
		return false
	}
	go func() {
		defer c.survive()
		h.calls.Wait()
		if h.Handle != nil {
			h.Abandon(c.server.life)
		}
	}()
	return true
}

// close is itself one of the handle's calls.
func (c *session) close(ctx context.Context, h *handle) error {
	mine := c.forget(h)
	h.calls.Done()
	if !mine {
		return errNoHandle
	}
	h.calls.Wait()
	return h.Close(ctx)
}

func (c *session) open(ctx context.Context, h *handle, r *wire.Request, reply *wire.Reply) (err error) {
	var opened vfs.Handle
	switch {
	case r.Op == wire.Open:
		opened, err = c.fs.Open(ctx, r.Caller, r.Ref, r.At, r.Flags)
	case r.Op == wire.OpenOrCreate:
		opened, err = c.fs.OpenOrCreate(ctx, r.Caller, r.At, r.Mode, r.Flags)
	case r.Op == wire.Resume && r.State != nil:
		opened, err = c.fs.Resume(ctx, c.translateOwners(*r.State))
	default:
		err = errUnknown(r.Op)
	}
	if err != nil {
		c.forget(h)
		return err
	}
	opened.Track(func(state vfs.HandleState) {
		if state.Writer != nil {
			h.target.Store(uint64(state.Writer.Target))
		}
		h.answering.Lock()
		defer h.answering.Unlock()
		state.Progress = opened.Progress()
		c.send(wire.Frame{Kind: wire.StateFrame, ID: h.number, Message: codec.Marshal(c.translateOwners(state))}, false)
	})
	c.mu.Lock()
	h.Handle = opened
	c.mu.Unlock()
	reply.Info, reply.ClosesLog = opened.Opened(), opened.ClosesLog()
	reply.Location = c.locate(reply.Info.ID)
	return nil
}

// translateOwners turns the node's names for owners into the mount's, or back. The mount's holder goes by them.
func (c *session) translateOwners(state vfs.HandleState) vfs.HandleState {
	state.Locks = slices.Clone(state.Locks)
	for i := range state.Locks {
		state.Locks[i].Owner = c.owner(state.Locks[i].Owner)
	}
	if state.Writer != nil {
		state.Writer = new(*state.Writer)
		state.Writer.Lines = slices.Clone(state.Writer.Lines)
		for i := range state.Writer.Lines {
			state.Writer.Lines[i].Process = c.owner(state.Writer.Lines[i].Process)
		}
		state.Writer.Unsaved = slices.Clone(state.Writer.Unsaved)
		for i, process := range state.Writer.Unsaved {
			state.Writer.Unsaved[i] = c.owner(process)
		}
	}
	return state
}

func (c *session) applyToHandle(ctx, waiting context.Context, h *handle, r *wire.Request, reply *wire.Reply) (err error) {
	r.Lock.Owner = c.owner(r.Lock.Owner)
	if r.Lock.Type > vfs.Exclusive {
		return errcode.Invalid.New("unknown type of lock %d", r.Lock.Type)
	}
	switch r.Op {
	case wire.TruncateHandle:
		return h.Truncate(ctx, r.Offset)
	case wire.Drain:
		h.Drain(ctx, r.ClosesLog)
	case wire.Flush:
		return h.Flush(ctx, c.owner(r.Process))
	case wire.Sync:
		return h.Sync(ctx)
	case wire.Blocker:
		reply.Blocker, err = h.Blocker(ctx, r.Lock)
	case wire.SetLock:
		return h.SetLock(ctx, waiting, r.Lock)
	default:
		return errUnknown(r.Op)
	}
	return err
}

// readAt returns bytes in a buffer that the caller must release. A follower may wait for long, so it does that with a small buffer.
func (c *session) readAt(ctx context.Context, started *call, r *wire.Request, reply *wire.Reply) (buffer *wire.Buffer, data []byte, err error) {
	h, waiting := started.handle, started.waiting
	size, n := int(r.Bytes), 0
	var first []byte
	patience := ctx
	if waiting != nil {
		patience = ended
		first = make([]byte, min(size, waitingBytes))
		n, err = h.ReadAt(ctx, waiting, first, r.Offset)
		data = first[:n]
	}
	if err == nil && n == len(first) && n < size && (waiting == nil || c.grow(&started.load, size)) {
		buffer = wire.NewBuffer(size)
		copy(buffer.Bytes(), first)
		var more int
		more, err = h.ReadAt(ctx, patience, buffer.Bytes()[n:], r.Offset+uint64(n))
		data = buffer.Bytes()[:n+more]
		if n > 0 && ctx.Err() == nil && errors.Is(err, errcode.Interrupted) {
			err = nil
		}
	}
	if reply.EOF = errors.Is(err, io.EOF); reply.EOF {
		err = nil
	}
	return buffer, data, err
}

// ended is the context of a wait that must not begin.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
