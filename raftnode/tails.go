package raftnode

import (
	"context"
	"slices"

	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/raftnode/internal/suspect"
	"github.com/tlogfs/tlogfs/tlog"
)

const maxTailsPerCall = 1024

// CatchUp wakes those of the groups in which another node is behind this one.
// Idle groups send nothing, so this is how a node learns what it has missed. It loads the groups that it wakes.
func (h *Host) CatchUp(ctx context.Context, node NodeID, groups []tlog.ID) {
	for ids := range slices.Chunk(groups, maxTailsPerCall) {
		tails, err := h.askTails(ctx, node, ids)
		if err != nil {
			return
		}
		for i, mine := range h.tailsOf(ids) {
			theirs := tails[i]
			h.noteTail(remoteReplica{ids[i], node}, theirs.State)
			if mine.State == tlog.Intact && !theirs.Last.Before(mine.Last) && theirs.Hard.Commit >= mine.Last.Index {
				continue
			}
			if g, err := h.Group(ids[i]); err == nil {
				g.run(func() { g.replica.CheckTail() })
				g.Wake()
			}
		}
	}
}

// compareTails fetches the other voters' tails for a replica whose own is suspect.
func (g *Group) compareTails(voters []ReplicaID) {
	others := g.otherTails(g.host.ctx, voters)
	g.run(func() { g.replica.TailsFetched(others, len(voters)) })
}

// otherTails returns the tails of the other voters that answer.
func (g *Group) otherTails(ctx context.Context, voters []ReplicaID) (others []suspect.Tail) {
	ctx, cancel := context.WithTimeout(ctx, rawnode.ElectionTimeout)
	defer cancel()
	for _, voter := range voters {
		if voter == g.self() {
			continue
		}
		// A blank tail counts too, because a founding replica that is not on its node's disk has promised nothing yet.
		tails, err := g.host.askTails(ctx, voter.Node(), []tlog.ID{g.ID()})
		if err == nil && (tails[0].Replica == voter || tails[0].Replica == 0) {
			others = append(others, tails[0])
		}
	}
	return others
}

func (h *Host) askTails(ctx context.Context, node NodeID, groups []tlog.ID) ([]suspect.Tail, error) {
	var tails []suspect.Tail
	if err := h.call(ctx, node, methodTails, groups, &tails); err != nil {
		return nil, err
	}
	if len(tails) != len(groups) {
		return nil, tlog.ErrMalformed
	}
	return tails, nil
}

func (h *Host) tailsOf(groups []tlog.ID) []suspect.Tail {
	tails := make([]suspect.Tail, len(groups))
	for i, id := range groups {
		if log := h.Store.Log(id); log != nil {
			tails[i] = suspect.TailOf(log)
		}
		if g := h.IfLoaded(id); g != nil {
			tails[i].Leading = g.Leader() == h.Node
			g.describeIfFormerLeader(&tails[i])
		}
	}
	return tails
}

// describeIfFormerLeader lets a leader that has stepped down, for want of a quorum, vouch for its term.
func (g *Group) describeIfFormerLeader(tail *suspect.Tail) {
	if tail.Leading || !g.isLoaded() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.Err() == nil && g.replica.HasLed() {
		*tail = suspect.TailOf(g.log)
		tail.Leading = true
	}
}

// remoteReplica names another node's replica of a group.
type remoteReplica struct {
	group tlog.ID
	node  NodeID
}

// HasSuspectTail reports whether a group's replica here, or one on a live node when last compared, is kept from voting by its tail.
func (h *Host) HasSuspectTail(group tlog.ID) bool {
	if log := h.Store.Log(group); log != nil && log.Tail() != tlog.Intact {
		return true
	}
	return slices.ContainsFunc(h.LivePeers(), func(node NodeID) bool {
		_, noted := h.suspects.Load(remoteReplica{group, node})
		return noted
	})
}

func (h *Host) noteTail(replica remoteReplica, state tlog.TailState) {
	if state == tlog.Intact {
		h.suspects.Delete(replica)
	} else {
		h.suspects.Store(replica, nil)
	}
}
