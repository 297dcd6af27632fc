// Package tlsconn is TLS with few system calls, for nodes and for clients.
package tlsconn

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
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

// Write must not be called by two goroutines at once.
func (c *Conn) Write(p []byte) (int, error) {
	if len(p) <= 16<<10 {
		return c.Conn.Write(p)
	}
	c.raw.cork()
	n, err := c.Conn.Write(p)
	return n, errors.Join(err, c.raw.uncork())
}

// Close does not wait to say goodbye to a peer that may be gone: frames carry their own lengths.
func (c *Conn) Close() error { return c.raw.Close() }

const corkBytes = 128 << 10

type corkedConn struct {
	net.Conn
	reader *bufio.Reader

	mu     sync.Mutex // crypto/tls also writes while reading
	writer *bufio.Writer
}

var corkPool = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, corkBytes) }}

func newCorkedConn(conn net.Conn) *corkedConn {
	return &corkedConn{Conn: conn, reader: bufio.NewReaderSize(conn, corkBytes)}
}

func (c *corkedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *corkedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writer != nil {
		return c.writer.Write(p)
	}
	return c.Conn.Write(p)
}

func (c *corkedConn) cork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writer = corkPool.Get().(*bufio.Writer)
	c.writer.Reset(c.Conn)
}

func (c *corkedConn) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.writer.Flush()
	c.writer.Reset(nil)
	corkPool.Put(c.writer)
	c.writer = nil
	return err
}
