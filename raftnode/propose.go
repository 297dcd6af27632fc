package raftnode

import "github.com/tlogfs/tlogfs/raftnode/internal/proposal"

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

// Propose queues a proposal, electing a leader if there is none. Proposals are decided in order.
func (g *Group) Propose(p Proposal) {
	// A full disk can make the write wait for longer than a proposer that waits for Done may.
	inline := p.Inline == AlwaysInline || p.Inline == InlineIfAlone && g.singleVoter.Load() && !g.host.Store.Full()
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
	g.host.transport.Flush()
	if inline && direct == nil {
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
