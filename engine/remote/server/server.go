// Package server is a node's side of client mounts. It applies each call to the file system that the mount's
// certificate is granted, and has no rule about files of its own.
//
// A session is one connection and the handles that were opened through it. It outlives the connection
// by wire.HostSilence, so that locks and holds stand until the mount has resumed its handles.
//
// Locks are taken in this order: handle.answering, session.mu. That of the Server is a leaf.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/descriptors"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	maxSessions = 16 << 10
	// A node that is stopping waits this long for mounts to move.
	leaveTimeout = 2 * time.Second
)

// Server serves the client mounts of one node.
type Server struct {
	engine   *engine.Engine
	logger   *slog.Logger
	warnings *rate.Limiter
	life     context.Context
	stop     context.CancelFunc
	leaving  atomic.Bool
	status   atomic.Pointer[status]
	tickedAt atomic.Pointer[time.Time]
	ended    notify.Broadcast // when a connection has

	mu       sync.Mutex
	sessions map[*session]struct{}
	ticking  bool
}

type status struct {
	wire.Status
	encoded []byte
}

// New returns a server, which must be closed before its engine.
func New(e *engine.Engine, logger *slog.Logger) *Server {
	s := &Server{engine: e, logger: logger, warnings: rate.NewLimiter(rate.Every(10*time.Second), 10), sessions: map[*session]struct{}{}}
	s.life, s.stop = context.WithCancel(context.Background())
	return s
}

// Serve serves the connections of a listener, which must have finished a handshake of mutual TLS. It returns nil after Close.
func (s *Server) Serve(listener net.Listener) error {
	defer context.AfterFunc(s.life, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		if s.life.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		credential, err := credentialOf(conn)
		if err != nil {
			s.warn("refused a mount", "from", conn.RemoteAddr(), "error", err)
			_ = conn.Close()
			continue
		}
		go s.ServeConn(conn, credential)
	}
}

func credentialOf(conn net.Conn) (certs.Credential, error) {
	secure, ok := conn.(interface{ ConnectionState() tls.ConnectionState })
	if !ok {
		return certs.Credential{}, fmt.Errorf("a %T does not say who is calling", conn)
	}
	return certs.CredentialOf(secure.ConnectionState())
}

// ServeConn greets the holder of a verified certificate, and then serves it in the background. It closes the connection in the end.
func (s *Server) ServeConn(conn net.Conn, credential certs.Credential) {
	c := newSession(s, conn, credential)
	if err := s.add(c); err != nil {
		c.disconnect(err)
		return
	}
	if err := c.greet(); err != nil {
		c.disconnect(err)
		return
	}
	go c.read()
}

func (s *Server) add(c *session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.leaving.Load():
		return net.ErrClosed
	case len(s.sessions) >= min(maxSessions, descriptors.OfProcess().Mounts):
		return errors.New("this node has too many mounts")
	}
	s.sessions[c] = struct{}{}
	if !s.ticking {
		s.ticking = true
		s.tickedAt.Store(new(time.Now()))
		go s.tickWhileInUse()
	}
	return nil
}

func (s *Server) remove(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, c)
}

func (s *Server) all() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sessions))
}

func (s *Server) tickWhileInUse() {
	for backoff.Sleep(s.life, wire.Tick) && s.staysInUse() {
		if s.wasPaused() {
			for _, c := range s.all() {
				c.disconnect(errPaused)
			}
		}
		s.tickedAt.Store(new(time.Now()))
		quorum := s.refreshStatus().Quorum
		for _, c := range s.all() {
			c.tick(quorum)
		}
	}
}

func (s *Server) staysInUse() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ticking = len(s.sessions) > 0
	return s.ticking
}

// wasPaused reports whether this process has stood still for so long that mounts may have made their calls again elsewhere.
// The first attempts that wait in its sockets must then not be applied, since they could undo what came after them.
func (s *Server) wasPaused() bool { return time.Since(*s.tickedAt.Load()) > wire.NodeSilence }

// refreshStatus tells every mount if the status has changed.
func (s *Server) refreshStatus() *status {
	cluster := s.engine.Cluster()
	next := &status{Status: wire.Status{Quorum: cluster.Quorum, Leaving: s.leaving.Load()}}
	for _, node := range cluster.Nodes {
		if node.Address != "" {
			next.Members = append(next.Members, node.Address)
		}
	}
	next.encoded = codec.Marshal(next.Status)
	if old := s.status.Swap(next); old == nil || !slices.Equal(old.encoded, next.encoded) {
		for _, c := range s.all() {
			c.sendStatus()
		}
	}
	return next
}

// abandon gives up a handle that a mount opened through another connection than the one that asks.
func (s *Server) abandon(holder string, number uint64) {
	for _, c := range s.all() {
		if c.credential.Name == holder && c.abandon(number) {
			return
		}
	}
}

func (s *Server) warn(message string, args ...any) {
	if s.warnings.Allow() {
		s.logger.Warn(message, args...)
	}
}

// Mounts counts the mounts that are connected.
func (s *Server) Mounts() (connected int) {
	for _, c := range s.all() {
		if c.connected() {
			connected++
		}
	}
	return connected
}

// Close tells the mounts to move to other nodes, and waits a moment for them to drain their writes. It releases
// no lock, because a mount may have no other node, and then resumes its handles here after a restart.
func (s *Server) Close() {
	s.leaving.Store(true)
	s.refreshStatus()
	ctx, cancel := context.WithTimeout(s.life, leaveTimeout)
	defer cancel()
	s.ended.Await(ctx, func() bool { return s.Mounts() == 0 })
	s.stop()
	for _, c := range s.all() {
		c.disconnect(net.ErrClosed)
	}
}
