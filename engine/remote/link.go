package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// A link with no handle and no call pings only once in this many ticks, so that idle mounts cost a node little.
const idlePingTicks = 4

var (
	errSilent = fmt.Errorf("it has been silent for %v", wire.NodeSilence)
	errLeft   = errors.New("it is stopping")
)

// link is a connection to a node, and the calls and handles on it.
type link struct {
	pool    *pool
	conn    *wire.Conn
	welcome wire.Welcome
	status  atomic.Pointer[heardStatus]
	heard   atomic.Bool // since the last tick
	isHome  atomic.Bool
	down    atomic.Bool

	// These belong to the goroutine that ticks.
	ticks, silentTicks int
	pinged             bool

	mu      sync.Mutex
	cause   error // of the link's end
	lastID  uint64
	calls   map[uint64]*call
	waiting int // of the calls, those that wait for a record or a lock
	handles map[uint64]*handle
}

// heardStatus is a node's status, when it was last heard, and since when its quorum has been as it says.
type heardStatus struct {
	wire.Status
	at, since time.Time
}

// call is one attempt, on one link.
type call struct {
	// handle, if set, is given the progress in the answer.
	handle   *handle
	deadline time.Time // zero for none
	waits    bool
	// done runs once unless the call is forgotten, and must not block.
	done func(outcome)
}

// fate is how an attempt ended.
type fate uint8

const (
	answered   fate = iota
	notStarted      // The node has certainly not acted on it.
	lost            // The link failed, and the node may have acted on it.
	expired         // The deadline passed, and the node may yet act on it.
)

type outcome struct {
	fate  fate
	reply *wire.Reply // nil after a write that succeeded
	data  *wire.Buffer
}

func (o *outcome) err() error {
	if o.reply == nil {
		return nil
	}
	return o.reply.Err.Err()
}

// newLink greets a node. It closes the connection if that fails.
func newLink(ctx context.Context, p *pool, conn net.Conn) (*link, error) {
	l := &link{pool: p, calls: map[uint64]*call{}, handles: map[uint64]*handle{}}
	l.conn = wire.NewConn(conn, wire.MaxReplyBytes, func() { l.heard.Store(true) })
	defer context.AfterFunc(ctx, l.conn.Close)()
	if err := l.greet(); err != nil {
		l.conn.Close()
		if ctx.Err() != nil {
			return nil, errors.New("it accepts connections, and does not answer")
		}
		return nil, err
	}
	now := time.Now()
	l.status.Store(&heardStatus{l.welcome.Status, now, now})
	return l, nil
}

func (l *link) greet() error {
	config := l.pool.config
	hello := wire.Hello{Version: wire.Version, Mount: config.Mount, Path: config.Path, ReadOnly: config.ReadOnly}
	l.conn.Send(wire.Frame{Kind: wire.HelloFrame, Message: codec.Marshal(hello)})
	f, err := l.conn.Receive()
	switch {
	case err != nil:
		return err
	case f.Kind != wire.WelcomeFrame || wire.Unmarshal(f.Message, &l.welcome) != nil:
		return errcode.Unsupported.New("its answer is not that of a tlogfs node")
	case l.welcome.Refusal != nil:
		return l.welcome.Refusal
	case l.welcome.Version != wire.Version:
		return errcode.Unsupported.New("it speaks version %d of the mount protocol, and this build %d", l.welcome.Version, wire.Version)
	}
	return nil
}

func (l *link) node() string { return l.welcome.Node }

// usable reports whether new calls may go to the link, which may be nil.
func (l *link) usable() bool { return l != nil && !l.down.Load() && !l.status.Load().Leaving }

func (l *link) hasQuorum() bool { return l.status.Load().Quorum }

// run hands on what the node sends until the link fails, and returns why it did.
func (l *link) run() error {
	for {
		f, err := l.conn.Receive()
		if err == nil {
			err = l.receive(&f)
		}
		if err != nil {
			return l.close(err)
		}
	}
}

func (l *link) receive(f *wire.Received) error {
	switch f.Kind {
	case wire.WrittenFrame:
		progress, err := wire.ParseProgress(f.Message)
		if err == nil {
			l.finish(f.ID, outcome{}, &progress)
		}
		return err
	case wire.ReplyFrame:
		return decode(f, func(reply *wire.Reply) { l.finish(f.ID, outcome{reply: reply, data: f.Data}, reply.Progress) })
	case wire.BusyFrame:
		l.finish(f.ID, outcome{fate: notStarted}, nil)
		return nil
	case wire.StateFrame:
		return decode(f, func(state *vfs.HandleState) { l.noteState(f.ID, state) })
	case wire.StatusFrame:
		return decode(f, l.noteStatus)
	case wire.GrewFrame:
		return decode(f, func(logs *[]tlog.ID) { l.ifHome(func() { l.pool.events.growth.grew(*logs) }) })
	case wire.NameFrame:
		return decode(f, func(change *meta.NameChange) { l.ifHome(func() { l.pool.events.nameChanged(change) }) })
	}
	return fmt.Errorf("%w: unknown frame kind %d", tlog.ErrMalformed, f.Kind)
}

func decode[M any](f *wire.Received, use func(*M)) error {
	message := new(M)
	err := wire.Unmarshal(f.Message, message)
	if err == nil {
		use(message)
	}
	return err
}

func (l *link) ifHome(report func()) {
	if l.isHome.Load() {
		report()
	}
}

func (l *link) noteState(number uint64, state *vfs.HandleState) {
	l.mu.Lock()
	h := l.handles[number]
	l.mu.Unlock()
	if h != nil {
		state.Remote = &vfs.RemoteHandle{Node: l.node(), Number: number}
		h.setState(state)
	}
}

func (l *link) noteStatus(status *wire.Status) {
	now := time.Now()
	old, heard := l.status.Load(), &heardStatus{*status, now, now}
	if old.Quorum == status.Quorum {
		heard.since = old.since
	}
	l.status.Store(heard)
	if old.Quorum != status.Quorum || old.Leaving != status.Leaving || !slices.Equal(old.Members, status.Members) {
		l.pool.statusChanged(l)
		l.closeIfLeft()
	}
}

// start sends a call, and returns its id. If the link has failed it returns 0, and done is not called.
func (l *link) start(c *call, f wire.Frame) uint64 {
	l.mu.Lock()
	if l.cause != nil {
		l.mu.Unlock()
		return 0
	}
	alone := len(l.calls) == l.waiting
	l.lastID++
	f.ID = l.lastID
	l.calls[f.ID] = c
	if c.waits {
		l.waiting++
	}
	l.mu.Unlock()
	if alone {
		l.conn.SendNow(f)
	} else {
		l.conn.Send(f)
	}
	return f.ID
}

// take removes a call, and returns nil if it has ended already.
func (l *link) take(id uint64) *call {
	defer l.closeIfLeft()
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.calls[id]
	delete(l.calls, id)
	if c != nil && c.waits {
		l.waiting--
	}
	return c
}

func (l *link) finish(id uint64, o outcome, progress *vfs.Progress) {
	c := l.take(id)
	if c == nil {
		o.data.Release()
		return
	}
	if c.handle != nil && progress != nil {
		c.handle.setProgress(*progress)
	}
	c.done(o)
}

// cancel gives a call up, and returns nil if it has ended already.
func (l *link) cancel(id uint64) *call {
	c := l.take(id)
	if c != nil {
		l.conn.Send(wire.Frame{Kind: wire.CancelFrame, ID: id})
	}
	return c
}

// attach has the states that come under a number given to a handle.
func (l *link) attach(number uint64, h *handle) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handles[number] = h
}

func (l *link) detach(number uint64) {
	defer l.closeIfLeft()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.handles, number)
}

func (l *link) inUse() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.calls)+len(l.handles) > 0
}

// closeIfLeft lets a node that is stopping go on, once nothing of the mount's depends on it.
func (l *link) closeIfLeft() {
	if l.status.Load().Leaving && !l.inUse() {
		_ = l.close(errLeft)
	}
}

func (l *link) ping() { l.conn.Send(wire.Frame{Kind: wire.PingFrame}) }

// tick ends the calls that are past their deadlines, and the link if the node is silent.
func (l *link) tick(now time.Time) {
	for _, id := range l.overdue(now) {
		if c := l.cancel(id); c != nil {
			c.done(outcome{fate: expired})
		}
	}
	if l.heard.Swap(false) {
		l.pinged, l.silentTicks = false, 0
	} else if l.pinged {
		l.silentTicks++
	}
	l.ticks++
	switch {
	case l.silentTicks >= int(wire.NodeSilence/wire.Tick):
		_ = l.close(errSilent)
	case l.ticks%idlePingTicks == 0 || l.inUse():
		l.pinged = true
		l.ping()
	}
}

func (l *link) overdue(now time.Time) (ids []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, c := range l.calls {
		if !c.deadline.IsZero() && now.After(c.deadline) {
			ids = append(ids, id)
		}
	}
	return ids
}

// close ends the link and its calls, and returns the first cause that it was given.
func (l *link) close(cause error) error {
	l.mu.Lock()
	l.cause = cmp.Or(l.cause, cause)
	cause = l.cause
	calls := l.calls
	l.calls, l.waiting = nil, 0
	l.down.Store(true)
	l.mu.Unlock()
	l.conn.Close()
	for _, c := range calls {
		c.done(outcome{fate: lost})
	}
	return cause
}
