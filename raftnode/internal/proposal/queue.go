// Package proposal follows a leader's proposals from their arrival until their entries are applied.
package proposal

import (
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/callback"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
)

const (
	maxQueued = 16 << 10
	// Proposals stay in the queue while this much is uncommitted.
	maxUncommittedBytes = 2 * rawnode.MaxInflightBytes
)

// Proposal is a request for the leader's machine to decide on.
type Proposal struct {
	Payload []byte // nil asks for a new segment
	Origin  cluster.NodeID
	Done    callback.Func
}

// Decider is the leader that turns proposals into entries.
type Decider interface {
	// Decide returns the payload to append, or nil and the answer.
	Decide(p Proposal) (payload []byte, answer any)
	// Answer gives an answer that needs no entry, once the entries up to index, on which it rests, have committed.
	Answer(done callback.Func, answer any, index uint64)
	// SegmentBytes is the size at which the next segment should begin.
	SegmentBytes() int64
	// Checkpoint returns the payload that begins a segment. It is called only when the whole log is applied.
	Checkpoint() []byte
}

// Queue holds the proposals that wait for a decision, and those whose entries wait to be applied.
type Queue struct {
	callbacks *callback.Queue

	undecided        []Proposal
	appended         []appended
	uncommittedBytes int
	segmentBytes     int64 // in the live segment, with all that has been appended
}

type appended struct {
	index   uint64
	payload []byte
	done    callback.Func
}

// NewQueue returns an empty queue that puts its answers in callbacks.
func NewQueue(callbacks *callback.Queue) *Queue { return &Queue{callbacks: callbacks} }

// Undecided is the number of proposals that wait for a decision.
func (q *Queue) Undecided() int { return len(q.undecided) }

// Full reports whether further proposals must be refused.
func (q *Queue) Full() bool { return len(q.undecided) >= maxQueued }

// Add queues a proposal.
func (q *Queue) Add(p Proposal) { q.undecided = append(q.undecided, p) }

// Lead tells the queue of a new leader how large the live segment is.
func (q *Queue) Lead(segmentBytes int64) { q.segmentBytes = segmentBytes }

// Decide decides as many proposals as it can, in order, for a log that ends at last.
// It returns an empty entry for each payload. The caller proposes those to Raft and then calls Fill.
func (q *Queue) Decide(leader Decider, last, applied uint64) (placeholders []*raftpb.Entry) {
	add := func(payload []byte, done callback.Func) {
		last++
		placeholders = append(placeholders, &raftpb.Entry{})
		q.appended = append(q.appended, appended{last, payload, done})
		q.uncommittedBytes += len(payload)
	}
	for len(q.undecided) > 0 && q.uncommittedBytes < maxUncommittedBytes {
		p := q.undecided[0]
		if p.Payload == nil || q.segmentBytes >= leader.SegmentBytes() {
			if applied != last {
				break // A checkpoint needs the state after every entry before it.
			}
			add(leader.Checkpoint(), func(any, error) {})
			q.segmentBytes = 0
		}
		var payload []byte
		var answer any
		if p.Payload != nil {
			payload, answer = leader.Decide(p)
		}
		// The proposal leaves the queue only now, so that it is still answered if Decide panics.
		q.undecided[0] = Proposal{}
		q.undecided = q.undecided[1:]
		if payload == nil {
			leader.Answer(p.Done, answer, last)
			continue
		}
		add(payload, p.Done)
		q.segmentBytes += int64(len(payload))
	}
	return placeholders
}

// Fill puts the payloads into the entries that Raft made of the placeholders, as the next Ready gives them.
//
// Raft copies every entry that it is proposed, which for records would be a copy of all their bytes. Its log and
// its messages point to the entries in Ready, and nothing has read those yet. Raft's limit on bytes in flight
// misses their first sending, which maxUncommittedBytes and the connection's queue bound instead.
func (q *Queue) Fill(entries []*raftpb.Entry) {
	for i, a := range q.appended[len(q.appended)-len(entries):] {
		if entries[i].GetIndex() != a.index {
			panic(fmt.Errorf("entry %d was proposed as %d", entries[i].GetIndex(), a.index))
		}
		entries[i].Data = a.payload
	}
}

// Applied answers the proposal, if any, whose entry has just been applied.
func (q *Queue) Applied(index uint64, result any) {
	if len(q.appended) == 0 || q.appended[0].index != index {
		return
	}
	a := q.appended[0]
	q.appended[0] = appended{}
	q.appended = q.appended[1:]
	q.uncommittedBytes -= len(a.payload)
	q.callbacks.Add(a.done, result, nil)
}

// FailAppended answers ErrUncertain to the proposals that have entries, since another leader may still commit those.
func (q *Queue) FailAppended() {
	for _, a := range q.appended {
		q.callbacks.Add(a.done, nil, cluster.ErrUncertain)
	}
	q.appended = nil
	q.uncommittedBytes = 0
}

// FailUndecided answers the proposals that have had no effect.
func (q *Queue) FailUndecided(err error) {
	for _, p := range q.undecided {
		q.callbacks.Add(p.Done, nil, err)
	}
	q.undecided = nil
}
