package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"net"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/spare"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// admitTimeout is less than a mount waits for the answer to its greeting.
	admitTimeout = 3 * time.Second
	// A mount that has this much waiting to be written to it gets no events, and at maxQueuedBytes it is cut off.
	maxEventBytes, maxQueuedBytes = 16 << 20, 2 * wire.MaxReplyBytes
)

var (
	errSilent   = fmt.Errorf("it has been silent for %v", wire.HostSilence)
	errPaused   = errors.New("this node has been paused")
	errNotTaken = errors.New("it does not read its answers")
)

// session is one connection, and the handles that were opened through it.
type session struct {
	server     *Server
	conn       *wire.Conn
	credential certs.Credential
	// life ends with the connection.
	life context.Context
	end  context.CancelFunc

	// These are set by greet, before welcomed.
	grant    *engine.Grant
	fs       vfs.FileSystem
	salt     uint64 // keeps the mount's processes and lock owners apart from those of others
	welcomed atomic.Bool

	// These belong to the goroutine that reads.
	statusAt time.Time
	watching bool

	silentTicks atomic.Int32

	mu      sync.Mutex
	handles map[uint64]*handle
	calls   map[uint64]*call
	// underWay counts the calls and writes that have no answer yet, of which waiting wait for a record or a lock.
	underWay, waiting int
	heldBytes         int
	spare             spare.Room
	spared            map[uint64]tlog.ID // the log of each call that is in the spare room
}

func newSession(s *Server, conn net.Conn, credential certs.Credential) *session {
	c := &session{server: s, credential: credential, handles: map[uint64]*handle{}, calls: map[uint64]*call{}}
	c.spare.Total, c.spare.PerLog = spareCalls, spareCallsPerLog
	c.spared = map[uint64]tlog.ID{}
	c.life, c.end = context.WithCancel(context.Background())
	c.conn = wire.NewConn(conn, wire.MaxRequestBytes, c.heard)
	return c
}

func (c *session) connected() bool { return c.welcomed.Load() && c.life.Err() == nil }

// heard answers any input with a status now and then, because a ping may be stuck behind large writes on a slow line.
func (c *session) heard() {
	c.silentTicks.Store(0)
	if c.server.wasPaused() {
		c.disconnect(errPaused)
	} else if now := time.Now(); now.Sub(c.statusAt) > 2*wire.Tick {
		c.statusAt = now
		c.sendStatus()
	}
}

func (c *session) sendStatus() {
	if c.welcomed.Load() {
		c.send(wire.Frame{Kind: wire.StatusFrame, Message: c.server.status.Load().encoded}, false)
	}
}

// send drops everything once the grant has ended. A call may have failed for that reason alone, and the mount must make it again elsewhere.
func (c *session) send(f wire.Frame, now bool) {
	switch {
	case c.life.Err() != nil || c.grant.Err() != nil:
	case c.conn.QueuedBytes() > maxQueuedBytes:
		go c.disconnect(errNotTaken) // The caller may hold any lock.
	case now:
		c.conn.SendNow(f)
	default:
		c.conn.Send(f)
	}
}

// greet answers the mount's first frame. After a refusal it waits for the mount to hang up, so that the reason gets there.
func (c *session) greet() error {
	f, err := c.conn.Receive()
	if err != nil {
		return err
	}
	var hello wire.Hello
	if f.Kind != wire.HelloFrame || wire.Unmarshal(f.Message, &hello) != nil {
		return fmt.Errorf("%w: the first frame is no greeting", tlog.ErrMalformed)
	}
	welcome := wire.Welcome{Version: wire.Version}
	if err := c.admit(&hello); err != nil {
		welcome.Refusal = errcode.From(err)
		if errcode.Uncertain(err) {
			welcome.Refusal.Code = errcode.Unavailable
		} else {
			c.server.warn("refused a mount", "certificate", c.credential.Name, "error", err)
		}
		c.conn.Send(wire.Frame{Kind: wire.WelcomeFrame, Message: codec.Marshal(welcome)})
		_, _ = c.conn.Receive()
		return io.EOF
	}
	e := c.server.engine
	cluster := e.Cluster()
	welcome.Cluster, welcome.Node, welcome.Root, welcome.WriteTimeout = cluster.ID, cluster.Node, c.fs.Root(), e.WriteTimeout()
	welcome.Path = cmp.Or(hello.Path, c.credential.Path, "/")
	welcome.Status = c.server.refreshStatus().Status
	c.conn.Send(wire.Frame{Kind: wire.WelcomeFrame, Message: codec.Marshal(welcome)})
	c.statusAt = time.Now()
	c.welcomed.Store(true)
	go c.endWithGrant()
	return nil
}

func (c *session) admit(hello *wire.Hello) (err error) {
	if hello.Version != wire.Version {
		return errcode.Unsupported.New("the mount speaks version %d of the mount protocol, and this node %d; upgrade the older", hello.Version, wire.Version)
	}
	ctx, cancel := context.WithTimeout(c.life, admitTimeout)
	defer cancel()
	if c.grant, err = c.server.engine.Admit(ctx, c.credential); err != nil {
		return err
	}
	context.AfterFunc(c.life, c.grant.Close)
	if err := c.server.engine.AllowClientMounts(ctx); err != nil {
		return err
	}
	if c.fs, err = c.grant.FileSystem(ctx, hello.Path, hello.ReadOnly); err != nil && hello.Path != "" {
		return fmt.Errorf("the path %q: %w", hello.Path, err)
	}
	hash := fnv.New64a()
	fmt.Fprintf(hash, "%q %q", c.credential.Name, hello.Mount)
	c.salt = hash.Sum64()
	return err
}

// endWithGrant gives up at once all that the holder of a revoked or expired certificate has open.
func (c *session) endWithGrant() {
	select {
	case <-c.grant.Ended():
	case <-c.conn.Closed():
	}
	cause := c.grant.Err()
	c.disconnect(cause)
	if errors.Is(cause, errcode.Denied) {
		c.abandonAll()
	}
}

// owner returns what the node calls one of the mount's processes or open files. 0 stays 0, which means none.
func (c *session) owner(claimed uint64) uint64 {
	if claimed == 0 {
		return 0
	}
	return claimed ^ c.salt
}

// read serves frames until the connection ends, or until another goroutine has taken its place.
func (c *session) read() {
	defer c.survive()
	for replaced := false; !replaced; {
		f, err := c.conn.Receive()
		if err == nil && c.life.Err() != nil {
			return
		}
		if err == nil {
			replaced, err = c.serve(&f)
		}
		if err != nil {
			c.disconnect(err)
			return
		}
	}
}

func (c *session) serve(f *wire.Received) (replaced bool, err error) {
	switch f.Kind {
	case wire.WriteFrame:
		return c.serveWrite(f)
	case wire.CallFrame:
		return false, c.serveCall(f)
	case wire.PingFrame:
		c.statusAt = time.Now()
		c.sendStatus()
	case wire.CancelFrame, wire.InterruptFrame:
		c.stopCall(f.ID, f.Kind == wire.CancelFrame)
	case wire.AbandonFrame:
		if !c.abandon(f.ID) {
			c.server.abandon(c.credential.Name, f.ID)
		}
	case wire.WatchFrame:
		if !c.watching {
			c.watching = true
			context.AfterFunc(c.life, c.fs.Watch(watcher{c}))
		}
	default:
		return false, fmt.Errorf("%w: unknown frame kind %d", tlog.ErrMalformed, f.Kind)
	}
	return false, nil
}

// survive is deferred wherever a mount's input is used, so that a bug costs one connection and not the node.
func (c *session) survive() {
	if cause := recover(); cause != nil {
		c.server.logger.Error("a mount's call hit a bug", "certificate", c.credential.Name, "cause", cause, "stack", string(debug.Stack()))
		c.disconnect(nil)
	}
}

// disconnect ends the connection and its calls. The handles stay for now.
func (c *session) disconnect(cause error) {
	if c.life.Err() != nil {
		return
	}
	c.end()
	c.conn.Close()
	c.server.ended.Notify()
	if errors.Is(cause, tlog.ErrMalformed) || errors.Is(cause, errNotTaken) || errors.Is(cause, errcode.Denied) {
		c.server.warn("closed the connection of a mount", "certificate", c.credential.Name, "cause", cause)
	}
}

// tick does not count the time for which the node has no quorum, since a mount cannot connect to it then.
func (c *session) tick(quorum bool) {
	if c.life.Err() != nil && len(c.numbers()) == 0 {
		c.server.remove(c)
		return
	}
	if !quorum && c.life.Err() != nil || c.silentTicks.Add(1) <= int32(wire.HostSilence/wire.Tick) {
		return
	}
	c.disconnect(errSilent)
	if open := c.abandonAll(); open > 0 {
		c.server.logger.Info("gave up the handles of a mount that has not resumed them here", "certificate", c.credential.Name, "handles", open)
	}
}

func (c *session) numbers() []uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.handles))
}

func (c *session) abandonAll() (open int) {
	numbers := c.numbers()
	for _, number := range numbers {
		c.abandon(number)
	}
	return len(numbers)
}

// watcher sends changes to the mount. They share a queue with the answers, so a change comes before the answer to the call that made it.
type watcher struct{ session *session }

func (w watcher) Grew(logs []tlog.ID)                { w.send(wire.GrewFrame, logs) }
func (w watcher) NameChanged(change meta.NameChange) { w.send(wire.NameFrame, change) }
func (watcher) Missed([]tlog.ID)                     {}

func (w watcher) send(kind wire.Kind, event any) {
	if w.session.conn.QueuedBytes() < maxEventBytes {
		w.session.send(wire.Frame{Kind: kind, Message: codec.Marshal(event)}, false)
	}
}
