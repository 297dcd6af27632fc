package engine

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/internal/admission"
	"github.com/tlogfs/tlogfs/engine/internal/confined"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// Grant is what the holder of a certificate may do through this node, for one connection. It is safe for concurrent use.
type Grant struct {
	node      *node.Node
	admission *admission.Admission
}

// Admit returns the grant of a verified certificate, which the caller must close. ctx bounds only this call.
// Unless the certificate is a node's it needs a quorum, to learn of revocations, and waits for one for up to the write timeout.
func (e *Engine) Admit(ctx context.Context, credential certs.Credential) (*Grant, error) {
	a, err := e.node.Gate.Admit(ctx, credential)
	if err != nil {
		return nil, err
	}
	return &Grant{e.node, a}, nil
}

// CheckCredential refuses a certificate that has expired, names no user, or that this node knows to be revoked. It needs no quorum, and grants nothing.
func (e *Engine) CheckCredential(credential certs.Credential) error {
	return e.node.Gate.Check(credential)
}

// Ended is closed when the grant no longer holds. Whoever serves the connection must then close it.
func (g *Grant) Ended() <-chan struct{} { return g.admission.Life.Done() }

// Err says why Ended is closed, and is nil until then. It is Denied if the certificate has been revoked or has expired.
// After any other error, as when this node has lost touch with the quorum, the holder may connect again.
func (g *Grant) Err() error { return context.Cause(g.admission.Life) }

// Close ends the grant.
func (g *Grant) Close() { g.admission.Close() }

// Session returns the session of the certificate's user, who for a host is its root.
func (g *Grant) Session() *Session { return &Session{g.node, g.admission.Caller} }

// SessionAs returns the session of the user that a host says is calling. For any other certificate it is Session.
func (g *Grant) SessionAs(uid, gid uint32, groups []uint32) *Session {
	s := g.Session()
	if g.admission.Credential.Role == certs.Host {
		s.caller.UID, s.caller.GID, s.caller.Groups = uid, gid, groups
	}
	return s
}

// FileSystem returns the subtree at a path, for a mount on the holder's machine. The path starts at the top of the whole tree,
// and "" is the certificate's directory. Its methods trust no id that they are given, and no caller unless that comes from a host
// or a node. Once the grant has ended they fail with Err, but for those that release something.
func (g *Grant) FileSystem(ctx context.Context, path string, readOnly bool) (vfs.FileSystem, error) {
	credential, holder := g.admission.Credential, g.admission.Caller
	if credential.Role == certs.Node {
		holder = meta.Caller{Host: credential.Name, Scope: &meta.Scope{Name: credential.Name, Dir: meta.Root, Granted: meta.Root, Path: "/", MayOperate: true}}
	}
	return confined.New(ctx, confined.Config{
		Life: g.admission.Life, Inner: g.node.FileSystem, Tree: g.node.Tree, Watchers: g.node.Watchers,
		Holder: holder, OneUser: credential.Role != certs.Host && credential.Role != certs.Node, Path: path, ReadOnly: readOnly,
	})
}

// Revoke withdraws the host and client certificates that have been issued under a name, in any letter case. Only the operator and
// root may. callerNow, unless it is zero, is the time where the request comes from, in case that clock issued them and is ahead.
func (s *Session) Revoke(ctx context.Context, name string, callerNow time.Time) error {
	return s.node.Gate.Revoke(ctx, s.caller, name, callerNow)
}

// Revocation withdraws the certificates that were issued under a name until some time.
type Revocation struct {
	Name  string
	Until time.Time
}

// Revocations lists the latest revocation of each name, in order of name. Only the operator and root may.
func (s *Session) Revocations(ctx context.Context) ([]Revocation, error) {
	stored, err := s.node.Gate.Revocations(ctx, s.caller)
	all := make([]Revocation, len(stored))
	for i, r := range stored {
		all[i] = Revocation{r.Name, time.Unix(0, r.UnixNano)}
	}
	return all, err
}
