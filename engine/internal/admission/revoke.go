package admission

import (
	"context"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// A certificate from a clock that is further ahead than this is not valid yet, and a revocation dated so would bar the name for too long.
const maxClockLead = 24 * time.Hour

var errNotOperator = errcode.NotPermitted.New("only root on a node and the user who runs the daemon may manage certificates")

// Revocations returns the latest revocation of each name, in order of name.
func (g *Gate) Revocations(ctx context.Context, c meta.Caller) ([]catalog.Revocation, error) {
	if !c.Manages(g.Operator) {
		return nil, errNotOperator
	}
	ctx, cancel := g.Router.Timed(ctx)
	defer cancel()
	if err := g.Router.Ready(ctx); err != nil {
		return nil, err
	}
	return g.Catalog.Revocations(), nil
}

// Revoke withdraws the host and client certificates that were issued under a name until now, or until callerNow if that is later.
func (g *Gate) Revoke(ctx context.Context, c meta.Caller, name string, callerNow time.Time) error {
	if !c.Manages(g.Operator) {
		return errNotOperator
	}
	if err := certs.CheckName(name); err != nil {
		return errcode.Invalid.New("%v", err)
	}
	for _, m := range catalog.NotRemoved(g.Catalog.AllMembers()) {
		if strings.EqualFold(m.Name, name) {
			return errcode.Invalid.New("%s is a node, whose certificate cannot be revoked; remove the node and replace the certificate authority", m.Name)
		}
	}
	if err := g.Versions.Require(ctx, 2, "revoking a certificate"); err != nil {
		return err
	}
	until := g.Now()
	if lead := callerNow.Sub(until); lead > maxClockLead {
		return errcode.Invalid.New("the caller's clock is %v ahead of the cluster's", lead.Round(time.Second))
	} else if lead > 0 {
		until = callerNow
	}
	_, err := g.Router.ChangeCatalog(ctx, &catalog.Op{Revoke: &catalog.Revocation{Name: name, UnixNano: until.UnixNano()}})
	g.reviewAll()
	return err
}
