package raftnode

import (
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// Followers drop appends while this much waits for the disk, and Raft sends them again.
	maxUnwrittenBytes = 64 << 20
	// At most this many groups are loaded in the background at once.
	maxBackgroundLoads = 16
)

// deliver steps a message from another node, or queues it while its group loads. The caller must call Host.dispatch.
func (h *Host) deliver(group tlog.ID, m *raftpb.Message) {
	if len(m.Entries) > 0 && group != SystemGroup && h.unwritten.Bytes() > maxUnwrittenBytes {
		return
	}
	if g := h.registry.ready(group); g != nil {
		g.receive(m)
		return
	}
	_ = h.enqueue(group, pending{message: m}) // Raft sends again what is dropped.
}

func (h *Host) enqueue(group tlog.ID, event pending) error {
	return h.registry.enqueue(group, event, func() {
		h.workers.Go(func() { h.drainBacklog(group) })
	})
}

// drainBacklog loads a group and gives it the events that have waited, until there are none.
func (h *Host) drainBacklog(id tlog.ID) {
	for {
		// The backlog stays in the registry during the load, where it counts towards the bounds.
		h.loadSlots <- struct{}{}
		g, _ := h.Group(id) // A group that has failed answers proposals with its error.
		<-h.loadSlots
		for _, event := range h.registry.takeBacklog(id) {
			switch {
			case g == nil:
				h.handleUnplaced(id, event)
			case event.proposal != nil:
				g.Propose(*event.proposal)
			default:
				g.receive(event.message)
			}
		}
		h.dispatch()
		if h.registry.endDrain(id) {
			return
		}
	}
}

// handleUnplaced deals with an event for a group that had no replica here a moment ago.
func (h *Host) handleUnplaced(id tlog.ID, event pending) {
	if event.proposal != nil {
		event.proposal.Done(nil, ErrNoReplica)
		return
	}
	if len(event.message.Entries) > 0 || event.message.Snapshot != nil {
		return
	}
	h.registry.park(id, event.message)
	if placed, _ := h.Owner.Placement(id); placed != 0 { // The group was placed just now.
		h.PlacementChanged()
	}
}

// PlacementChanged delivers the messages that came for groups before they were placed here.
func (h *Host) PlacementChanged() {
	parked := h.registry.takeParked()
	if len(parked) == 0 {
		return
	}
	go func() {
		for _, p := range parked {
			h.deliver(p.group, p.message)
		}
		h.dispatch()
	}()
}
