package remote

import (
	"context"
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

var (
	errInterrupted = errcode.Interrupted.New("interrupted")
	// errWriteAbandoned is not Interrupted, which would tell the caller that it can safely write again.
	errWriteAbandoned = errcode.Unavailable.New("gave up waiting for the write, which may yet be appended")
	errUntagged       = errcode.Unavailable.New("the node was lost during a write with no tag, which may or may not be in the log")
)

// place is where an attempt goes.
type place struct {
	link   *link
	number uint64 // of the handle, if the call has one
	// recall is closed when the calls that wait must come back, because their handles are about to move.
	recall <-chan struct{}
}

// route finds the place for each attempt at a call.
type route interface {
	// enter does not wait, and gives no link if there is none yet. If it gives one, leave must follow.
	enter() (place, error)
	leave()
}

// invocation is a call, through all its attempts. It has either a request or a write.
type invocation struct {
	request *wire.Request
	write   *wire.Write
	handle  *handle
	// waiting ends the wait of a call that has no deadline, because it waits for a record or a lock.
	waiting  context.Context
	deadline time.Time
	// sent says that an attempt may have taken effect.
	sent bool
	// node is the one that was asked last.
	node string
}

func (in *invocation) frame(number uint64, message []byte) wire.Frame {
	if in.write != nil {
		in.write.Handle = number
		in.handle.lastWrite.Store(in.write.Tag.Sequence)
		in.write.Retry = in.write.Retry || in.sent
		return wire.Frame{Kind: wire.WriteFrame, Message: in.write.AppendTo(message), Data: in.write.Data}
	}
	in.request.Handle = number
	in.request.Attempt.Retry = in.request.Attempt.Retry || in.sent
	return wire.Frame{Kind: wire.CallFrame, Message: codec.Marshal(in.request)}
}

// mayOutwaitNode reports whether a call that its node has timed out may be made again, for a mount with a longer timeout.
// The failure of a pipelined write is reported only once, so whatever may carry one must not be.
func (in *invocation) mayOutwaitNode(pipelined bool) bool {
	if in.write != nil {
		return !pipelined && in.write.Tag != vfs.Tag{}
	}
	op := in.request.Op
	return op != wire.Flush && op != wire.Sync && op != wire.Close
}

func (f *FileSystem) newDeadline() time.Time {
	if f.config.WriteTimeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(f.config.WriteTimeout)
}

// invoke makes attempts at a call until a node has answered, ctx has ended or the write timeout has passed.
// If the error is a node's, the outcome has its reply.
func (f *FileSystem) invoke(ctx context.Context, r route, in *invocation) (outcome, error) {
	if in.deadline.IsZero() {
		in.deadline = f.newDeadline()
	}
	if in.request != nil {
		in.request.Attempt = vfs.AttemptOf(ctx)
		in.request.Waits = in.waiting != nil
	}
	var pause backoff.Backoff
	for {
		at, err := f.enter(ctx, r, in)
		if err != nil {
			return outcome{}, err
		}
		began, pipelined := time.Now(), in.handle != nil && in.handle.Progress().Pipelined != 0
		o := attempt(ctx, at, in)
		r.leave()
		if f.settles(&o, in, at.link, began, pipelined) {
			return o, o.err()
		}
		o.data.Release()
		if o.fate == notStarted {
			pause.Wait(ctx)
		} else if in.waiting != nil {
			in.deadline = f.newDeadline()
		}
	}
}

// settles reports whether an attempt's outcome is that of the call. If not, it notes whether the next attempt is a retry.
// pipelined says that the handle had writes which had not committed when the attempt began.
func (f *FileSystem) settles(o *outcome, in *invocation, l *link, began time.Time, pipelined bool) bool {
	switch err, timeout := o.err(), l.welcome.WriteTimeout; {
	case o.fate == notStarted:
	case o.fate != answered:
		in.sent = true
	case err == nil:
		return true
	case errors.Is(err, errcode.Interrupted) && in.waiting != nil && in.waiting.Err() == nil && len(o.data.Bytes()) == 0: // It was recalled.
	case errors.Is(err, errcode.Unavailable) && timeout != 0 && time.Since(began) >= timeout && f.outwaits(timeout) && in.mayOutwaitNode(pipelined):
		in.sent = true
	default:
		return true
	}
	if o.fate != expired {
		f.retries.Add(1)
	}
	return false
}

func (f *FileSystem) outwaits(timeout time.Duration) bool {
	return f.config.WriteTimeout == 0 || f.config.WriteTimeout > timeout
}

// enter waits for a route to have a place.
func (f *FileSystem) enter(ctx context.Context, r route, in *invocation) (place, error) {
	var changed <-chan struct{}
	var timeout <-chan time.Time
	var interrupt <-chan struct{}
	for {
		if ctx.Err() != nil || f.life.Err() != nil || !in.deadline.IsZero() && !time.Now().Before(in.deadline) {
			return place{}, f.gaveUp(ctx, in)
		}
		if in.sent && in.write != nil && in.write.Tag == (vfs.Tag{}) {
			return place{}, errUntagged
		}
		if at, err := r.enter(); at.link != nil || err != nil {
			return at, err
		}
		if changed == nil { // The usual call needs no channel and no timer.
			changed = f.pool.changed.Next()
			if !in.deadline.IsZero() {
				timeout = time.After(time.Until(in.deadline))
			}
			if in.waiting != nil && (!in.sent || in.request.Op == wire.ReadAt) {
				interrupt = in.waiting.Done()
			}
			continue
		}
		if denial := f.pool.denial(); denial != nil && f.pool.choose(nil) == nil {
			if in.sent {
				return place{}, errcode.Unavailable.New("%v", denial)
			}
			return place{}, denial
		}
		select {
		case <-changed:
			changed = f.pool.changed.Next()
		case <-interrupt:
			return place{}, errInterrupted
		case <-timeout:
		case <-ctx.Done():
		case <-f.life.Done():
		}
	}
}

func (f *FileSystem) gaveUp(ctx context.Context, in *invocation) error {
	switch {
	case f.life.Err() != nil:
		return errClosed
	case !errors.Is(ctx.Err(), context.Canceled):
		return errcode.Unavailable.New("%s", f.pool.trouble())
	case in.write != nil:
		return errWriteAbandoned
	}
	return errInterrupted
}

// attempt sends a call once and waits for its outcome, which is expired if ctx ends.
func attempt(ctx context.Context, at place, in *invocation) (result outcome) {
	if in.request != nil && in.handle != nil && in.handle.beginFlush(in.request) {
		defer func() {
			if result.fate == answered || result.fate == notStarted {
				in.handle.endFlush(in.request)
			}
		}()
	}
	done := make(chan outcome, 1)
	c := &call{handle: in.handle, deadline: in.deadline, done: func(o outcome) { done <- o }}
	var interrupt, recall <-chan struct{}
	if in.waiting != nil {
		c.waits, c.deadline = true, time.Time{}
		interrupt, recall = in.waiting.Done(), at.recall
	}
	in.node = at.link.node()
	id := at.link.start(c, in.frame(at.number, nil))
	if id == 0 {
		return outcome{fate: notStarted}
	}
	for {
		select {
		case o := <-done:
			return o
		case <-ctx.Done():
			if at.link.cancel(id) == nil { // An answer that has come counts.
				return <-done
			}
			return outcome{fate: expired}
		case <-interrupt:
		case <-recall:
		}
		// The answer is still awaited, because it may bring a record or the lock.
		interrupt, recall = nil, nil
		at.link.conn.Send(wire.Frame{Kind: wire.InterruptFrame, ID: id})
	}
}

// anyLink is the route of a call that has no handle.
type anyLink func() *link

func (choose anyLink) enter() (place, error) { return place{link: choose()}, nil }
func (anyLink) leave()                       {}
