package network

import (
	"context"
	"errors"
	"net"
	"strings"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/tlsconn"
)

// DialMount connects a client mount to a node. Whichever side refuses the other's certificate, the error has the code Denied.
func DialMount(ctx context.Context, address string, identity *certs.Identity) (net.Conn, error) {
	config := identity.ClientConfig()
	config.NextProtos = []string{mountProtocol}
	conn, err := tlsconn.Dial(ctx, address, config)
	if err != nil {
		return nil, explainHandshake(err)
	}
	// A mount closes a connection in order to make its calls again elsewhere, so what has not been sent must never arrive.
	if err := conn.DiscardAtClose(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return mountConn{conn}, nil
}

// mountConn explains the refusal of the mount's certificate, which in TLS 1.3 comes only with the first read.
type mountConn struct{ *tlsconn.Conn }

func (c mountConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		err = explainHandshake(err)
	}
	return n, err
}

func explainHandshake(err error) error {
	alert, isNetwork := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[certs.UntrustedError](err)
	switch {
	case untrusted:
		return errcode.Denied.New("the node is not trusted: %v", err)
	case !isNetwork || alert.Op != "remote error":
		return err
	case strings.Contains(err.Error(), "no application protocol"):
		return errcode.Unsupported.New("the node's build does not serve client mounts, which need cluster version 2; upgrade every node")
	case strings.Contains(err.Error(), "certificate"):
		return errcode.Denied.New("the node does not accept the certificate, which has expired or is from a CA that it does not trust: %v", err)
	}
	return err
}
