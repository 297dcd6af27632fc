package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os/user"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/accounts"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// noGroup is the group of a numeric user whom the system does not know.
const noGroup = 65534

// identity is who is at the other end of a connection, or why every call of theirs is refused.
type identity struct {
	session *engine.Session
	refusal error
}

func (identity) AuthType() string { return "tlogfs" }

func identityOf(ctx context.Context) identity {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(identity)
}

func sessionOf(ctx context.Context) *engine.Session { return identityOf(ctx).session }

// authenticator names the caller of a connection that the kernel or TLS has vouched for.
type authenticator struct{ engine *engine.Engine }

func (a authenticator) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	var id identity
	switch inner := conn.(*countedConn).Conn.(type) {
	case *net.UnixConn:
		id.session, id.refusal = a.socketSession(inner)
	case interface{ ConnectionState() tls.ConnectionState }:
		id.session, id.refusal = a.certificateSession(certs.Peer(inner.ConnectionState()))
		if id.refusal == nil {
			host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
			id.session = id.session.From(host, 0)
		}
	default:
		return nil, nil, fmt.Errorf("a %T does not say who is calling", inner)
	}
	return conn, id, nil
}

func (authenticator) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}
func (authenticator) Info() credentials.ProtocolInfo            { return credentials.ProtocolInfo{} }
func (a authenticator) Clone() credentials.TransportCredentials { return a }
func (authenticator) OverrideServerName(string) error           { return nil }

func (a authenticator) socketSession(conn *net.UnixConn) (*engine.Session, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var process *unix.Ucred
	failure := raw.Control(func(fd uintptr) { process, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(failure, err); err != nil {
		return nil, err
	}
	return a.engine.SessionAs(process.Uid, process.Gid, groupsOf(process.Uid)).From("", uint32(process.Pid)), nil
}

func (a authenticator) certificateSession(name string, role certs.Role) (*engine.Session, error) {
	if role == certs.Node {
		return a.engine.Session(), nil
	}
	account, err := user.Lookup(name)
	if uid, isNumber := accounts.ParseID(name); isNumber {
		if account, err = user.LookupId(name); err != nil {
			return a.engine.SessionAs(uid, noGroup, nil), nil
		}
	}
	if err != nil {
		return nil, errcode.Denied.New("the certificate is for %q, which is neither a user on this node nor a numeric uid: %v", name, err)
	}
	uid, validUID := accounts.ParseID(account.Uid)
	gid, validGID := accounts.ParseID(account.Gid)
	if !validUID || !validGID {
		return nil, errcode.Denied.New("user %q has no usable uid and gid", name)
	}
	return a.engine.SessionAs(uid, gid, groupsOf(uid)), nil
}

// groupsOf looks a user's groups up once, when they first matter.
func groupsOf(uid uint32) func() []uint32 {
	return sync.OnceValue(func() []uint32 { return accounts.Groups(uid) })
}
