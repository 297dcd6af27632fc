package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/accounts"
)

// identity is who is at the other end of a connection.
type identity interface {
	credentials.AuthInfo
	// session returns the user of one call, or why the call is refused.
	session(ctx context.Context, method string) (*engine.Session, error)
	// subtree is the directory to which the other end is confined, or "".
	subtree() string
	connection() *countedConn
}

func identityOf(ctx context.Context) identity {
	from, _ := peer.FromContext(ctx)
	return from.AuthInfo.(identity)
}

type sessionKey struct{}

func sessionOf(ctx context.Context) *engine.Session { return ctx.Value(sessionKey{}).(*engine.Session) }

// authenticator names the caller of a connection that the kernel or TLS has vouched for.
type authenticator struct{ engine *engine.Engine }

func (a authenticator) ServerHandshake(conn net.Conn) (_ net.Conn, id credentials.AuthInfo, err error) {
	counted := conn.(*countedConn)
	switch inner := counted.Conn.(type) {
	case *net.UnixConn:
		id, err = a.socketUser(counted, inner)
	case interface{ ConnectionState() tls.ConnectionState }:
		id, err = newHolder(a.engine, counted, inner.ConnectionState())
	default:
		err = fmt.Errorf("a %T does not say who is calling", inner)
	}
	return conn, id, err
}

func (authenticator) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}
func (authenticator) Info() credentials.ProtocolInfo            { return credentials.ProtocolInfo{} }
func (a authenticator) Clone() credentials.TransportCredentials { return a }
func (authenticator) OverrideServerName(string) error           { return nil }

// socketUser is a process on this machine.
type socketUser struct {
	user *engine.Session
	conn *countedConn
}

func (socketUser) AuthType() string { return "socket" }
func (socketUser) subtree() string  { return "" }

func (s socketUser) connection() *countedConn { return s.conn }

func (s socketUser) session(context.Context, string) (*engine.Session, error) { return s.user, nil }

func (a authenticator) socketUser(counted *countedConn, conn *net.UnixConn) (identity, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var process *unix.Ucred
	failure := raw.Control(func(fd uintptr) { process, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(failure, err); err != nil {
		return nil, err
	}
	groups := sync.OnceValue(func() []uint32 { return accounts.Groups(process.Uid) })
	return socketUser{a.engine.SessionAs(process.Uid, process.Gid, groups).From("", uint32(process.Pid)), counted}, nil
}
