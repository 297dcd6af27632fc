// Package network is how the nodes of a cluster reach each other: the interface that an
// engine needs, and its implementation on mutual TLS.
package network

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/descriptors"
	"github.com/tlogfs/tlogfs/engine/internal/tlsconn"
)

// Network gives connections to other nodes, each with the name that the other end has proved.
type Network interface {
	Dial(ctx context.Context, address string) (conn net.Conn, name string, err error)
	// Accept returns net.ErrClosed after Close.
	Accept() (conn net.Conn, name string, err error)
	Close() error
}

const (
	peerProtocol     = "tlogfs-peer"
	mountProtocol    = "tlogfs-mount"
	handshakeTimeout = 5 * time.Second
	// While others are waiting for its place, a connection has only this long to send its first byte.
	crowdedSilence = 100 * time.Millisecond
)

// TLS is the Network of real clusters. It shares one address with the gRPC API and client mounts, telling them apart by ALPN.
type TLS struct {
	listener           net.Listener
	identity           *certs.Identity
	logger             *slog.Logger
	peers, api, mounts chan *tlsconn.Conn
	closed             chan struct{}
	closeOnce          sync.Once
}

// ListenTLS listens on a TCP address.
func ListenTLS(address string, identity *certs.Identity, logger *slog.Logger) (*TLS, error) {
	if identity.Role() != certs.Node {
		return nil, errors.New("a client certificate cannot run a node")
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	t := &TLS{
		listener: listener, identity: identity, logger: logger, closed: make(chan struct{}),
		peers: make(chan *tlsconn.Conn), api: make(chan *tlsconn.Conn), mounts: make(chan *tlsconn.Conn),
	}
	go t.accept()
	return t, nil
}

func (t *TLS) accept() {
	config := t.identity.ServerConfig()
	config.NextProtos = []string{peerProtocol, mountProtocol, "h2"}
	slots := make(chan struct{}, descriptors.OfProcess().Handshakes)
	crowded := func() bool { return len(slots) == cap(slots) }
	// A node with a wrong certificate dials ten times a second.
	warnings := rate.NewLimiter(rate.Every(10*time.Second), 10)
	for {
		conn, err := t.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			t.logger.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond) // The process is most likely out of descriptors.
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			if err := t.route(tlsconn.Server(conn, config), crowded); err != nil {
				if warnings.Allow() {
					t.logger.Warn("refused a connection", "from", conn.RemoteAddr(), "error", err)
				}
				_ = conn.Close()
			}
		}()
	}
}

// route finishes the handshake, and hands the connection to Accept, to the API or to the mounts.
func (t *TLS) route(conn *tlsconn.Conn, crowded func() bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	for !conn.AwaitInput(crowdedSilence) {
		if ctx.Err() != nil || crowded() {
			return errors.New("it sent nothing")
		}
	}
	if err := conn.HandshakeContext(ctx); err != nil {
		return err
	}
	destination := t.api
	switch state := conn.ConnectionState(); state.NegotiatedProtocol {
	case mountProtocol:
		destination = t.mounts
	case peerProtocol:
		if name, role := certs.Peer(state); role != certs.Node {
			return fmt.Errorf("%s has a client certificate, which cannot act as a node", name)
		}
		destination = t.peers
	}
	select {
	case destination <- conn:
		return nil
	case <-t.closed:
		return conn.Close()
	case <-ctx.Done():
		return errors.New("this node is not serving yet")
	}
}

// Accept implements Network.
func (t *TLS) Accept() (net.Conn, string, error) {
	select {
	case conn := <-t.peers:
		name, _ := certs.Peer(conn.ConnectionState())
		return conn, name, nil
	case <-t.closed:
		return nil, "", net.ErrClosed
	}
}

// Dial implements Network.
func (t *TLS) Dial(ctx context.Context, address string) (net.Conn, string, error) {
	config := t.identity.ClientConfig()
	config.NextProtos = []string{peerProtocol}
	conn, err := tlsconn.Dial(ctx, address, config)
	if err != nil {
		return nil, "", err
	}
	name, _ := certs.Peer(conn.ConnectionState())
	return conn, name, nil
}

// Close implements Network.
func (t *TLS) Close() (err error) {
	t.closeOnce.Do(func() { close(t.closed); err = t.listener.Close() })
	return err
}

// API returns a listener for the connections of gRPC. Each is a *tlsconn.Conn that has finished its handshake.
func (t *TLS) API() net.Listener {
	return &apiListener{network: t, conns: t.api, closed: make(chan struct{})}
}

// Mounts is API for the connections of client mounts.
func (t *TLS) Mounts() net.Listener {
	return &apiListener{network: t, conns: t.mounts, closed: make(chan struct{})}
}

type apiListener struct {
	network   *TLS
	conns     <-chan *tlsconn.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func (l *apiListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
	case <-l.network.closed:
	}
	return nil, net.ErrClosed
}

func (l *apiListener) Close() error   { l.closeOnce.Do(func() { close(l.closed) }); return nil }
func (l *apiListener) Addr() net.Addr { return l.network.listener.Addr() }
