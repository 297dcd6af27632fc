// Package tlsconn is TLS with few system calls, for nodes and for clients.
package tlsconn

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// Server returns the server's end of a connection, before its handshake.
func Server(plain net.Conn, config *tls.Config) *Conn {
	raw := newCorkedConn(plain)
	return &Conn{tls.Server(raw, config), raw}
}

// Dial connects to a TCP address and finishes the handshake.
func Dial(ctx context.Context, address string, config *tls.Config) (*Conn, error) {
	plain, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	raw := newCorkedConn(plain)
	conn := &Conn{tls.Client(raw, config), raw}
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return conn, nil
}

// Conn is a TLS connection that makes one system call for each Write, where crypto/tls makes one for each 16 KiB.
type Conn struct {
	*tls.Conn
	raw *corkedConn
}

// Write must not be called by two goroutines at once, nor beside TryWrite.
func (c *Conn) Write(p []byte) (int, error) {
	c.raw.cork(false)
	n, err := c.Conn.Write(p)
	_, flushErr := c.raw.uncork()
	return n, errors.Join(err, flushErr)
}

// TryWrite is Write that never waits. What the kernel has no room for is kept for the next Write.
func (c *Conn) TryWrite(p []byte) (sent bool, err error) {
	c.raw.cork(true)
	_, err = c.Conn.Write(p)
	sent, flushErr := c.raw.uncork()
	return sent, errors.Join(err, flushErr)
}

// AwaitInput reports whether a read would return at once, and waits some time for that. It is for use before the handshake.
func (c *Conn) AwaitInput(timeout time.Duration) bool {
	// A deadline can be set unless the connection is closed, and the read then fails at once.
	_ = c.raw.SetReadDeadline(time.Now().Add(timeout))
	_, err := c.raw.reader.Peek(1)
	_ = c.raw.SetReadDeadline(time.Time{})
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// Close does not wait to say goodbye to a peer that may be gone: frames carry their own lengths.
func (c *Conn) Close() error { return c.raw.Close() }

// DiscardAtClose makes Close drop what the kernel has not sent.
func (c *Conn) DiscardAtClose() error { return c.raw.SetLinger(0) }

const corkBytes = 128 << 10

type corkedConn struct {
	*net.TCPConn
	reader *bufio.Reader

	mu          sync.Mutex // crypto/tls also writes while reading
	corked      bool
	mustNotWait bool
	unsent      *[]byte
}

var corkPool = sync.Pool{New: func() any { return new(make([]byte, 0, corkBytes+32<<10)) }}

func newCorkedConn(conn net.Conn) *corkedConn {
	return &corkedConn{TCPConn: conn.(*net.TCPConn), reader: bufio.NewReaderSize(conn, corkBytes)}
}

func (c *corkedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *corkedConn) Write(p []byte) (_ int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unsent == nil {
		c.unsent = corkPool.Get().(*[]byte)
	}
	*c.unsent = append(*c.unsent, p...)
	if !c.corked || len(*c.unsent) >= corkBytes {
		err = c.flush()
	}
	return len(p), err
}

func (c *corkedConn) cork(mustNotWait bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corked, c.mustNotWait = true, mustNotWait
}

func (c *corkedConn) uncork() (sent bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unsent != nil {
		err = c.flush()
	}
	c.corked, c.mustNotWait = false, false
	return c.unsent == nil, err
}

func (c *corkedConn) flush() (err error) {
	var n int
	if c.mustNotWait {
		n, err = c.writeWhatFits(*c.unsent)
	} else {
		n, err = c.TCPConn.Write(*c.unsent)
	}
	*c.unsent = append((*c.unsent)[:0], (*c.unsent)[n:]...)
	if len(*c.unsent) == 0 {
		corkPool.Put(c.unsent)
		c.unsent = nil
	}
	return err
}

// writeWhatFits leaves any error of the socket's for the next Write to meet.
func (c *corkedConn) writeWhatFits(p []byte) (n int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	err = raw.Write(func(fd uintptr) bool {
		n, _ = syscall.Write(int(fd), p)
		return true
	})
	return max(n, 0), err
}
