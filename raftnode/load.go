package raftnode

import (
	"errors"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/raftnode/internal/replica"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// A group that has been idle this long gives up its memory, and is loaded again on demand.
	unloadAfter = 10 * time.Minute
	// A group that has failed is not loaded again for this long.
	faultPause = 500 * time.Millisecond
	// A group that has failed does not campaign for this long. If it has the longest log and
	// cannot read its end, it would otherwise win each election before the others could try.
	faultDistrust = 4 * time.Second
)

// load restores the replica from the disk. It needs no lock for that, because every event waits for g.loaded.
func (g *Group) load(genesis *Genesis) {
	g.machine = g.host.Owner.NewMachine(g.ID())
	restored, err := g.restore(genesis)
	g.mu.Lock()
	if err != nil {
		g.failLocked(err)
	} else {
		g.replica = restored
		g.singleVoter.Store(len(restored.Members().Voters) == 1)
		g.log.SetSnapshotter(g.stateToSave)
	}
	g.mu.Unlock()
	close(g.loaded)
	g.run(func() {}) // A new group has its first entry to write, and a lone voter may have to campaign.
}

func (g *Group) restore(genesis *Genesis) (_ *replica.Replica, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fault.FromPanic(cause)
		}
	}()
	return replica.Load(replica.Config{
		Log: g.log, Machine: g.machine, Network: g.host.transport, Genesis: genesis,
		DistrustedUntil: g.faultedAt.Add(faultDistrust), Throttle: g.host.throttle, Unwritten: &g.host.unwritten,
	}), nil
}

// skipLoad stands in for load in a group that is registered only to be removed.
func (g *Group) skipLoad() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopLocked(ErrNoReplica)
	close(g.loaded)
}

func (g *Group) isLoaded() bool {
	select {
	case <-g.loaded:
		return true
	default:
		return false
	}
}

// stateToSave is called by each flush of the store.
func (g *Group) stateToSave() *tlog.Snapshot {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.faulted {
		return nil
	}
	return g.replica.StateToSave()
}

// containPanic turns a panic under the group's lock into the failure of this one group.
func (g *Group) containPanic() {
	if cause := recover(); cause != nil {
		g.failLocked(fault.FromPanic(cause))
	}
}

// failLocked stops the group in a way that lets it be loaded again.
func (g *Group) failLocked(err error) {
	if g.host.Store.Err() == nil && !errors.Is(err, tlog.ErrClosed) {
		g.host.Logger.Error("a replica stopped and will be loaded again", "log", g.ID(), "error", err)
	}
	g.host.RepairSoon(g.log, err)
	g.host.registry.noteFault(g.ID())
	g.stopLocked(fmt.Errorf("%w: %w", ErrNoReplica, err))
	g.faulted = true
	g.forgetAfterPause()
}

// stop stops the group and leaves it registered, so that it is not loaded again.
func (g *Group) stop(cause error) {
	<-g.loaded
	g.mu.Lock()
	defer g.unlock()
	g.stopLocked(cause)
	g.faulted = false
}

func (g *Group) stopLocked(cause error) {
	if !g.failure.CompareAndSwap(nil, &cause) {
		return
	}
	g.lead.Store(0)
	if g.replica != nil {
		g.replica.Stop(cause)
	}
	g.host.ticker.remove(g)
	g.notifyWatchers()
}

// forgetAfterPause lets a failed group be loaded again, but not while a write of its own is under way.
func (g *Group) forgetAfterPause() {
	if g.writing {
		return
	}
	time.AfterFunc(faultPause, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.faulted && !g.writing {
			g.host.registry.forget(g)
		}
	})
}

func (g *Group) writeDoneWhileStopped() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writing = false
	if g.faulted {
		g.forgetAfterPause()
	}
}

func (h *Host) unloadIdleGroups() {
	for {
		select {
		case <-h.ctx.Done():
			return
		case <-time.After(unloadAfter / 2):
		}
		for _, g := range h.Loaded() {
			g.unloadIfIdle()
		}
	}
}

func (g *Group) unloadIfIdle() {
	if !g.isLoaded() || g.ID() == SystemGroup {
		return
	}
	g.mu.Lock()
	defer g.unlock()
	if g.Err() != nil || g.writing || g.replica.Ticking() || time.Since(g.replica.LastUsed()) < unloadAfter {
		return
	}
	g.stopLocked(ErrNoReplica)
	g.log.SetSnapshotter(nil)
	g.host.registry.forget(g)
}
