package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/api/socket"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/tlsconn"
)

// node is the connection to one address. gRPC reconnects whenever it breaks.
type node struct {
	address   string
	next      *node // in a ring
	conn      *grpc.ClientConn
	rpc       pb.TlogfsClient
	name      atomic.Pointer[string] // nil until the node has reported it
	dialError atomic.Pointer[error]  // of the last attempt to connect
}

type dialer func(ctx context.Context, address string) (net.Conn, error)

func (config Config) transport() (addresses []string, dial dialer, err error) {
	if (config.Socket == "") == (len(config.Addresses) == 0) {
		return nil, nil, errors.New("give either a socket or the addresses of some nodes")
	}
	if config.Socket != "" {
		return []string{config.Socket}, socket.Dial, nil
	}
	if config.Certs == "" || config.Name == "" {
		return nil, nil, errors.New("a node's address needs a certificate directory and a name")
	}
	for _, address := range config.Addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, nil, err
		}
	}
	identity, err := certs.Load(config.Certs, config.Name)
	if err != nil {
		return nil, nil, err
	}
	secure := identity.ClientConfig()
	secure.NextProtos = []string{"h2"}
	return config.Addresses, func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := tlsconn.Dial(ctx, address, secure)
		if err != nil {
			return nil, err
		}
		return awaitGreeting(ctx, conn, identity)
	}, nil
}

// awaitGreeting waits for the server's first byte. A client's TLS handshake ends before the server
// has judged its certificate, and gRPC would report a refusal as whatever became of its first write.
func awaitGreeting(ctx context.Context, conn net.Conn, identity *certs.Identity) (net.Conn, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		_ = conn.Close()
		return nil, cmp.Or(ctx.Err(), identity.ExplainRefusal(err))
	}
	return greetedConn{conn, io.MultiReader(bytes.NewReader(first), conn)}, nil
}

type greetedConn struct {
	net.Conn
	whole io.Reader
}

func (c greetedConn) Read(p []byte) (int, error) { return c.whole.Read(p) }

func newNode(address string, dial dialer, caller grpc.DialOption) (n *node, err error) {
	n = &node{address: address}
	// The target is a placeholder, because the address need not be a valid URL. The dialer knows the address
	// and does TLS.
	n.conn, err = grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			n.dialError.Store(&err)
			return conn, err
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), caller,
		grpc.WithStaticStreamWindowSize(pb.StreamWindowBytes),
		grpc.WithStaticConnWindowSize(pb.ConnWindowBytes),
		grpc.WithWriteBufferSize(pb.BufferBytes), grpc.WithReadBufferSize(pb.BufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(pb.MaxMessageBytes), grpc.ForceCodecV2(pb.Codec{})),
		grpc.WithDisableRetry(), grpc.WithDisableServiceConfig(), grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: attemptTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: attemptTimeout,
		}),
	)
	n.rpc = pb.NewTlogfsClient(n.conn)
	return n, err
}

// explain is pb.FromStatus, but reports the dial error if the node could not be reached.
func (n *node) explain(rpcError error) (known *errcode.Error, answered bool) {
	known, answered = pb.FromStatus(rpcError)
	last := n.dialError.Load()
	if answered || last == nil || *last == nil {
		return known, answered
	}
	cause := *last
	if op, ok := errors.AsType[*net.OpError](cause); ok {
		cause = op.Err // without the address, which the caller gives
	}
	// Denied promises that the request had no effect. That is certain only if this is the only node and it
	// has never answered.
	if errors.Is(cause, syscall.EACCES) && n.next == n && n.name.Load() == nil {
		known.Code = errcode.Denied
	}
	// gRPC quotes the dial error only for a call that was never sent.
	if errors.Is(cause, certs.ErrExpired) && strings.Contains(known.Message, certs.ErrExpired.Error()) {
		known.Code = errcode.Denied
	}
	known.Message = cause.Error()
	return known, false
}
