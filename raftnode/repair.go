package raftnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/raftnode/internal/suspect"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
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

// AwaitRepair loads a group that has failed, once its repair has ended. It gives up at damage that has survived one.
func (h *Host) AwaitRepair(ctx context.Context, id tlog.ID) error {
	var tried *tlog.DamageError
	for {
		g, err := h.Group(id)
		damage, damaged := errors.AsType[*tlog.DamageError](err)
		if !damaged || tried != nil && damage.At == tried.At {
			return err
		}
		tried = damage
		for repairing := true; repairing || h.IfLoaded(id) == g; _, repairing = h.repairer.running.Load(id) {
			if !backoff.Sleep(ctx, rawnode.TickInterval) {
				return err
			}
		}
	}
}

// Repair rewrites damaged entries from any node that has them whole. If none has, and the damage has stopped
// the replica, it lets that go on without them.
func (h *Host) Repair(ctx context.Context, log *tlog.Log, damage *tlog.DamageError) error {
	var later *tlog.Entry
	var differing []NodeID      // have another entry in that place
	lacking := []NodeID{h.Node} // are known to have no good copy
	for _, node := range h.LivePeers() {
		var entries []tlog.Entry
		err := h.call(ctx, node, methodEntries, entriesRequest{log.ID(), damage.At.Index}, &entries)
		if err != nil {
			continue
		}
		if len(entries) == 0 || entries[0].Index > damage.At.Index || entries[0].Term != log.Term(damage.At.Index) {
			lacking = append(lacking, node)
		}
		if len(entries) == 0 {
			continue
		}
		if entries[0].Index > damage.At.Index {
			later = &entries[0]
		} else if entries[0].Term != log.Term(damage.At.Index) {
			differing = append(differing, node)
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
	if remnant, ok := log.Remnant(damage.At); ok && remnant.Whole && log.Repair(damage.At, []tlog.Entry{remnant.Entry}) == nil {
		h.Logger.Warn("put right a flipped bit outside the records, by its checksum", "log", log.ID(), "damage", damage)
		h.repairer.repaired.Add(1)
		return nil
	}
	if g := h.IfLoaded(log.ID()); g != nil && g.cutUnshared(ctx, damage, differing) {
		h.Logger.Warn("cut damaged entries that no other replica has", "log", log.ID(), "damage", damage)
		return nil
	}
	h.Logger.Error("found damage, and no good copy", "log", log.ID(), "damage", damage)
	if g := h.IfLoaded(log.ID()); g != nil && damage.At.Index <= log.HardState().Commit {
		g.whileFaulted(func() error { return g.applyPastDamage(damage.At.Index, lacking) })
	}
	return fmt.Errorf("no other node has a good copy: %w", damage)
}

// whileFaulted changes the log of a group that has failed, and reports whether it did.
func (g *Group) whileFaulted(change func() error) bool {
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
	return change() == nil
}

// applyPastDamage saves a state after the damaged entry at index, from which the next load goes on. Raft thus never sees
// what is left of that entry, and cannot send it to another replica.
//
// A remnant that is not whole may give another state than the entry did, for good. So it is applied only if all the
// voters are known to lack the entry, and the state is saved before the next such entry, which gets a repair of its own.
func (g *Group) applyPastDamage(index uint64, lacking []NodeID) error {
	members, err := CommittedMembers(g.log)
	if err != nil {
		return err
	}
	voters := g.host.withoutExpelled(members.Voters)
	allAmong := func(nodes ...NodeID) bool {
		return !slices.ContainsFunc(voters, func(voter ReplicaID) bool { return !slices.Contains(nodes, voter.Node()) })
	}
	r := replayer{log: g.log, machine: g.host.Owner.NewMachine(g.ID())}
	r.mayBeRepaired = func(damaged uint64) bool {
		if damaged == index {
			return !allAmong(lacking...)
		}
		return !allAmong(g.host.Node)
	}
	last := g.log.HardState().Commit
	err = r.run(last)
	if stop, stopped := errors.AsType[repairableError](err); stopped && stop.index > index {
		last = stop.index - 1
	} else if err != nil {
		return err
	}
	state := checkpoint.Checkpoint{Members: r.members, State: r.machine.Snapshot()}.Encode()
	g.log.SetSnapshotter(func() *tlog.Snapshot { return &tlog.Snapshot{Index: last, State: state} })
	defer g.log.SetSnapshotter(nil)
	return g.log.Flush()
}

// cutUnshared cuts the log of a failed group at a damaged entry that no other voter has, and reports whether it did.
// Nobody could be sent that entry, yet it makes this log the longest, so no leader could commit. The cut leaves the
// tail suspect, so it is as safe as one that recovery makes.
func (g *Group) cutUnshared(ctx context.Context, damage *tlog.DamageError, differing []NodeID) bool {
	if damage.At.Index <= g.log.HardState().Commit {
		return false
	}
	members, err := CommittedMembers(g.log)
	if err != nil || len(members.Voters) < 2 || !slices.Contains(members.Voters, g.self()) {
		return false
	}
	damaged := entry.ID{Term: g.log.Term(damage.At.Index), Index: damage.At.Index}
	others := g.otherTails(ctx, members.Voters)
	mayHaveIt := func(t suspect.Tail) bool {
		return t.Last.Index >= damaged.Index && t.Last.Term >= damaged.Term && !slices.Contains(differing, t.Replica.Node())
	}
	if len(others) < len(members.Voters)-1 || slices.ContainsFunc(others, mayHaveIt) {
		return false
	}
	return g.whileFaulted(func() error { return g.log.CutAt(damage.At) })
}

// skipTo makes a replica that damage has stopped begin at another replica's first checkpoint, and reports whether
// it did. No copy of the earlier entries may be left, and Raft sends no snapshot to a replica that has acknowledged them.
func (g *Group) skipTo(first tlog.Entry) bool {
	return g.whileFaulted(func() error {
		if g.log.Term(first.Index) == first.Term {
			return g.log.DropBefore(first.Index)
		}
		hard := g.log.HardState()
		hard.Commit = first.Index
		if hard.Term < first.Term {
			hard.Term, hard.Vote = first.Term, 0
		}
		return g.log.Reset(hard, first)
	})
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
