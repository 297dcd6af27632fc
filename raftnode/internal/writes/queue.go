// Package writes queues what Raft wants on the disk.
//
// A group has at most one write under way, and the next takes all that has come meanwhile.
// So acknowledgements leave in log order, whichever way the store makes a write durable.
package writes

import (
	"sync/atomic"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A write that has taken this many ticks suggests that the disk is stuck.
const stuckTicks = 2 * rawnode.ElectionTicks

// Log is the part of tlog.Log that the queue uses. Neither method waits for the disk.
type Log interface {
	HardState() tlog.HardState
	SetCommit(index uint64)
}

// Gauge counts the bytes that wait for the disk in all the queues of a node. It is safe for concurrent use.
type Gauge struct{ bytes atomic.Int64 }

// Bytes returns the count.
func (g *Gauge) Bytes() int64 { return g.bytes.Load() }

// Release takes a batch out of the count. Whoever took the batch calls it when the write has ended.
func (g *Gauge) Release(batch Batch) {
	for _, m := range batch {
		g.bytes.Add(-entry.Bytes(m.Entries))
	}
}

// Queue is one group's MsgStorageAppend messages, in order.
type Queue struct {
	log   Log
	gauge *Gauge
	// respond delivers the messages that Raft attached to a write, once that is durable.
	respond func([]*raftpb.Message)

	waiting []*raftpb.Message
	writing bool
	ticks   int // since the current write began
}

// NewQueue returns an empty queue.
func NewQueue(log Log, gauge *Gauge, respond func([]*raftpb.Message)) *Queue {
	return &Queue{log: log, gauge: gauge, respond: respond}
}

// Idle reports whether all that Raft has asked for is durable.
func (q *Queue) Idle() bool { return !q.writing && len(q.waiting) == 0 }

// Tick counts the time that the current write takes.
func (q *Queue) Tick() { q.ticks++ }

// Stuck reports whether the current write has taken too long.
func (q *Queue) Stuck() bool { return q.writing && q.ticks >= stuckTicks }

// Add queues a write. One that needs no sync is answered at once, unless it would overtake another.
func (q *Queue) Add(m *raftpb.Message) {
	if q.Idle() && !q.needsSync(m) {
		q.skip(m)
		return
	}
	q.gauge.bytes.Add(entry.Bytes(m.Entries))
	q.waiting = append(q.waiting, m)
}

// needsSync reports whether a write changes more than the commit index, which can be learned again after a crash.
func (q *Queue) needsSync(m *raftpb.Message) bool {
	if len(m.Entries) > 0 || m.Snapshot != nil {
		return true
	}
	stored := q.log.HardState()
	return m.Term != nil && (m.GetTerm() != stored.Term || m.GetVote() != stored.Vote)
}

func (q *Queue) skip(m *raftpb.Message) {
	if m.Commit != nil {
		q.log.SetCommit(m.GetCommit())
	}
	q.respond(m.Responses)
}

// Take returns the next batch to write, or nil if there is none or one is under way. A snapshot is a batch by itself.
func (q *Queue) Take() Batch {
	if q.writing || len(q.waiting) == 0 {
		return nil
	}
	n := 1
	for n < len(q.waiting) && q.waiting[n].Snapshot == nil && q.waiting[0].Snapshot == nil {
		n++
	}
	batch := q.waiting[:n:n]
	q.waiting = q.waiting[n:]
	q.writing = true
	q.ticks = 0
	return batch
}

// Done responds to a batch that is durable, and to the writes behind it that need no sync.
func (q *Queue) Done(batch Batch) {
	q.writing = false
	for _, m := range batch {
		q.respond(m.Responses)
	}
	for len(q.waiting) > 0 && !q.needsSync(q.waiting[0]) {
		q.skip(q.waiting[0])
		q.waiting = q.waiting[1:]
	}
}

// Drop forgets the writes that have not been taken.
func (q *Queue) Drop() {
	q.gauge.Release(q.waiting)
	q.waiting = nil
}
