package raftnode

import (
	"github.com/tlogfs/tlogfs/raftnode/internal/proposal"
	"github.com/tlogfs/tlogfs/tlog"
)

// Proposal is a request for the leader's machine to decide on.
type Proposal struct {
	Payload []byte // nil asks for a new segment
	Origin  NodeID // where the writer is, if leadership should follow it
	Inline  Inline
	// BeforeWait, if set, is called on the proposer's goroutine just before Propose writes to the disk inline.
	BeforeWait func()
	// Done is called once, with no lock held, and must not wait. Unless the error is ErrUncertain, an error means no effect.
	Done func(result any, err error)
}

// Inline says whether the disk write may run on the proposer's goroutine, which saves waking a thread.
type Inline uint8

const (
	// NeverInline leaves the write to another goroutine, so Propose does not wait for the disk.
	NeverInline Inline = iota
	// InlineIfAlone runs the write inline if the group has one voter. It suits a proposer that waits for Done.
	// With other voters that proposer must stay free, so that it can follow the leadership away from a stuck disk.
	InlineIfAlone
	// AlwaysInline runs the write inline. It suits a proposer that does not wait for the result, because Done sends the reply.
	AlwaysInline
)

// Propose is Group.Propose for a goroutine that must not wait for a group to load, such as
// a link's reader. If the group is not in memory, it is loaded in the background, and the
// proposals that one goroutine makes meanwhile keep their order. If it cannot be loaded, Done gets the error.
func (h *Host) Propose(group tlog.ID, p Proposal) {
	if g := h.registry.ready(group); g != nil {
		g.Propose(p)
		return
	}
	queued := p // Only this copy escapes to the heap.
	queued.Inline = NeverInline
	if err := h.enqueue(group, pending{proposal: &queued}); err != nil {
		p.Done(nil, err)
	}
}

// Propose queues a proposal, electing a leader if there is none. Proposals are decided in order.
func (g *Group) Propose(p Proposal) {
	// A full disk can make the write wait for longer than a proposer that waits for Done may.
	inline := p.Inline == AlwaysInline || p.Inline == InlineIfAlone && g.singleVoter.Load() && g.host.hasRoom()
	direct, ran := g.stepKeepingWrite(func() {
		g.replica.Propose(proposal.Proposal{Payload: p.Payload, Origin: p.Origin, Done: p.Done})
	})
	if !ran {
		p.Done(nil, g.Err())
	}
	beforeWait := p.BeforeWait
	if beforeWait == nil {
		beforeWait = func() {}
	}
	g.host.transport.Flush()     // The followers are sent the entry first, so that their syncs overlap the leader's.
	if inline && direct == nil { // The journal has taken the write, or there is none yet.
		g.host.Store.SyncInline(beforeWait)
		return
	}
	g.host.Store.Sync()
	if inline {
		beforeWait()
		g.write(direct)
	} else if direct != nil {
		go g.write(direct)
	}
}

func (h *Host) hasRoom() bool {
	_, full := h.Store.Shortage()
	return !full
}
