// Package admission decides whom a certificate stands for, and for how long: until it is revoked or expires, or its directory is moved.
//
// A node that is cut off would not hear of a revocation. So it admits holders on a lease, which it
// renews by bringing its catalogue up to date, and it ends all admissions when the lease runs out.
//
// The one lock is a leaf.
package admission

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	// The lease counts from the start of a renewal. It is as long as the promise allows that a revocation takes 5 seconds at most.
	leaseTerm = 4500 * time.Millisecond
	// A renewal that takes longer than renewTimeout is begun again, because it would leave little of the term.
	renewEvery, renewTimeout = 250 * time.Millisecond, 3 * time.Second
)

var errUnconfirmed = errors.New("without one this node cannot tell whether the certificate has been revoked")

var errLapsed = errcode.Unavailable.New("this node has not reached a quorum for %v, so it cannot tell whether the certificate has been revoked", leaseTerm)

// Router reaches the catalogue's leader.
type Router interface {
	Timed(ctx context.Context) (context.Context, context.CancelFunc)
	Ready(ctx context.Context) error
	ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error)
}

// Versions refuses what the cluster is too old for.
type Versions interface {
	Require(ctx context.Context, version uint32, feature string) error
}

// Config is what a gate is given.
type Config struct {
	Operator meta.Caller
	Catalog  *catalog.Catalog
	Router   Router
	Versions Versions
	// Now is the cluster's clock.
	Now func() time.Time
}

// Gate admits the holders of certificates to one node.
type Gate struct {
	Config
	life    context.Context
	arrival notify.Signal

	mu       sync.Mutex
	admitted map[*Admission]struct{} // but for those of nodes, which cannot be revoked
	leaseEnd time.Time
	lapse    *time.Timer
}

// Admission is one holder's right to call this node.
type Admission struct {
	Credential certs.Credential
	// Caller is the holder. For a host it is that host's root.
	Caller meta.Caller
	// Life ends with the admission, and has the reason as its cause.
	Life context.Context

	gate *Gate
	end  context.CancelCauseFunc
}

// New returns a gate whose admissions end with life.
func New(life context.Context, config Config) *Gate {
	return &Gate{Config: config, life: life, arrival: notify.NewSignal(), admitted: map[*Admission]struct{}{}}
}

// Admit waits for a quorum, for up to the write timeout, unless the credential is a node's. The caller must close the admission.
func (g *Gate) Admit(ctx context.Context, credential certs.Credential) (*Admission, error) {
	if err := g.Check(credential); err != nil {
		return nil, err
	}
	a := &Admission{Credential: credential, Caller: g.Operator, gate: g}
	if credential.Role != certs.Node {
		err := g.awaitLease(ctx)
		if err == nil {
			a.Caller, err = g.holderOf(credential)
		}
		if err != nil {
			return nil, err
		}
	}
	a.Life, a.end = context.WithCancelCause(g.life)
	if credential.Role == certs.Node {
		return a, nil
	}
	g.mu.Lock()
	g.admitted[a] = struct{}{}
	g.mu.Unlock()
	g.arrival.Raise()
	if err := g.review(a); err != nil {
		return nil, err
	}
	return a, nil
}

// Close ends the admission, if it has not ended.
func (a *Admission) Close() { a.endWith(errcode.Unavailable.New("the connection has been closed")) }

func (a *Admission) endWith(cause error) {
	a.end(cause)
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	delete(a.gate.admitted, a)
}

// Check refuses what can be refused with no quorum: a credential that has expired, is known to be revoked, or names no user.
func (g *Gate) Check(c certs.Credential) error {
	err := g.checkValid(c)
	if err == nil && c.Role == certs.Client {
		_, err = account(c.Name)
	}
	return err
}

func (g *Gate) checkValid(c certs.Credential) error {
	if err := c.CheckExpiry(g.Now()); err != nil {
		return errcode.Denied.New("%v", err)
	}
	if r, revoked := g.Catalog.RevocationOf(c.Name); revoked && c.Role != certs.Node && c.Issued.UnixNano() <= r.UnixNano {
		return errcode.Denied.New("the certificate for %q has been revoked: it was issued at %s, and those up to %s are withdrawn",
			c.Name, c.Issued.UTC().Format(time.RFC3339), time.Unix(0, r.UnixNano).UTC().Format(time.RFC3339))
	}
	return nil
}

// review ends an admission that no longer stands, and returns why.
func (g *Gate) review(a *Admission) error {
	err := g.checkValid(a.Credential)
	if scope := a.Caller.Scope; err == nil && scope.Confines() {
		if path, _ := g.Catalog.Path(scope.Dir); "/"+path != scope.Path {
			// This is not a refusal, because another directory may have that path by now.
			err = errcode.Unavailable.New("%q, the directory of the certificate for %q, has been moved or deleted", scope.Path, scope.Name)
		}
	}
	if err == nil && !g.leased() {
		err = errLapsed
	}
	if err != nil {
		a.endWith(err)
	}
	return err
}

func (g *Gate) reviewAll() {
	for _, a := range g.current() {
		_ = g.review(a) // The holder has the reason as the cause of Life.
	}
}

func (g *Gate) current() []*Admission {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.admitted))
}

// Run renews the lease while anybody is admitted, until the gate's life ends.
func (g *Gate) Run() {
	for {
		select {
		case <-g.arrival:
		case <-g.life.Done():
			return
		}
		for backoff.Sleep(g.life, renewEvery) && len(g.current()) > 0 {
			_ = g.renew(g.life) // If this goes on failing, the lease runs out.
			g.reviewAll()
		}
	}
}

func (g *Gate) awaitLease(ctx context.Context) error {
	ctx, cancel := g.Router.Timed(ctx)
	defer cancel()
	var pause backoff.Backoff
	for {
		err := g.renew(ctx)
		if err == nil || g.life.Err() != nil {
			return err
		}
		if !pause.Wait(ctx) {
			return rpc.GaveUp(ctx, errUnconfirmed)
		}
	}
}

func (g *Gate) renew(ctx context.Context) error {
	end := time.Now().Add(leaseTerm)
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	if err := g.Router.Ready(ctx); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if end.After(g.leaseEnd) {
		g.leaseEnd = end
		if g.lapse != nil {
			g.lapse.Stop()
		}
		g.lapse = time.AfterFunc(time.Until(end), g.reviewAll)
	}
	return nil
}

func (g *Gate) leased() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Now().Before(g.leaseEnd)
}
