package raftnode

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/raftlog"
	"github.com/tlogfs/tlogfs/raftnode/internal/transport"
	"github.com/tlogfs/tlogfs/raftnode/internal/writes"
	"github.com/tlogfs/tlogfs/tlog"
)

// Config sets up a Host.
type Config struct {
	Node   NodeID
	Boot   uint64
	Store  *tlog.Store
	Owner  Owner
	Logger *slog.Logger
	Clock  func() time.Time
	// RebuildBytesPerSecond bounds what this node reads to fill new replicas.
	RebuildBytesPerSecond int
	// OnConflict, if set, is told when replicas have committed different entries. It may block.
	OnConflict func(Conflict)
}

// Host is all the replicas on one node, and its links to the others.
type Host struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	transport  *transport.Transport
	registry   *registry
	loadSlots  chan struct{}
	checkSlots chan struct{}
	ticker     *ticker
	holdTimer  holdTimer
	repairer   repairer
	expelled   sync.Map // of NodeID
	suspects   sync.Map // of remoteReplica
	throttle   *raftlog.Throttle
	unwritten  writes.Gauge
}

// NewHost starts a host with no links and no group loaded.
func NewHost(config Config) *Host {
	h := &Host{
		Config: config, registry: newRegistry(), loadSlots: make(chan struct{}, maxBackgroundLoads),
		checkSlots: make(chan struct{}, maxLeaderChecks), ticker: newTicker(), throttle: raftlog.NewThrottle(config.RebuildBytesPerSecond),
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.transport = transport.New(transport.Config{
		Node: h.Node, Boot: h.Boot, Handler: handler{h}, Logger: h.Logger, Clock: h.Clock, MeasureShortage: h.Store.MeasureShortage,
	})
	h.MeasureSpace()
	h.holdTimer.flush = h.transport.Flush
	h.Store.AfterSync(h.transport.Flush)
	h.workers.Go(func() { h.ticker.run(h.ctx, h.dispatch) })
	h.workers.Go(h.unloadIdleGroups)
	return h
}

// Close ends every link and stops every group. Disk writes that are under way end with the store.
func (h *Host) Close() {
	h.registry.close()
	h.cancel()
	h.transport.Close()
	for _, g := range h.Loaded() {
		g.stop(ErrNoReplica)
	}
	h.transport.Wait()
	h.workers.Wait()
}

// Loaded returns the groups that are in memory or being loaded.
func (h *Host) Loaded() []*Group { return h.registry.all() }

// IfLoaded returns a group if it is in memory or being loaded, and otherwise nil. It never waits.
// Of the methods of a group that is being loaded, all but ID, Log, Leader, Err and Changed wait for the load.
func (h *Host) IfLoaded(id tlog.ID) *Group { return h.registry.get(id) }

// Group returns this node's replica of a group, loading or creating it if need be.
// That reads the disk, so a goroutine that other groups share must not call it.
func (h *Host) Group(id tlog.ID) (*Group, error) {
	g := h.IfLoaded(id)
	if g == nil {
		placed, genesis := h.Owner.Placement(id)
		var created bool
		g, created = h.adopt(id, placed)
		if g == nil {
			return nil, ErrNoReplica
		}
		if g.self() != placed {
			genesis = nil
		}
		if created {
			g.load(genesis)
		}
	}
	<-g.loaded
	return g, g.Err()
}

// adopt returns the registered group, or else registers one if the replica is placed here or is on the disk.
// The caller that has created a group must load it.
func (h *Host) adopt(id tlog.ID, placed ReplicaID) (g *Group, created bool) {
	return h.registry.getOrAdd(id, func(faultedAt time.Time) *Group {
		if log := h.Store.Log(id); placed == 0 && (log == nil || log.Replica() == 0) {
			return nil
		}
		return &Group{host: h, log: h.Store.Create(id, uint64(placed)), loaded: make(chan struct{}), faultedAt: faultedAt}
	})
}

// Remove deletes this node's replica of a group. The owner must already have stopped placing it here.
func (h *Host) Remove(id tlog.ID) error {
	log := h.Store.Log(id)
	if log == nil {
		return nil
	}
	// The stopped group stays registered until its files are gone, so that nobody loads them meanwhile.
	g, created := h.adopt(id, ReplicaID(log.Replica()))
	if g == nil {
		return log.Remove()
	}
	if created {
		g.skipLoad()
	}
	g.stop(ErrNoReplica)
	if err := log.Remove(); err != nil {
		return err
	}
	// The pause outlasts a call of Placement that was answered just before the removal.
	time.AfterFunc(faultPause, func() { h.registry.forget(g) })
	return nil
}

// dispatch starts the messages and writes that groups have queued. It does not wait for them.
// Whoever steps a group must call it before waiting for anything.
func (h *Host) dispatch() {
	h.transport.Flush()
	h.Store.Sync()
}

// Leave tells the other nodes that this one is stopping on purpose, and hands
// over the groups it leads that are in use. The rest elect a leader on demand.
func (h *Host) Leave(ctx context.Context) {
	h.transport.Leave()
	var handing []*Group
	for _, g := range h.Loaded() {
		g.run(func() {
			if (g.replica.Ticking() || g.ID() == SystemGroup) && g.replica.HandOff() {
				handing = append(handing, g)
			}
		})
	}
	for _, g := range handing {
		for changed := g.Changed(); g.Leader() == h.Node && ctx.Err() == nil; changed = g.Changed() {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}
