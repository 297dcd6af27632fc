// Package rpc is the calls that the engines of a cluster make of each other: their messages,
// and a table of handlers. A call to this node runs the handler directly.
//
// The table is filled before any link is up and never changes afterwards, so there is no lock.
package rpc

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// AttemptTimeout is how long a call waits for its reply.
	AttemptTimeout = 3 * time.Second
	// AwaitTimeout is how much longer it waits if the other node must wait too, for a record or for an archive.
	AwaitTimeout = 4 * time.Second
	// MaxReadBytes bounds the records that one call asks for.
	MaxReadBytes = 1 << 20
)

var buffers = sync.Pool{New: func() any { return &tlog.Buffer{} }}

// BorrowBuffer returns memory for the records of one reply.
func BorrowBuffer() *tlog.Buffer { return buffers.Get().(*tlog.Buffer) }

// ReturnBuffer ends the use of a buffer, and of the runs that were read into it.
func ReturnBuffer(buffer *tlog.Buffer) { buffers.Put(buffer) }

// Links sends calls to other nodes.
type Links interface {
	Start(node raftnode.NodeID, method raftnode.Method, body []byte) (raftnode.Outgoing, error)
	Broadcast(method raftnode.Method, body []byte)
}

// A Handler answers a query, on a goroutine of its own. It may read records into buffer.
type Handler func(ctx context.Context, q Query, buffer *tlog.Buffer) (Reply, error)

// Calls makes and serves one node's calls.
type Calls struct {
	life     context.Context
	self     raftnode.NodeID
	links    Links
	handlers map[raftnode.Method]Handler
	raw      map[raftnode.Method]func(raftnode.Incoming)
}

// New returns an empty table. Handlers are cancelled when life ends.
func New(life context.Context, self raftnode.NodeID, links Links) *Calls {
	return &Calls{life, self, links, map[raftnode.Method]Handler{}, map[raftnode.Method]func(raftnode.Incoming){}}
}

// Handle sets the handler of a method whose body is a Query.
func (c *Calls) Handle(method raftnode.Method, handler Handler) { c.handlers[method] = handler }

// HandleRaw sets the handler of any other method. It runs on the link's reader, so it must not block, and it must reply.
func (c *Calls) HandleRaw(method raftnode.Method, handler func(raftnode.Incoming)) {
	c.raw[method] = handler
}

// Serve answers a call from another node. It does not block.
func (c *Calls) Serve(call raftnode.Incoming) {
	if handler := c.raw[call.Method&^raftnode.Ordered]; handler != nil {
		handler(call)
		return
	}
	go func() { call.Reply(c.serveQuery(call.Method, call.Body)) }()
}

func (c *Calls) serveQuery(method raftnode.Method, body []byte) []byte {
	var q Query
	if err := codec.Unmarshal(body, &q); err != nil {
		return EncodeReply(Reply{}, errcode.Invalid.New("the query is malformed: %v", err))
	}
	ctx, cancel := context.WithTimeout(c.life, AttemptTimeout+AwaitTimeout)
	defer cancel()
	buffer := BorrowBuffer()
	defer ReturnBuffer(buffer)
	q.MaxBytes = min(q.MaxBytes, MaxReadBytes)
	return EncodeReply(c.answer(ctx, method, q, buffer))
}

func (c *Calls) answer(ctx context.Context, method raftnode.Method, q Query, buffer *tlog.Buffer) (Reply, error) {
	if handler := c.handlers[method]; handler != nil {
		return handler(ctx, q, buffer)
	}
	return Reply{}, errcode.Unsupported.New("unknown method %d", method)
}

// Ask puts a query to a node once. If that is this node, any runs are read into buffer, which may be nil for other methods.
func (c *Calls) Ask(ctx context.Context, node raftnode.NodeID, method raftnode.Method, q Query, buffer *tlog.Buffer) (Reply, error) {
	if node == c.self {
		return c.answer(ctx, method, q, buffer)
	}
	call, err := c.links.Start(node, method, codec.Marshal(q))
	if err != nil {
		return Reply{}, err
	}
	timeout := AttemptTimeout
	if method == Await || q.Archive {
		timeout += AwaitTimeout
	}
	return Wait(ctx, call, timeout)
}

// Wait returns the reply to a call that has been started.
func Wait(ctx context.Context, call raftnode.Outgoing, timeout time.Duration) (Reply, error) {
	encoded, err := call.Wait(ctx, timeout)
	if err != nil {
		return Reply{}, err
	}
	return decodeReply(encoded)
}

// Broadcast sends a value to every other live node, and waits for no reply.
func (c *Calls) Broadcast(method raftnode.Method, value any) {
	c.links.Broadcast(method, codec.Marshal(value))
}

// GaveUp is the error of an operation whose context ended while it waited for the cluster.
func GaveUp(ctx context.Context, last error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return errcode.Interrupted.New("interrupted")
	}
	return errcode.Unavailable.New("no quorum answered in time: %v", last)
}
