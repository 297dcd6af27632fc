package api

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/accounts"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	// A connection that is refused stays open this long, so that its calls can be told why.
	refusalTime = 3 * time.Second
	admitPause  = 100 * time.Millisecond
)

// holder is the other end of a TLS connection. The connection is closed when its grant ends. The calls
// that were under way then have no answer, so the client retries them, and learns the reason from its next connection.
type holder struct {
	engine     *engine.Engine
	credential certs.Credential
	conn       *countedConn

	mu    sync.Mutex
	grant *engine.Grant // nil until the holder has been admitted
}

func newHolder(e *engine.Engine, conn *countedConn, state tls.ConnectionState) (identity, error) {
	credential, err := certs.CredentialOf(state)
	if err != nil {
		return nil, err
	}
	h := &holder{engine: e, credential: credential, conn: conn}
	go h.supervise()
	return h, nil
}

func (*holder) AuthType() string { return "certificate" }

func (h *holder) connection() *countedConn { return h.conn }

func (h *holder) subtree() string {
	if h.credential.Path == "/" {
		return ""
	}
	return h.credential.Path
}

// supervise closes the connection when it is refused or its grant ends, even if it is idle.
func (h *holder) supervise() {
	defer h.conn.Close()
	grant, err := h.admit(h.conn.open)
	for errcode.Uncertain(err) && backoff.Sleep(h.conn.open, admitPause) {
		grant, err = h.admit(h.conn.open)
	}
	if err != nil {
		backoff.Sleep(h.conn.open, refusalTime)
		return
	}
	select {
	case <-grant.Ended():
	case <-h.conn.open.Done():
	}
}

func (h *holder) admitted() *engine.Grant {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.grant
}

// admit returns the connection's one grant. Each caller waits for a quorum by itself, so that each has the whole timeout.
func (h *holder) admit(ctx context.Context) (*engine.Grant, error) {
	if grant := h.admitted(); grant != nil {
		return grant, nil
	}
	grant, err := h.engine.Admit(ctx, h.credential)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.grant == nil {
		h.grant = grant
		context.AfterFunc(h.conn.open, grant.Close)
	} else {
		grant.Close()
	}
	return h.grant, nil
}

func (h *holder) session(ctx context.Context, method string) (*engine.Session, error) {
	// The nodes must be described even without a quorum, and so without a grant. That needs no session.
	if method == pb.Tlogfs_Cluster_FullMethodName {
		return nil, h.engine.CheckCredential(h.credential)
	}
	grant, err := h.admit(ctx)
	if err != nil {
		return nil, err
	}
	if err := grant.Err(); err != nil {
		return nil, err
	}
	if h.credential.Role == certs.Host {
		return hostSession(ctx, grant)
	}
	address, _, _ := net.SplitHostPort(h.conn.RemoteAddr().String())
	return grant.Session().From(address, 0), nil
}

// hostSession returns the session of the user that a call's metadata names, or of the host's root if it names none.
func hostSession(ctx context.Context, grant *engine.Grant) (*engine.Session, error) {
	named := metadata.ValueFromIncomingContext(ctx, pb.UserKey)
	if len(named) == 0 {
		return grant.Session(), nil
	}
	ids, ok := accounts.ParseIDs(named[0])
	if !ok || len(ids) < 2 || len(named) > 1 {
		return nil, errcode.Invalid.New("%s must be given once, as UID,GID and any further groups, and is %q", pb.UserKey, named)
	}
	return grant.SessionAs(ids[0], ids[1], ids[2:]), nil
}
