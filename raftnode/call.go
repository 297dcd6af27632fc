package raftnode

import (
	"context"
	"time"
)

// Method says what a call asks for. The owner's methods start at FirstOwnerMethod.
type Method uint8

const (
	methodTails Method = iota + 1
	methodEntries

	// FirstOwnerMethod is the first method that goes to Owner.Serve.
	FirstOwnerMethod Method = 16
	// Ordered marks methods whose calls carry records, and arrive in the order they were started.
	Ordered Method = 0x80
)

const (
	maxServing     = 8192 // calls of one node that are being served
	smallReplySize = 16 << 10
)

// Incoming is a call from another node.
type Incoming struct {
	From   NodeID
	Method Method
	Body   []byte
	link   *link
	id     uint64
}

// Reply answers the call. It must be called once, and does not block.
func (c Incoming) Reply(body []byte) {
	c.link.serving.Add(-1)
	lane := controlLane
	if c.Method&Ordered != 0 || len(body) > smallReplySize {
		lane = dataLane
	}
	switch f := (frame{kind: replyFrame, id: c.id, body: body}); {
	case c.id == 0:
	case c.Method&Ordered != 0: // one sync answers many
		c.link.lanes[lane].sendLater(f)
	default:
		c.link.lanes[lane].send(f)
	}
}

func (l *link) serve(f frame) {
	call := Incoming{l.node, f.method, f.body, l, f.id}
	switch {
	case l.serving.Add(1) > maxServing:
		call.Reply(nil)
	case f.method == methodTails:
		go func() { call.Reply(l.host.serveTails(f.body)) }()
	case f.method == methodEntries:
		go func() { call.Reply(l.host.serveEntries(f.body)) }()
	default:
		l.host.Owner.Serve(call)
	}
}

// Outgoing is a call that has been sent. Wait must follow.
type Outgoing struct {
	link  *link
	id    uint64
	reply chan []byte
}

// Start sends a call. The body must not change afterwards.
func (h *Host) Start(node NodeID, method Method, body []byte) (Outgoing, error) {
	l := h.link(node)
	if l == nil {
		return Outgoing{}, ErrUnreachable
	}
	l.mu.Lock()
	l.lastCall++
	call := Outgoing{l, l.lastCall, make(chan []byte, 1)}
	l.calls[call.id] = call.reply
	l.mu.Unlock()
	lane := controlLane
	if method&Ordered != 0 {
		lane = dataLane
	}
	if !l.lanes[lane].send(frame{kind: callFrame, method: method, id: call.id, body: body}) {
		call.cancel()
		return Outgoing{}, ErrUnreachable
	}
	return call, nil
}

// Wait returns the reply, or ErrUncertain.
func (c Outgoing) Wait(ctx context.Context, timeout time.Duration) ([]byte, error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-timer.C:
	case reply := <-c.reply:
		if len(reply) > 0 { // an empty one is from a node too busy to say more
			return reply, nil
		}
	case <-c.link.closed:
	case <-ctx.Done():
	}
	c.cancel()
	return nil, ErrUncertain
}

func (c Outgoing) cancel() {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	delete(c.link.calls, c.id)
}

func (l *link) finishCall(f frame) {
	l.mu.Lock()
	reply := l.calls[f.id]
	delete(l.calls, f.id)
	l.mu.Unlock()
	if reply != nil {
		reply <- f.body
	}
}

func (h *Host) call(ctx context.Context, node NodeID, method Method, body []byte) ([]byte, error) {
	call, err := h.Start(node, method, body)
	if err != nil {
		return nil, err
	}
	return call.Wait(ctx, 3*time.Second)
}

// Broadcast sends every live node a call that wants no reply.
func (h *Host) Broadcast(method Method, body []byte) {
	for _, l := range h.links() {
		l.lanes[controlLane].send(frame{kind: callFrame, method: method, body: body})
	}
}
