package raftnode

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/tlogfs/tlogfs/tlog"
)

type entriesRequest struct {
	Group tlog.ID
	Index uint64
}

// RepairSoon starts a repair if err reports damage and none is under way.
func (h *Host) RepairSoon(log *tlog.Log, err error) {
	var damage *tlog.DamageError
	if !errors.As(err, &damage) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.repairing[log.ID()] || h.ctx.Err() != nil {
		return
	}
	h.repairing[log.ID()] = true
	go func() {
		if h.Repair(h.ctx, log, damage) != nil {
			select { // a reader that keeps hitting the damage must not flood the daemon's log
			case <-time.After(2 * time.Second):
			case <-h.ctx.Done():
			}
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.repairing, log.ID())
	}()
}

// Repair rewrites damaged entries from any node that has them whole.
func (h *Host) Repair(ctx context.Context, log *tlog.Log, damage *tlog.DamageError) error {
	var later *tlog.Entry
	for _, node := range h.LivePeers() {
		reply, err := h.call(ctx, node, methodEntries, encode(entriesRequest{log.ID(), damage.At.Index}))
		var entries []tlog.Entry
		switch {
		case err != nil || cbor.Unmarshal(reply, &entries) != nil || len(entries) == 0:
		case entries[0].Index > damage.At.Index:
			later = &entries[0]
		case log.Repair(damage.At, entries) == nil:
			h.Logger.Warn("repaired damage from another replica", "log", log.ID(), "damage", damage)
			h.repairs.Add(1)
			return nil
		}
	}
	if g := h.IfLoaded(log.ID()); later != nil && g != nil && g.skipTo(*later) {
		h.Logger.Warn("dropped damaged entries that another replica has trimmed", "log", log.ID(), "damage", damage)
		h.repairs.Add(1)
		return nil
	}
	h.Logger.Error("found damage, and no good copy", "log", log.ID(), "damage", damage)
	return fmt.Errorf("no other node has a good copy: %w", damage)
}

// skipTo makes a replica that damage has stopped begin at another's first checkpoint, and reports
// whether it did. No copy of what comes before may be left, and Raft cannot send it a snapshot.
func (g *Group) skipTo(checkpoint tlog.Entry) bool {
	g.mu.Lock()
	stopped := g.unloading && !g.writing && g.host.IfLoaded(g.ID()) == g
	g.writing = g.writing || stopped // which keeps it from being loaded again meanwhile
	g.mu.Unlock()
	if !stopped {
		return false
	}
	defer g.writeEnded()
	if g.log.Term(checkpoint.Index) == checkpoint.Term {
		return g.log.DropBefore(checkpoint.Index) == nil
	}
	hard := g.log.HardState()
	if hard.Commit = checkpoint.Index; hard.Term < checkpoint.Term {
		hard.Term, hard.Vote = checkpoint.Term, 0
	}
	return g.log.Reset(hard, checkpoint) == nil
}

// Repairs counts the damaged places that have been rewritten.
func (h *Host) Repairs() uint64 { return h.repairs.Load() }

func (h *Host) serveEntries(body []byte) []byte {
	var request entriesRequest
	if cbor.Unmarshal(body, &request) != nil {
		return nil
	}
	log := h.Store.Log(request.Group)
	if log == nil {
		return nil
	}
	start, end := log.Bounds()
	entries, err := log.Entries(max(request.Index, start.Index), end.Index, maxMessageBytes)
	h.RepairSoon(log, err)
	return encode(entries)
}
