// Package placement decides which nodes hold the replicas of a log, and moves the log's Raft group there.
//
// The catalogue records the placement that is wanted, and only the log's leader changes it or acts on it.
// The package has no state and no lock.
package placement

import (
	"context"
	"log/slog"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// Router reaches the leaders of the catalogue and of logs.
type Router interface {
	Ready(ctx context.Context) error
	Entry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
	ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error)
}

// Placer moves the replicas of the logs that this node leads.
type Placer struct {
	Nodes    Nodes
	Router   Router
	Replicas *replica.Set
	Logger   *slog.Logger
}

// ClosesOnLoss reports whether the loss of a replica's node would close a log.
func ClosesOnLoss(state *logstate.State) bool {
	return state.Phase == logstate.Open && state.Attrs.Settings.CloseOnFailure
}

// Converge takes steps until a log has the replicas that it should, and reports whether it got there.
func (p *Placer) Converge(ctx context.Context, g *raftnode.Group) bool {
	var pause backoff.Backoff
	for {
		done, err := p.step(ctx, g)
		if done || err != nil || !pause.Wait(ctx) {
			return done
		}
	}
}

func (p *Placer) step(ctx context.Context, g *raftnode.Group) (done bool, err error) {
	state, err := p.Replicas.Current(ctx, g.ID())
	if err != nil {
		return false, err
	}
	if err := p.Router.Ready(ctx); err != nil {
		return false, err
	}
	entry, err := p.Router.Entry(ctx, g.ID())
	if err != nil {
		return false, err
	}
	current := entry.Placement
	plan := Choose(p.Nodes, current, state.Attrs.Settings.ReplicaCount())
	if plan.Lost != "" && ClosesOnLoss(state) {
		p.Logger.Warn("closing a log, because the node of one of its replicas is lost", "log", g.ID(), "name", entry.Name, "node", plan.Lost)
		_, err = p.Router.ChangeLog(ctx, g.ID(), &logstate.Op{Close: &plan.Lost})
		return false, err
	}
	if !plan.Changed {
		if !g.Reconcile(raftnode.Members{Voters: current.Staying()}) {
			return false, nil
		}
		if current.Stable() {
			return true, nil
		}
		if len(current.Retiring) > 0 && !g.ConfirmMembers() { // The next placement has the retiring replicas deleted.
			return false, nil
		}
		plan.Next.Replicas = current.Staying()
		plan.Next.Retiring = nil
		plan.Next.Converged = plan.Next.Version
	}
	_, err = p.Router.ChangeCatalog(ctx, &catalog.Op{Place: &catalog.Placing{Log: g.ID(), Placement: plan.Next}})
	return false, err
}
