// Package controller brings the cluster to what it should be. It decides when there is work, and
// leaves the work itself to packages retention, policy, placement, archiver and names. It has three loops:
//
//   - Maintenance looks at the logs whose own state calls for work: trimming, copying, freeing segments, and the steps of policies.
//   - Reconciliation compares the catalogue with the state of the nodes: placement, members, intents, deleted logs.
//   - Catch-up wakes the idle groups in which another node is behind.
//
// While all is well the first two sleep. The one lock, that of the watched logs, is a leaf.
package controller

import (
	"context"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/digest"
	"github.com/tlogfs/tlogfs/engine/internal/membership"
	"github.com/tlogfs/tlogfs/engine/internal/placement"
	"github.com/tlogfs/tlogfs/engine/internal/policy"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/retention"
	"github.com/tlogfs/tlogfs/engine/internal/seal"
	"github.com/tlogfs/tlogfs/engine/internal/tasks"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const catchUpInterval = 30 * time.Second

// Self is this node as a member of the cluster.
type Self interface {
	// Published reports whether the catalogue's record of this node is right, and Publish corrects it.
	Published() bool
	Publish(ctx context.Context) error
	// MembersChanged makes and drops links, and stops the node if it has been removed.
	MembersChanged()
}

// Router commits changes to the catalogue.
type Router interface {
	ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error)
}

// Names finishes the changes of names that other nodes began.
type Names interface {
	Abandon(ctx context.Context, intent catalog.Intent)
	Purge(ctx context.Context, log *catalog.Entry) (purged, storeFailed bool)
}

// Config sets up a Controller.
type Config struct {
	Self     Self
	Host     *raftnode.Host
	Catalog  *catalog.Catalog
	Nodes    *membership.View
	Replicas *replica.Set
	Router   Router
	Names    Names
	Trimmer  *retention.Trimmer
	Policies *policy.Runner
	Clock    policy.Clock
	Placer   *placement.Placer
	Archiver *archiver.Archiver
	Digester *digest.Digester
	Linker   *seal.Linker
	// OnReplicaDeleted is told of each replica that has been deleted from this node.
	OnReplicaDeleted func(log tlog.ID)
}

// Controller runs the loops of one node. Its other methods only wake a loop, and never block.
type Controller struct {
	life       context.Context
	tasks      *tasks.Scheduler
	maintainer *maintainer
	reconciler *reconciler
	catchUpDue notify.Signal
	config     Config
}

// New returns a controller that stops when life ends.
func New(life context.Context, config Config) *Controller {
	c := &Controller{life: life, config: config, catchUpDue: notify.NewSignal()}
	c.tasks = tasks.NewScheduler(life, func(ended tasks.Task) {
		if ended.Kind == tasks.Copy || ended.Kind == tasks.Policy || ended.Kind == tasks.Digest {
			c.maintainer.due.Raise() // Another of its kind may be waiting for the room.
		}
	})
	config.OnReplicaDeleted = func(log tlog.ID) {
		c.config.OnReplicaDeleted(log)
		c.maintainer.watch(log) // This removes its alarm.
	}
	c.reconciler = newReconciler(config, c.tasks)
	c.maintainer = newMaintainer(config, c.tasks, c.reconciler.startPlacing)
	return c
}

// Run returns when the node's life has ended, and every task with it.
func (c *Controller) Run() {
	var loops sync.WaitGroup
	loops.Go(func() { c.maintainer.run(c.life) })
	loops.Go(func() { c.reconciler.run(c.life) })
	loops.Go(c.catchUp)
	loops.Wait()
	c.tasks.Wait()
}

// LogChanged reports a change to a log's state other than an append.
func (c *Controller) LogChanged(log tlog.ID) { c.maintainer.watch(log) }

// LogGrew reports an append to a log that has a retention setting.
func (c *Controller) LogGrew(log tlog.ID) { c.maintainer.watchSoon(log) }

// CatalogChanged reports a change to the catalogue, or a new leader of it.
func (c *Controller) CatalogChanged() { c.reconciler.due.Raise() }

// PeerChanged reports that a link came up or went down.
func (c *Controller) PeerChanged() {
	c.reconciler.due.Raise()
	c.catchUpDue.Raise()
}

// catchUp has the leaders look after the replicas that missed something while their groups were idle.
func (c *Controller) catchUp() {
	host := c.config.Host
	for sleepUntil(c.life, c.catchUpDue, time.After(catchUpInterval)) {
		if g, err := host.Group(raftnode.SystemGroup); err == nil {
			g.Wake()
		}
		logs := c.config.Catalog.Logs()
		for _, node := range host.LivePeers() {
			shared := []tlog.ID{raftnode.SystemGroup}
			for _, entry := range logs {
				if entry.Placement.On(node) != 0 && host.Store.Log(entry.ID) != nil {
					shared = append(shared, entry.ID)
				}
			}
			host.CatchUp(c.life, node, shared)
		}
	}
}

// sleepUntil waits for a signal or a timer, which may be nil. It returns false if ctx ends first.
func sleepUntil(ctx context.Context, due notify.Signal, timer <-chan time.Time) bool {
	select {
	case <-due:
	case <-timer:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
