package raftnode

import (
	"fmt"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

const (
	maxQueuedProposals = 16 << 10
	// Proposals wait in the queue while this much is uncommitted.
	maxUncommittedBytes = 2 * maxInflightBytes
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

// Inline says whether a proposer can do the write to the disk itself, which saves waking a thread.
type Inline uint8

// The degrees of lending.
const (
	NeverInline Inline = iota
	// InlineIfAlone is for a caller who waits for Done. Where there are other
	// voters it must stay free, to follow the leadership away from a disk that is stuck.
	InlineIfAlone
	// AlwaysInline is for a caller whose work Done finishes.
	AlwaysInline
)

// answer is a call of Done that waits for the group to be unlocked.
type answer struct {
	done   func(any, error)
	result any
	err    error
}

type proposer struct {
	queued           []Proposal
	proposed         []proposedEntry
	answers          []answer
	uncommittedBytes int
	segmentBytes     int64
	appliedBytes     int // since the state was last saved
	savedBytes       int
	configIndex      uint64 // of the last change of members proposed
	membersUnsaved   bool   // the disk may not say yet that the last one applied is committed
	reconciledAt     uint64 // what was applied when a learner was last looked at
}

type proposedEntry struct {
	index   uint64
	payload []byte
	done    func(any, error)
}

// Propose queues a proposal, electing a leader if there is none. Proposals are
// decided in order.
func (g *Group) Propose(p Proposal) {
	if p.BeforeWait == nil {
		p.BeforeWait = func() {}
	}
	var lent bool
	var batch []*raftpb.Message
	ran := g.step(func() {
		// A full disk can make the write wait for longer than a caller may.
		if lent = p.Inline == AlwaysInline || p.Inline == InlineIfAlone && len(g.members.Voters) == 1 && !g.host.Store.Full(); lent {
			g.lentTo = &batch
		}
		if leader := g.Leader(); leader != g.host.Node && (leader != 0 || !g.canElect()) || len(g.queued) >= maxQueuedProposals {
			if leader == 0 {
				g.callForElection()
			}
			g.answer(p.Done, nil, NotLeaderError{leader})
			return
		}
		g.queued = append(g.queued, p)
		g.needLeader()
	})
	if !ran {
		p.Done(nil, g.Err())
	}
	g.host.flushLanes()
	if lent && batch == nil {
		g.host.Store.SyncInline(p.BeforeWait)
		return
	}
	g.host.Store.Sync()
	if batch != nil {
		p.BeforeWait()
		g.write(batch)
	}
}

func (g *Group) answer(done func(any, error), result any, err error) {
	g.answers = append(g.answers, answer{done, result, err})
}

func (g *Group) takeLead() {
	_, live := g.log.Segments()
	g.ready, g.segmentBytes, g.configIndex, g.reconciledAt = true, live.End.Byte, 0, g.applied
	g.machine.Lead()
	g.announce()
}

// propose turns queued proposals into entries, and reports whether it did anything.
// It waits for the previous write, so that what arrives during one sync shares the next.
func (g *Group) propose() bool {
	if len(g.queued) == 0 || !g.ready || g.writing || len(g.unwritten) > 0 || g.raft.BasicStatus().LeadTransferee != raft.None {
		return false
	}
	if g.followWriter() {
		return true
	}
	var entries []*raftpb.Entry
	add := func(payload []byte, done func(any, error)) {
		entries = append(entries, &raftpb.Entry{})
		g.proposed = append(g.proposed, proposedEntry{g.last + uint64(len(entries)), payload, done})
		g.uncommittedBytes += len(payload)
	}
	waiting := len(g.queued)
	for len(g.queued) > 0 && g.uncommittedBytes < maxUncommittedBytes {
		p := g.queued[0]
		if p.Payload == nil || g.segmentBytes >= g.machine.SegmentBytes() {
			if len(entries) > 0 || g.applied != g.last {
				break // a checkpoint needs the state after every entry before it
			}
			_, end := g.log.Bounds()
			add(tlog.CheckpointPayload(end.Position(), end.Time, g.currentCheckpoint()), func(any, error) {})
			g.segmentBytes = 0
		}
		var payload []byte
		var answer any
		if p.Payload != nil {
			payload, answer = g.machine.Decide(p.Payload, g.members.Voters)
		}
		g.queued[0], g.queued = Proposal{}, g.queued[1:] // only now, so that it is answered if Decide panics
		if payload == nil {
			g.answerWhenCertain(p, answer, g.last+uint64(len(entries)))
			continue
		}
		add(payload, p.Done)
		g.segmentBytes += int64(len(payload))
		g.countOrigin(p.Origin)
	}
	if len(entries) > 0 {
		must(g.raft.Step(&raftpb.Message{Type: raftpb.MsgProp.Enum(), From: new(uint64(g.self())), Entries: entries}))
		rd := g.raft.Ready()
		g.fillProposed(rd.Entries)
		g.handle(rd)
	}
	return len(g.queued) < waiting
}

// fillProposed puts the payloads into the empty entries that were proposed in their
// place, because Raft would copy them. Its log and its messages point to these same
// entries, and nothing has read them yet. Its limit on bytes in flight misses their
// first sending, which maxUncommittedBytes and the link's queue bound instead.
func (g *Group) fillProposed(entries []*raftpb.Entry) {
	for i, p := range g.proposed[len(g.proposed)-len(entries):] {
		if entries[i].GetIndex() != p.index {
			panic(fmt.Errorf("entry %d was proposed as %d", entries[i].GetIndex(), p.index))
		}
		entries[i].Data = p.payload
	}
}

// answerWhenCertain holds back an answer until the entries it rests on have
// committed and this replica has proved that it still leads.
func (g *Group) answerWhenCertain(p Proposal, result any, index uint64) {
	g.waiting = append(g.waiting, barrier{index: index, decided: true, done: func(err error) { g.answer(p.Done, result, err) }})
}

func (g *Group) finishProposal(result any) {
	if len(g.proposed) > 0 && g.proposed[0].index == g.applied {
		p := g.proposed[0]
		g.proposed[0], g.proposed = proposedEntry{}, g.proposed[1:]
		g.uncommittedBytes -= len(p.payload)
		g.answer(p.done, result, nil)
	}
}

func (g *Group) failProposed() {
	for _, p := range g.proposed {
		g.answer(p.done, nil, ErrUncertain)
	}
	g.proposed, g.uncommittedBytes = nil, 0
}

func (g *Group) failQueued(err error) {
	for _, p := range g.queued {
		g.answer(p.Done, nil, err)
	}
	g.queued = nil
}
