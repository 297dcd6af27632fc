package transport

import (
	"context"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
)

// Method says what a call asks for.
type Method uint8

// Ordered marks methods whose calls carry records, and arrive in the order they were started.
const Ordered Method = 0x80

const (
	maxServing      = 8192 // calls of one node that are being served
	smallReplyBytes = 16 << 10
)

// Incoming is a call from another node.
type Incoming struct {
	From   cluster.NodeID
	Method Method
	Body   []byte
	link   *link
	id     uint64
}

// Reply answers the call. It must be called once, and does not block.
func (c Incoming) Reply(body []byte) {
	c.link.serving.Add(-1)
	reply := frame{kind: replyFrame, id: c.id, body: body}
	switch {
	case c.id == 0: // The caller wants no reply.
	case c.Method&Ordered != 0: // One sync answers many of these, so their replies can share a write.
		c.link.conns[dataConn].sendLater(reply)
	default:
		c.link.connection(len(body) > smallReplyBytes).send(reply)
	}
}

func (l *link) serve(f frame) {
	call := Incoming{l.node, f.method, f.body, l, f.id}
	if l.serving.Add(1) > maxServing {
		call.Reply(nil)
		return
	}
	l.transport.config.Handler.Serve(call)
}

// Outgoing is a call that has been sent. Wait must follow.
type Outgoing struct {
	link  *link
	id    uint64
	reply chan []byte
}

// Start sends a call. The body must not change afterwards.
func (t *Transport) Start(node cluster.NodeID, method Method, body []byte) (Outgoing, error) {
	l := t.link(node)
	if l == nil {
		return Outgoing{}, cluster.ErrUnreachable
	}
	id, reply := l.calls.add()
	if !l.connection(method&Ordered != 0).send(frame{kind: callFrame, method: method, id: id, body: body}) {
		l.calls.remove(id)
		return Outgoing{}, cluster.ErrUnreachable
	}
	return Outgoing{l, id, reply}, nil
}

// Wait returns the reply, or ErrUncertain.
func (c Outgoing) Wait(ctx context.Context, timeout time.Duration) ([]byte, error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-timer.C:
	case reply := <-c.reply:
		if len(reply) > 0 { // An empty reply is from a node too busy to say more.
			return reply, nil
		}
	case <-c.link.closed:
	case <-ctx.Done():
	}
	c.link.calls.remove(c.id)
	return nil, cluster.ErrUncertain
}

// Broadcast sends every live node a call that wants no reply.
func (t *Transport) Broadcast(method Method, body []byte) {
	for _, l := range t.links() {
		l.conns[controlConn].send(frame{kind: callFrame, method: method, body: body})
	}
}

// pendingCalls are the calls on a link that wait for a reply.
type pendingCalls struct {
	mu      sync.Mutex
	replies map[uint64]chan []byte
	lastID  uint64
}

func (p *pendingCalls) add() (id uint64, reply chan []byte) {
	reply = make(chan []byte, 1)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastID++
	p.replies[p.lastID] = reply
	return p.lastID, reply
}

func (p *pendingCalls) remove(id uint64) (reply chan []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	reply = p.replies[id]
	delete(p.replies, id)
	return reply
}

func (p *pendingCalls) finish(id uint64, body []byte) {
	if reply := p.remove(id); reply != nil {
		reply <- body
	}
}
