package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/placement"
	"github.com/tlogfs/tlogfs/engine/internal/tasks"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	reconcileInterval = 250 * time.Millisecond
	maxReconcilePause = 5 * time.Second
	// The readers of a deleted log are counted at least this often.
	maxPurgePause = time.Second
	// An intent that is still there after this long has lost the node that began it.
	intentTimeout = 3 * time.Second
)

// reconciler keeps the cluster as the catalogue says it should be. Each of its passes reports
// whether all has converged. If so, it sleeps until the catalogue or a link changes.
type reconciler struct {
	Config
	tasks *tasks.Scheduler
	due   notify.Signal

	// Only the loop's goroutine uses the rest.
	intentSeenAt map[uint64]time.Time
	// lossHandled has the loss that each log is known to survive, so that a log with no replacement node can go back to sleep.
	lossHandled map[tlog.ID]time.Time
}

func newReconciler(config Config, scheduler *tasks.Scheduler) *reconciler {
	return &reconciler{Config: config, tasks: scheduler, due: notify.NewSignal(), intentSeenAt: map[uint64]time.Time{}, lossHandled: map[tlog.ID]time.Time{}}
}

func (r *reconciler) run(ctx context.Context) {
	for {
		began := time.Now()
		r.Self.MembersChanged()
		converged := []bool{r.reconcileCatalog(), r.reconcilePlacements(), r.deleteUnwantedReplicas()}
		// Each pass looks at every log, so a busy catalogue must not set the pace.
		backoff.Sleep(ctx, min(max(10*time.Millisecond, 30*time.Since(began)), maxReconcilePause))
		var again <-chan time.Time
		if slices.Contains(converged, false) {
			again = time.After(reconcileInterval)
		}
		if !sleepUntil(ctx, r.due, again) {
			return
		}
	}
}

func (r *reconciler) reconcileCatalog() (converged bool) {
	g, err := r.Host.Group(raftnode.SystemGroup)
	if err != nil {
		return false
	}
	if g.Leader() == 0 {
		g.Wake() // Nodes that have no vote depend on the voters to keep a leader.
		return false
	}
	if sealed, _ := g.Log().Segments(); len(sealed) > 1 {
		_ = g.DropBefore(sealed[len(sealed)-1].Start.Index) // A failing disk stops the node.
	}
	published := r.Self.Published()
	if !published {
		r.tasks.Start(tasks.Task{Kind: tasks.PublishSelf}, func(ctx context.Context) { _ = r.Self.Publish(ctx) })
	}
	intents := r.Catalog.PendingIntents()
	if g.Leader() != r.Host.Node {
		return published && len(intents) == 0
	}
	r.abandonOldIntents(intents)
	unlinked := r.Catalog.UnlinkedLogs()
	for _, log := range unlinked {
		task := tasks.Task{Kind: tasks.Purge, Log: log.ID}
		r.tasks.StartTimed(task, func(ctx context.Context) {
			if purged, storeFailed := r.Names.Purge(ctx, log); storeFailed {
				r.tasks.Failed(task, maxCopyPause)
			} else if !purged {
				r.tasks.Failed(task, maxPurgePause)
			}
		})
	}
	return r.reconcileMembers(g) && published && len(intents)+len(unlinked) == 0
}

func (r *reconciler) abandonOldIntents(pending []catalog.Intent) {
	maps.DeleteFunc(r.intentSeenAt, func(id uint64, _ time.Time) bool {
		return !slices.ContainsFunc(pending, func(intent catalog.Intent) bool { return intent.ID == id })
	})
	for _, intent := range pending {
		if r.intentSeenAt[intent.ID].IsZero() {
			r.intentSeenAt[intent.ID] = time.Now()
		}
		if time.Since(r.intentSeenAt[intent.ID]) >= intentTimeout {
			r.tasks.StartTimed(tasks.Task{Kind: tasks.AbandonIntent, Log: intent.Log}, func(ctx context.Context) { r.Names.Abandon(ctx, intent) })
		}
	}
}

// reconcileMembers chooses the catalogue's voters, and finishes the removal of nodes that hold nothing.
func (r *reconciler) reconcileMembers(g *raftnode.Group) (converged bool) {
	var staying, leaving []catalog.Member
	converged = true
	for _, m := range r.Nodes.Current() {
		if m.State == catalog.Removing && r.Catalog.Load(m.ID) == 0 {
			leaving = append(leaving, m)
		} else {
			staying = append(staying, m)
		}
		converged = converged && m.State == catalog.Active && r.Host.Live(m.ID)
	}
	if !g.Reconcile(placement.CatalogMembers(r.Nodes, staying, g.Members().Voters)) {
		r.due.Raise()
		return false
	}
	for _, m := range leaving {
		r.tasks.Start(tasks.Task{Kind: tasks.RemoveMember}, func(ctx context.Context) {
			_, _ = r.Router.ChangeCatalog(ctx, &catalog.Op{Member: &catalog.MemberChange{ID: m.ID, State: catalog.Removed}})
		})
	}
	return converged
}

// reconcilePlacements starts work on the logs here whose replicas are not as they should be.
func (r *reconciler) reconcilePlacements() (converged bool) {
	logs := r.Catalog.Logs()
	converged = !slices.ContainsFunc(r.Nodes.Current(), func(m catalog.Member) bool { return !r.Host.Live(m.ID) })
	if converged {
		clear(r.lossHandled)
	}
	hasRoom := true
	for _, entry := range logs {
		p := entry.Placement
		if p.On(r.Host.Node) == 0 {
			continue
		}
		plan := placement.Choose(r.Nodes, p, p.Want)
		handledAt, handled := r.lossHandled[entry.ID]
		newLoss := plan.Lost != "" && (!handled || !handledAt.Equal(plan.LostAt))
		// A log that has gained a replica is looked at until that replica has a vote, which its leader then records.
		if !plan.Changed && !newLoss && len(p.Retiring) == 0 && p.Stable() {
			continue
		}
		converged = false
		if hasRoom {
			hasRoom = r.reconcilePlacement(entry.ID, plan, newLoss)
		}
	}
	return converged
}

func (r *reconciler) reconcilePlacement(log tlog.ID, plan placement.Plan, newLoss bool) (hadRoom bool) {
	g, state, err := r.Replicas.Get(log)
	if err != nil {
		return true
	}
	if newLoss && !placement.ClosesOnLoss(state) {
		r.lossHandled[log] = plan.LostAt
		if !plan.Changed {
			return true
		}
	}
	if r.Replicas.Leads(g) {
		return r.startPlacing(g)
	}
	if g.Leader() == 0 {
		r.due.Raise() // The election takes a moment.
	}
	return true
}

func (r *reconciler) startPlacing(g *raftnode.Group) (hadRoom bool) {
	return r.tasks.StartTimed(tasks.Task{Kind: tasks.Place, Log: g.ID()}, func(ctx context.Context) {
		if r.Placer.Converge(ctx, g) {
			r.due.Raise()
		}
	})
}

// deleteUnwantedReplicas deletes them in a task, because that waits for the disk.
func (r *reconciler) deleteUnwantedReplicas() (converged bool) {
	if len(r.unwantedReplicas()) == 0 {
		return true
	}
	r.tasks.Start(tasks.Task{Kind: tasks.DeleteReplicas}, func(ctx context.Context) {
		logs := r.unwantedReplicas()
		// If a restart found a catalogue from before the deletion, it would create the replica afresh.
		if r.Host.Store.Log(raftnode.SystemGroup).Flush() != nil {
			return
		}
		for _, log := range logs {
			if ctx.Err() != nil || r.Host.Remove(log) != nil {
				return
			}
			r.OnReplicaDeleted(log)
		}
	})
	return false
}

// unwantedReplicas returns those here that the catalogue has deleted or moved away.
// A log's mere absence from this node's copy proves nothing, because the copy may be behind.
func (r *reconciler) unwantedReplicas() (logs []tlog.ID) {
	for _, log := range r.Host.Store.Logs() {
		entry, gone := r.Catalog.Get(log.ID())
		replica := raftnode.ReplicaID(log.Replica())
		moved := entry != nil && replica != 0 && replica.Serial() <= entry.Placement.Version && !slices.Contains(entry.Placement.Replicas, replica)
		if log.ID() != raftnode.SystemGroup && (gone || moved) {
			logs = append(logs, log.ID())
		}
	}
	return logs
}
