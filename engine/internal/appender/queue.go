package appender

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// A batch is given up at the deadline of its last write, which is at most this long after that of its first.
const deadlineSpread = 250 * time.Millisecond

// queuedOverheadBytes is roughly the memory that a queued write takes beside its records.
const queuedOverheadBytes = 256

// write is the records of one call of Writer.Write or Writer.Start.
type write struct {
	writer    *Writer
	records   tlog.Run
	sizes     [4]byte // backs records.Sizes when there is one record
	atOffset  bool
	offset    uint64
	lock      *locks.Lock
	announced bool
	// byLine says that the records are lines, which stream wrote. With endsMidLine the last has no newline.
	byLine, endsMidLine bool
	stream              uint64
	deadline            time.Time
	tag                 vfs.Tag
	// retry says that an earlier attempt may have been appended. With alone, the write shares its batch with no other.
	retry, alone bool
	remote       bool
	// done is nil if the write is pipelined, and the write then owns its records.
	done func(error)
	// charged is the queue that a pipelined write counts against, which it may leave when its writer follows a name.
	charged *queue
	// abandoned says that the caller has stopped waiting and taken its records back. It is guarded by queue.mu.
	abandoned bool
}

func (w *write) memoryBytes() int64 { return int64(len(w.records.Data) + queuedOverheadBytes) }

// canBeSentAgain reports whether the write's caller waits for it, and takes vfs.ErrSendAgain.
func (w *write) canBeSentAgain() bool { return w.remote && w.done != nil && w.tag != vfs.Tag{} }

// log is where the write goes. An offset means something only in the log that was opened.
func (w *write) log() tlog.ID {
	if w.atOffset {
		return w.writer.log
	}
	return tlog.ID(w.writer.target.Load())
}

// streamID tells the write's stream from every other in the cluster. The kernel's names for processes are random.
func (w *write) streamID() uint64 { return cmp.Or(w.stream, w.writer.ownStream) }

// joins reports whether w can go in the same batch as the write before it.
func (w *write) joins(before *write) bool {
	// Only at the start of a batch can the log check an offset, or end a line that another stream has left unfinished.
	return !w.alone && !before.alone && !w.atOffset && !before.atOffset && !before.endsMidLine && w.lock == before.lock && w.log() == before.log()
}

// queue is the append queue of a log and its successors. Sending one batch at a
// time keeps the writes in order, and lets the log recognise a retry by one sequence number.
type queue struct {
	lineage tlog.ID
	users   int // guarded by queues.mu
	// queuedBytes is the lineage's part of Appender.queuedBytes.
	queuedBytes atomic.Int64

	mu     sync.Mutex
	writes []*write
	// sending says that a batch is in flight, or that some goroutine is about to send one.
	sending bool
}

// queues holds a queue for each lineage that has a writer or a batch in flight.
type queues struct {
	mu        sync.Mutex
	byLineage map[tlog.ID]*queue
}

func (qs *queues) acquire(lineage tlog.ID) *queue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.byLineage == nil {
		qs.byLineage = map[tlog.ID]*queue{}
	}
	q := qs.byLineage[lineage]
	if q == nil {
		q = &queue{lineage: lineage}
		qs.byLineage[lineage] = q
	}
	q.users++
	return q
}

func (qs *queues) release(q *queue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.users--
	if q.users == 0 {
		delete(qs.byLineage, q.lineage)
	}
}

// add queues some writes. If it reports that the queue was idle, the caller must call Appender.send.
func (q *queue) add(all *queues, writes ...*write) (wasIdle bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writes = append(q.writes, writes...)
	if q.sending {
		return false
	}
	q.sending = true
	all.acquire(q.lineage) // The writers may all close before the queue is idle again.
	return true
}

// removeWritesOf takes one writer's writes out of the queue, in order.
func (q *queue) removeWritesOf(writer *Writer) (removed []*write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writes = slices.DeleteFunc(q.writes, func(w *write) bool {
		if w.writer == writer {
			removed = append(removed, w)
		}
		return w.writer == writer
	})
	return removed
}

// abandon takes back the records of a write, unless they have been copied into a batch.
func (q *queue) abandon(w *write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.abandoned = true
}

// holdsMoreThan reports whether more than so many bytes are queued.
func (q *queue) holdsMoreThan(bytes int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := 0; i < len(q.writes) && bytes >= 0; i++ {
		bytes -= q.writes[i].records.EncodedBytes()
	}
	return bytes < 0
}

// take removes the first write and those that can join it within maxBytes, and passes them to encode. That runs under
// the lock, so that a caller can safely abandon its write. Writes that must not be sent are returned as dropped.
// If there is nothing to encode, the queue is idle again.
func (q *queue) take(maxBytes int, all *queues, encode func(writes []*write, runsBytes int)) (dropped []*write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var writes []*write
	size := 0
	for _, w := range q.writes {
		grown := size + w.records.EncodedBytes()
		if len(writes) > 0 && (!w.joins(writes[len(writes)-1]) || grown > maxBytes || w.deadline.Sub(writes[0].deadline) > deadlineSpread) {
			break
		}
		if w.abandoned || w.writer.failed() != nil {
			dropped = append(dropped, w)
			continue
		}
		writes = append(writes, w)
		size = grown
	}
	q.writes = slices.Delete(q.writes, 0, len(writes)+len(dropped))
	if len(writes) == 0 {
		q.sending = false
		all.release(q)
	} else {
		encode(writes, size)
	}
	return dropped
}

// putBack returns writes to the front of the queue. Only the goroutine that is sending may call it.
func (q *queue) putBack(writes []*write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writes = slices.Insert(q.writes, 0, writes...)
}
