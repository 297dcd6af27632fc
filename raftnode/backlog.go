package raftnode

import (
	"fmt"

	"github.com/tlogfs/tlogfs/tlog"
)

const maxBacklogEvents = 16 << 10

var errBacklogFull = fmt.Errorf("%w: too much waits for it to load", ErrNoReplica)

// Propose is Group.Propose for a goroutine that must not wait for a group to load, such as
// a link's reader. If the group is not in memory, it is loaded in the background, and the
// proposals that one goroutine makes meanwhile keep their order. If it cannot be loaded, Done gets the error.
func (h *Host) Propose(group tlog.ID, p Proposal) {
	if g := h.running(group); g != nil {
		g.Propose(p)
		return
	}
	p.Inline = NeverInline
	h.mu.Lock()
	waiting, loading := h.backlogs[group]
	full := len(waiting) >= maxBacklogEvents
	if !full {
		h.backlogs[group] = append(waiting, p)
	}
	h.mu.Unlock()
	if full {
		p.Done(nil, errBacklogFull)
	} else if !loading {
		go h.drainBacklog(group)
	}
}

// running returns a group that has been loaded and has no backlog, and otherwise nil.
func (h *Host) running(id tlog.ID) *Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	g := h.groups[id]
	if _, waiting := h.backlogs[id]; g == nil || waiting {
		return nil
	}
	select {
	case <-g.loaded:
		return g
	default:
		return nil
	}
}

func (h *Host) drainBacklog(id tlog.ID) {
	for {
		h.mu.Lock()
		waiting := h.backlogs[id]
		if len(waiting) == 0 {
			delete(h.backlogs, id)
			h.mu.Unlock()
			return
		}
		h.backlogs[id] = nil
		h.mu.Unlock()
		g, err := h.Group(id)
		for _, p := range waiting {
			if err != nil {
				p.Done(nil, err)
			} else {
				g.Propose(p)
			}
		}
	}
}
