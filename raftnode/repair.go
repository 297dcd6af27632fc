package raftnode

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// After a repair has failed, no other of that log starts for this long, so that a reader that keeps meeting the damage does not flood the daemon's log.
const repairPause = 2 * time.Second

// entriesRequest asks for entries from Index on. The field names travel between nodes.
type entriesRequest struct {
	Group tlog.ID
	Index uint64
}

// repairer knows which logs are being repaired in the background.
type repairer struct {
	running  sync.Map // of tlog.ID
	repaired atomic.Uint64
}

// RepairSoon starts a repair if err reports damage and none is under way. It does not wait.
func (h *Host) RepairSoon(log *tlog.Log, err error) {
	var damage *tlog.DamageError
	if !errors.As(err, &damage) || h.ctx.Err() != nil {
		return
	}
	if _, running := h.repairer.running.LoadOrStore(log.ID(), nil); running {
		return
	}
	go func() {
		defer h.repairer.running.Delete(log.ID())
		if h.Repair(h.ctx, log, damage) != nil {
			select {
			case <-time.After(repairPause):
			case <-h.ctx.Done():
			}
		}
	}()
}

// Repair rewrites damaged entries from any node that has them whole.
func (h *Host) Repair(ctx context.Context, log *tlog.Log, damage *tlog.DamageError) error {
	var later *tlog.Entry
	for _, node := range h.LivePeers() {
		var entries []tlog.Entry
		err := h.call(ctx, node, methodEntries, entriesRequest{log.ID(), damage.At.Index}, &entries)
		if err != nil || len(entries) == 0 {
			continue
		}
		if entries[0].Index > damage.At.Index {
			later = &entries[0]
		} else if err := log.Repair(damage.At, entries); err == nil {
			h.Logger.Warn("repaired damage from another replica", "log", log.ID(), "damage", damage)
			h.repairer.repaired.Add(1)
			return nil
		}
	}
	if g := h.IfLoaded(log.ID()); later != nil && g != nil && g.skipTo(*later) {
		h.Logger.Warn("dropped damaged entries that another replica has trimmed", "log", log.ID(), "damage", damage)
		h.repairer.repaired.Add(1)
		return nil
	}
	h.Logger.Error("found damage, and no good copy", "log", log.ID(), "damage", damage)
	return fmt.Errorf("no other node has a good copy: %w", damage)
}

// skipTo makes a replica that damage has stopped begin at another replica's first checkpoint, and reports whether
// it did. No copy of the earlier entries may be left, and Raft sends no snapshot to a replica that has acknowledged them.
func (g *Group) skipTo(first tlog.Entry) bool {
	g.mu.Lock()
	stopped := g.faulted && !g.writing && g.host.IfLoaded(g.ID()) == g
	if stopped {
		g.writing = true // This keeps the group from being loaded again meanwhile.
	}
	g.mu.Unlock()
	if !stopped {
		return false
	}
	defer g.writeDoneWhileStopped()
	if g.log.Term(first.Index) == first.Term {
		return g.log.DropBefore(first.Index) == nil
	}
	hard := g.log.HardState()
	hard.Commit = first.Index
	if hard.Term < first.Term {
		hard.Term, hard.Vote = first.Term, 0
	}
	return g.log.Reset(hard, first) == nil
}

// Repairs counts the damaged places that have been rewritten.
func (h *Host) Repairs() uint64 { return h.repairer.repaired.Load() }

func (h *Host) entriesForRepair(request entriesRequest) []tlog.Entry {
	log := h.Store.Log(request.Group)
	if log == nil {
		return nil
	}
	start, end := log.Bounds()
	entries, err := log.Entries(max(request.Index, start.Index), end.Index, rawnode.MaxMessageBytes)
	h.RepairSoon(log, err)
	return entries
}
