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
	for _, node := range h.LivePeers() {
		reply, err := h.call(ctx, node, methodEntries, encode(entriesRequest{log.ID(), damage.At.Index}))
		var entries []tlog.Entry
		if err == nil && cbor.Unmarshal(reply, &entries) == nil && log.Repair(damage.At, entries) == nil {
			h.Logger.Warn("repaired damage from another replica", "log", log.ID(), "damage", damage)
			h.repairs.Add(1)
			return nil
		}
	}
	h.Logger.Error("found damage, and no good copy", "log", log.ID(), "damage", damage)
	return fmt.Errorf("no other node has a good copy: %w", damage)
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
	_, end := log.Bounds()
	entries, err := log.Entries(request.Index, end.Index, maxMessageBytes)
	h.RepairSoon(log, err)
	return encode(entries)
}
