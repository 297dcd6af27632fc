package sim

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// The parts of raftnode's frame that the network needs.
const (
	frameHeaderBytes = 14
	frameKindAt      = 4
	heartbeatFrame   = 1
	callFrame        = 3
)

// handshakeTime is more than two nodes take to make a link of new connections.
const handshakeTime = 100 * time.Millisecond

// longestDelay is how late bad weather can make a frame.
const longestDelay = 4 * time.Second

// weather is what happens to frames, each as a probability.
type weather struct{ Lose, Delay, Duplicate float64 }

// network joins nodes whose addresses are their names.
type network struct {
	mu        sync.Mutex
	dice      dice
	weather   weather
	cuts      map[[2]string]int // by sender and receiver: how many partitions lie between
	listeners map[string]*endpoint
	conns     map[*conn]struct{}
	// changedAt is when two nodes, in either order, last gained or lost a connection or a partition.
	changedAt map[[2]string]time.Time
}

func newNetwork(d dice) *network {
	return &network{
		dice: d, cuts: map[[2]string]int{}, listeners: map[string]*endpoint{},
		conns: map[*conn]struct{}{}, changedAt: map[[2]string]time.Time{},
	}
}

func (n *network) noteChange(a, b string) {
	n.changedAt[[2]string{a, b}] = time.Now()
	n.changedAt[[2]string{b, a}] = time.Now()
}

// linkedSince reports whether two nodes have had a link without a break. Only then must each count the other's handles.
func (n *network) linkedSince(a, b string, since time.Time) bool {
	return n.linkedAt(a, b).Before(since)
}

// linkedAt returns when two nodes got their present link. If they have none, that is yet to come.
func (n *network) linkedAt(a, b string) time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	open := 0
	for c := range n.conns {
		if c.owner.name == a && c.peer.owner.name == b && !c.peer.closed && !c.relayed && !c.peer.relayed {
			open++
		}
	}
	switch {
	case a == b:
		return time.Time{}
	case open != raftnode.LinkConns:
		return time.Now().Add(handshakeTime)
	}
	return n.changedAt[[2]string{a, b}].Add(handshakeTime)
}

func (n *network) setWeather(w weather) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.weather = w
}

// cut adds or, with -1, takes away a one-way partition.
func (n *network) cut(from, to string, count int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts[[2]string{from, to}] += count
	n.noteChange(from, to)
}

// reset breaks the connections between two nodes, and loses what is on its way.
func (n *network) reset(a, b string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if c.owner.name == a && c.peer.owner.name == b {
			c.end(false)
			c.peer.end(false)
		}
	}
}

// endpoint is the network.Network of one run of a node.
type endpoint struct {
	network  *network
	name     string
	accepted chan *conn
	closed   chan struct{}
}

func (n *network) listen(name string) *endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[name] = &endpoint{n, name, make(chan *conn, 64), make(chan struct{})}
	return n.listeners[name]
}

func (e *endpoint) Dial(ctx context.Context, address string) (net.Conn, string, error) {
	n := e.network
	n.mu.Lock()
	if n.cuts[[2]string{e.name, address}]+n.cuts[[2]string{address, e.name}] > 0 {
		n.mu.Unlock()
		<-ctx.Done()
		return nil, "", ctx.Err()
	}
	defer n.mu.Unlock()
	far := n.listeners[address]
	if far == nil || n.listeners[e.name] != e || len(far.accepted) == cap(far.accepted) {
		return nil, "", syscall.ECONNREFUSED
	}
	here := &conn{owner: e, wake: notify.NewSignal()}
	there := &conn{owner: far, wake: notify.NewSignal(), peer: here}
	here.peer = there
	n.conns[here], n.conns[there] = struct{}{}, struct{}{}
	n.noteChange(e.name, address)
	far.accepted <- there
	return here, address, nil
}

func (e *endpoint) Accept() (net.Conn, string, error) {
	select {
	case c := <-e.accepted:
		return c, c.peer.owner.name, nil
	case <-e.closed:
		return nil, "", net.ErrClosed
	}
}

func (e *endpoint) Close() error {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	if e.network.listeners[e.name] == e {
		delete(e.network.listeners, e.name)
		close(e.closed)
	}
	return nil
}

// unplug ends all the node's connections. A kernel that outlives the process tells the peers.
func (e *endpoint) unplug(tellPeers bool) {
	_ = e.Close()
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	for c := range e.network.conns {
		if c.owner == e {
			c.end(tellPeers)
		}
	}
}

// conn is one end of a connection. The network's lock guards it.
type conn struct {
	net.Conn // for the methods that a node never calls
	owner    *endpoint
	peer     *conn
	wake     notify.Signal
	timer    *time.Timer // the reader's

	inbox    []packet // by time of arrival
	partial  []byte   // the start of a frame that is written in pieces
	unsent   []byte   // what TryWrite found no room for
	lastSent time.Time
	deadline time.Time
	greeted  bool
	beating  bool // a heartbeat has been sent
	relayed  bool // its hello was for, or from, a relay
	closed   bool
}

// packet is a hello, a frame or, with no bytes, the end of the stream.
type packet struct {
	bytes   []byte
	arrives time.Time
}

func (c *conn) send(data []byte, arrives time.Time) {
	to := c.peer
	if to.closed || c.owner.network.cuts[[2]string{c.owner.name, to.owner.name}] > 0 {
		return
	}
	i := len(to.inbox)
	for i > 0 && to.inbox[i-1].arrives.After(arrives) {
		i--
	}
	to.inbox = slices.Insert(to.inbox, i, packet{data, arrives})
	if i == 0 {
		to.wake.Raise()
	}
}

// TryWrite implements raftnode.EagerConn, for a socket that is sometimes full.
func (c *conn) TryWrite(p []byte) (sent bool, err error) {
	n := c.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(c.unsent) > 0 {
		panic("a TryWrite that left bytes unsent was not followed by a Write")
	}
	if n.dice.oneIn(20) {
		fits := n.dice.IntN(len(p))
		c.unsent = slices.Clone(p[fits:])
		p = p[:fits]
	}
	return len(c.unsent) == 0, c.transmit(p)
}

// Write waits for room if TryWrite found none.
func (c *conn) Write(p []byte) (int, error) {
	n := c.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(c.unsent) > 0 {
		wait := n.dice.duration(0, pick(n.dice, time.Millisecond, time.Millisecond, 20*time.Millisecond))
		n.mu.Unlock()
		time.Sleep(wait)
		n.mu.Lock()
	}
	all := slices.Concat(c.unsent, p)
	c.unsent = nil
	return len(p), c.transmit(all)
}

// transmit takes a hello, and after that frames in any pieces.
func (c *conn) transmit(p []byte) error {
	n := c.owner.network
	if c.closed {
		return net.ErrClosed
	}
	if arrives := time.Now().Add(n.dice.duration(100*time.Microsecond, 2*time.Millisecond)); arrives.After(c.lastSent) {
		c.lastSent = arrives
	}
	rest := slices.Concat(c.partial, p)
	if !c.greeted {
		c.send(rest, c.lastSent)
		c.greeted = true
		c.relayed = bytes.Contains(rest, []byte("Relay"))
		rest = nil
	}
	late := func() time.Time {
		return c.lastSent.Add(n.dice.duration(0, pick(n.dice, 20*time.Millisecond, 500*time.Millisecond, longestDelay)))
	}
	for len(rest) >= frameHeaderBytes && len(rest) >= frameHeaderBytes+int(binary.LittleEndian.Uint32(rest)) {
		frame := rest[:frameHeaderBytes+binary.LittleEndian.Uint32(rest)]
		rest = rest[len(frame):]
		switch {
		case frame[frameKindAt] == heartbeatFrame && !c.beating: // A node relies on TCP to hear a peer's clock before it works with that peer.
			c.beating = true
			c.send(frame, c.lastSent)
		case n.dice.Float64() < n.weather.Lose:
		case n.dice.Float64() < n.weather.Delay:
			c.send(frame, late())
		default:
			c.send(frame, c.lastSent)
		}
		// Calls are not duplicated. Under TLS only their sender can repeat one, and it marks that as a retry.
		if frame[frameKindAt] != callFrame && n.dice.Float64() < n.weather.Duplicate {
			c.send(frame, late())
		}
	}
	c.partial = rest
	return nil
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		n, until, err := c.take(p)
		switch {
		case n > 0 || err != nil:
			return n, err
		case until.IsZero():
			<-c.wake
			continue
		case c.timer == nil:
			c.timer = time.NewTimer(time.Until(until))
		default:
			c.timer.Reset(time.Until(until))
		}
		select {
		case <-c.wake:
		case <-c.timer.C:
		}
	}
}

// take returns what has arrived, or else when to look again.
func (c *conn) take(p []byte) (n int, until time.Time, err error) {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	switch now := time.Now(); {
	case c.closed:
		return 0, until, net.ErrClosed
	case !c.deadline.IsZero() && !now.Before(c.deadline):
		return 0, until, os.ErrDeadlineExceeded
	case len(c.inbox) == 0:
		return 0, c.deadline, nil
	case c.inbox[0].arrives.After(now):
		return 0, c.inbox[0].arrives, nil
	case len(c.inbox[0].bytes) == 0:
		return 0, until, io.EOF
	}
	n = copy(p, c.inbox[0].bytes)
	c.inbox[0].bytes = c.inbox[0].bytes[n:]
	if len(c.inbox[0].bytes) == 0 {
		c.inbox = c.inbox[1:]
	}
	return n, until, nil
}

func (c *conn) end(tellPeer bool) {
	if tellPeer && !c.closed {
		c.send(nil, slices.MaxFunc([]time.Time{c.lastSent, time.Now()}, time.Time.Compare))
	}
	if !c.closed {
		c.owner.network.noteChange(c.owner.name, c.peer.owner.name)
	}
	c.closed = true
	delete(c.owner.network.conns, c)
	c.wake.Raise()
}

func (c *conn) Close() error {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	c.end(true)
	return nil
}

func (c *conn) SetDeadline(deadline time.Time) error {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	c.deadline = deadline
	c.wake.Raise()
	return nil
}
