package server

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// What one connection may have under way. Past these, a call is sent back to be made again later.
const (
	maxCalls, maxWaitingCalls = 4 << 10, 16 << 10
	maxHeldBytes              = 64 << 20
	// Past the limits there is room for this many more calls that do not wait, of which each log gets only a few.
	spareCalls, spareCallsPerLog = 128, 8
	// listBytes is what a listing counts for, since its size is not known beforehand.
	listBytes = 4 << 20
)

// load is what a call counts for against the limits.
type load struct {
	bytes int
	waits bool
	// log is the file that the call names, if it is not on a handle.
	log tlog.ID
}

// call is a call that has a goroutine.
type call struct {
	load
	id     uint64
	handle *handle // nil unless the call is on one, or makes one
	// waiting ends with ctx, or sooner. It is nil unless the call waits.
	ctx, waiting      context.Context
	cancel, interrupt context.CancelFunc
}

// reserveLocked reports whether there is room for a call.
func (c *session) reserveLocked(id uint64, l load, h *handle) bool {
	full := c.underWay-c.waiting >= maxCalls
	if l.waits {
		full = c.waiting >= maxWaitingCalls
	}
	if (full || !c.hasRoomLocked()) && !c.reserveSpareLocked(id, l, h) {
		return false
	}
	c.underWay++
	c.heldBytes += l.bytes
	if l.waits {
		c.waiting++
	}
	return true
}

// reserveSpareLocked lets in a call for a log other than those that have filled the connection. h may be nil.
func (c *session) reserveSpareLocked(id uint64, l load, h *handle) bool {
	log := l.log
	if h != nil {
		log = cmp.Or(tlog.ID(h.target.Load()), h.log)
	}
	_, repeated := c.spared[id]
	if l.waits || repeated || c.conn.QueuedBytes() >= maxHeldBytes || !c.spare.Take(log) {
		return false
	}
	c.spared[id] = log
	return true
}

// grow reports whether a call that is under way may hold more bytes.
func (c *session) grow(l *load, bytes int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := c.hasRoomLocked()
	if room {
		c.heldBytes += bytes
		l.bytes += bytes
	}
	return room
}

func (c *session) hasRoomLocked() bool { return int64(c.heldBytes)+c.conn.QueuedBytes() < maxHeldBytes }

// release ends a call's reservation, and reports whether no other answer is likely to follow.
func (c *session) release(id uint64, l load) (last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, id)
	if log, spared := c.spared[id]; spared {
		delete(c.spared, id)
		c.spare.Release(log)
	}
	c.underWay--
	c.heldBytes -= l.bytes
	if l.waits {
		c.waiting--
	}
	return c.underWay == c.waiting
}

// use says what a call does with a handle.
type use uint8

const (
	noHandle use = iota
	usesHandle
	makesHandle
)

// begin reserves room for a call, and its handle. If it cannot, it answers the call itself.
func (c *session) begin(id uint64, l load, u use, number uint64) (_ *handle, ok bool) {
	c.mu.Lock()
	room := c.reserveLocked(id, l, c.handles[number])
	var h *handle
	var err error
	if room && u != noHandle {
		h, err = c.enterLocked(number, u == makesHandle, l.log)
	}
	c.mu.Unlock()
	switch {
	case !room:
		c.send(wire.Frame{Kind: wire.BusyFrame, ID: id}, false)
	case err != nil:
		c.answer(id, l, nil, &wire.Reply{Err: errcode.From(err)}, nil)
	}
	return h, room && err == nil
}

// newCall makes a call that has begun known by its id, so that the mount can stop it.
func (c *session) newCall(id uint64, l load, h *handle) *call {
	started := &call{load: l, id: id, handle: h}
	life := c.life
	if h != nil {
		life = h.life
	}
	started.ctx, started.cancel = context.WithCancel(life)
	if l.waits {
		started.waiting, started.interrupt = context.WithCancel(started.ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[id] = started
	return started
}

func (c *session) stopCall(id uint64, whole bool) {
	c.mu.Lock()
	stopped := c.calls[id]
	c.mu.Unlock()
	switch {
	case stopped == nil:
	case whole:
		stopped.cancel()
	case stopped.waits:
		stopped.interrupt()
	}
}

// answer ends a call. With a handle that writes, the answer has its progress.
func (c *session) answer(id uint64, l load, h *handle, reply *wire.Reply, data []byte) {
	if h != nil && h.Handle != nil {
		h.answering.Lock()
		defer h.answering.Unlock()
		if progress := h.Progress(); progress != (vfs.Progress{}) || h.target.Load() != 0 {
			reply.Progress = &progress
		}
	}
	last := c.release(id, l)
	c.send(wire.Frame{Kind: wire.ReplyFrame, ID: id, Message: codec.Marshal(reply), Data: data}, last)
}

func (c *session) serveCall(f *wire.Received) error {
	r := &wire.Request{}
	if err := wire.UnmarshalRequest(f.Message, r); err != nil || f.Data != nil || r.Bytes > wire.MaxDataBytes {
		return fmt.Errorf("%w: a call", tlog.ErrMalformed)
	}
	r.Caller.PID, r.Caller.Hidden = r.PID, r.Hidden
	l, u := load{len(f.Message) + int(r.Bytes), r.Waits, cmp.Or(r.Ref.ID, r.At.Dir)}, noHandle
	switch {
	case r.Op.Opens():
		u = makesHandle
	case r.Op.OnHandle():
		u = usesHandle
	}
	if l.waits && r.Op != wire.SetLock && r.Op != wire.ReadAt {
		return fmt.Errorf("%w: a call that cannot wait", tlog.ErrMalformed)
	}
	if l.waits {
		l.bytes = len(f.Message) // A read gets a large buffer only once it has stopped waiting.
	} else if r.Op == wire.List {
		l.bytes += listBytes
	}
	if h, ok := c.begin(f.ID, l, u, r.Handle); ok {
		go c.run(c.newCall(f.ID, l, h), r)
	}
	return nil
}

func (c *session) run(started *call, r *wire.Request) {
	defer c.survive()
	defer started.cancel()
	h := started.handle
	if h != nil && r.Op != wire.Close {
		defer h.calls.Done()
	}
	ctx := vfs.WithAttempt(started.ctx, r.Attempt)
	reply := &wire.Reply{}
	var data []byte
	var err error
	switch {
	case r.Op == wire.ReadAt:
		var buffer *wire.Buffer
		buffer, data, err = c.readAt(ctx, started, r, reply)
		defer buffer.Release()
	case r.Op == wire.Close:
		err = c.close(vfs.WithAttempt(c.life, r.Attempt), h)
	case r.Op.OnHandle():
		err = c.applyToHandle(ctx, started.waiting, h, r, reply)
	case r.Op.Opens():
		err = c.open(ctx, h, r, reply)
	default:
		err = c.apply(ctx, r, reply)
	}
	reply.Err = errcode.From(err)
	c.answer(started.id, started.load, h, reply, data)
}
