package api

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

const (
	// A connection that has had no call for this long gives way to a new one, if there is no other room.
	idleAfter = time.Second
	// The listener pauses for this long when the machine has no descriptor or memory for a connection.
	acceptPause = 100 * time.Millisecond
)

// limitedListener keeps its connections within a limit, where netutil's would leave the rest waiting.
// It closes an idle one to make room, whose client connects again when it has a call, and otherwise drops the new one.
type limitedListener struct {
	net.Listener
	most int

	mu    sync.Mutex
	conns map[*countedConn]struct{}
}

func limit(listener net.Listener, connections int) net.Listener {
	return &limitedListener{Listener: listener, most: connections, conns: map[*countedConn]struct{}{}}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if _, short := disk.Lacking(err); short {
			time.Sleep(acceptPause)
			continue
		}
		if err != nil {
			return nil, err
		}
		if idle := l.idlestIfFull(); idle != nil {
			_ = idle.Close()
		}
		if counted := l.add(conn); counted != nil {
			return counted, nil
		}
		_ = conn.Close()
	}
}

// add returns nil if there is no room.
func (l *limitedListener) add(conn net.Conn) *countedConn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.conns) >= l.most {
		return nil
	}
	counted := &countedConn{Conn: conn, listener: l, usedAt: time.Now()}
	counted.open, counted.end = context.WithCancel(context.Background())
	l.conns[counted] = struct{}{}
	return counted
}

func (l *limitedListener) idlestIfFull() (idlest *countedConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.conns) < l.most {
		return nil
	}
	earliest := time.Now().Add(-idleAfter)
	for c := range l.conns {
		if since, idle := c.idleSince(); idle && since.Before(earliest) {
			idlest, earliest = c, since
		}
	}
	return idlest
}

// countedConn leaves the type of its connection in sight of the authenticator.
type countedConn struct {
	net.Conn
	listener *limitedListener
	open     context.Context // ends with Close
	end      context.CancelFunc

	mu     sync.Mutex // is taken after the listener's
	calls  int
	usedAt time.Time
}

func (c *countedConn) beginCall() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
}

func (c *countedConn) endCall() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls--
	c.usedAt = time.Now()
}

func (c *countedConn) idleSince() (since time.Time, idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usedAt, c.calls == 0
}

func (c *countedConn) Close() error {
	err := c.Conn.Close()
	c.end()
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	delete(c.listener.conns, c)
	return err
}
