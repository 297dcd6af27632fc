// Package barrier makes reads linearizable. A barrier is passed once the
// replica has applied all that was committed when the barrier was added.
package barrier

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/tlogfs/tlogfs/raftnode/internal/callback"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
)

// A ReadIndex request that has had no answer for this many ticks is made again.
const retryTicks = 4

// Queue batches barriers: all that are waiting share the next ReadIndex request.
type Queue struct {
	node      *rawnode.Node
	callbacks *callback.Queue

	waiting   []barrier // for a request to be made
	asking    []barrier // for the request's answer
	confirmed []barrier // for their index to be applied
	serial    uint64    // names the current request
	ticks     int       // since the request was last made
	passed    bool      // a barrier has been passed since TakePassed
}

type barrier struct {
	index  uint64
	done   callback.Func
	result any
	// decision says that result is this leader's decision, which means nothing under another leader.
	decision bool
}

// NewQueue returns an empty queue that puts its answers in callbacks.
func NewQueue(node *rawnode.Node, callbacks *callback.Queue) *Queue {
	// The first serial is random so that an answer to a request from before a restart is not mistaken for a new one.
	return &Queue{node: node, callbacks: callbacks, serial: rand.Uint64()}
}

// Add queues a reader's barrier.
func (q *Queue) Add(done callback.Func) { q.waiting = append(q.waiting, barrier{done: done}) }

// AddDecision holds back a leader's answer until the entries up to index are applied and the replica has proved that it still leads.
func (q *Queue) AddDecision(done callback.Func, result any, index uint64) {
	q.waiting = append(q.waiting, barrier{index: index, done: done, result: result, decision: true})
}

// Pending reports whether any barrier is unanswered.
func (q *Queue) Pending() bool { return len(q.waiting)+len(q.asking)+len(q.confirmed) > 0 }

// Request makes a ReadIndex request if one is needed and possible, and reports whether it did.
func (q *Queue) Request() bool {
	if len(q.waiting) == 0 || len(q.asking) > 0 || q.node.LiveLeader() == 0 || q.node.IsLeader() && !q.node.Leading {
		return false
	}
	q.asking, q.waiting = q.waiting, nil
	q.serial++
	q.ask()
	return true
}

func (q *Queue) ask() {
	q.ticks = 0
	if q.node.Leading && q.node.SingleVoter() {
		q.confirm(q.node.Hard.Commit)
		return
	}
	q.node.ReadIndex(binary.LittleEndian.AppendUint64(nil, q.serial))
}

// Answered takes Raft's answer to a request.
func (q *Queue) Answered(state raft.ReadState) {
	if len(state.RequestCtx) == 8 && binary.LittleEndian.Uint64(state.RequestCtx) == q.serial {
		q.confirm(state.Index)
	}
}

func (q *Queue) confirm(index uint64) {
	for _, b := range q.asking {
		b.index = max(b.index, index)
		q.confirmed = append(q.confirmed, b)
	}
	q.asking = nil
	q.Release()
}

// Release answers the confirmed barriers whose index has been applied.
func (q *Queue) Release() {
	q.confirmed = slices.DeleteFunc(q.confirmed, func(b barrier) bool {
		if b.index > q.node.Applied {
			return false
		}
		q.passed = true
		q.callbacks.Add(b.done, b.result, nil)
		return true
	})
}

// TakePassed reports whether a barrier has been passed since the last call.
func (q *Queue) TakePassed() bool {
	passed := q.passed
	q.passed = false
	return passed
}

// LeaderChanged refuses the old leader's decisions, and queues the readers' barriers for the new leader.
func (q *Queue) LeaderChanged() {
	for _, b := range q.takeAll() {
		if b.decision {
			q.callbacks.Add(b.done, b.result, cluster.NotLeaderError{Leader: q.node.LiveLeader()})
		} else {
			q.waiting = append(q.waiting, b)
		}
	}
}

// Fail answers every barrier with an error.
func (q *Queue) Fail(err error) {
	for _, b := range q.takeAll() {
		q.callbacks.Add(b.done, b.result, err)
	}
}

func (q *Queue) takeAll() []barrier {
	all := slices.Concat(q.confirmed, q.asking, q.waiting)
	q.waiting, q.asking, q.confirmed = nil, nil, nil
	return all
}

// Tick repeats an unanswered request under the same serial, so that a slow answer still counts.
func (q *Queue) Tick() {
	q.ticks++
	// A leader's heartbeats repeat its request, unless its last follower has been removed meanwhile.
	repeated := q.node.IsLeader() && (!q.node.Leading || len(q.node.Members.Voters) > 1)
	if len(q.asking) > 0 && q.ticks >= retryTicks && !repeated {
		q.ask()
	}
}
