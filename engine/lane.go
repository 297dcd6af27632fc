package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/tlog"
)

// MaxBatchBytes bounds the records in one request, as encoded.
const MaxBatchBytes = 4 << 20

// A batch is given up at its last write's deadline, which is at most this long after its first's.
const deadlineSpread = 250 * time.Millisecond

// A lane carries all of this node's writes to one log and its successors, one
// request at a time. What arrives while one is under way shares the next, and
// so its syncs. That order also makes a single watermark enough to tell repeats.
type lane struct {
	lineage ID
	users   int // guarded by lanes.mu

	mu      sync.Mutex
	queue   []*write
	running bool
}

type lanes struct {
	mu        sync.Mutex
	byLineage map[ID]*lane
}

func (ls *lanes) use(lineage ID) *lane {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byLineage == nil {
		ls.byLineage = map[ID]*lane{}
	}
	if ls.byLineage[lineage] == nil {
		ls.byLineage[lineage] = &lane{lineage: lineage}
	}
	ls.byLineage[lineage].users++
	return ls.byLineage[lineage]
}

func (ls *lanes) release(l *lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(ls.byLineage, l.lineage)
	}
}

// write is the records of one call to Writer.Write.
type write struct {
	writer    *Writer
	records   tlog.Run
	sizes     [4]byte // backs records.Sizes when there is one record
	offset    uint64  // where the log must end, unless the writer appends
	lock      *Lock
	announced bool
	deadline  time.Time
	// done is nil if the write is pipelined, and then it owns its records.
	done func(error)
	// abandoned says that the caller has stopped waiting and taken its records back. It is guarded by lane.mu.
	abandoned bool
}

// joins reports whether w can go in the same request as the write before it.
func (w *write) joins(before *write) bool {
	if w.writer.options.Append && before.writer.options.Append {
		return w.lock == before.lock && w.writer.target == before.writer.target
	}
	return w.writer == before.writer && w.lock == before.lock && w.offset == before.offset+uint64(len(before.records.Data))
}

// enqueue reports whether the lane was idle, in which case the caller must run it.
func (l *lane) enqueue(w *write) (idle bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	idle, l.running, l.queue = !l.running, true, append(l.queue, w)
	return idle
}

// runLane sends batches until the queue is empty.
func (e *Engine) runLane(l *lane) {
	for e.sendBatch(e.ctx, l, MaxBatchBytes) {
	}
	e.lanes.release(l)
}

// batch is writes on their way to one log.
type batch struct {
	writes   []*write
	log      ID
	payload  []byte
	records  uint64
	deadline time.Time
}

// sendBatch commits the first write and what can go with it within maxBytes. It reports whether more are queued.
func (e *Engine) sendBatch(ctx context.Context, l *lane, maxBytes int) (more bool) {
	if b := e.takeBatch(l, maxBytes); len(b.writes) > 0 {
		began := time.Now()
		result, err := e.commitBatch(ctx, l, &b)
		announced := slices.ContainsFunc(b.writes, func(w *write) bool { return w.announced && w.writer.log == b.log })
		e.appended(b.log, announced, began, b.records, len(b.payload), err)
		for _, w := range b.writes {
			w.writer.finish(w, b.log, result, err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = len(l.queue) > 0
	return l.running
}

// takeBatch copies records out of their callers' buffers under the lane's lock, so that a caller can safely give up.
func (e *Engine) takeBatch(l *lane, maxBytes int) (b batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken, size := 0, 0
	for _, w := range l.queue {
		if len(b.writes) > 0 && (!w.joins(b.writes[len(b.writes)-1]) || size+w.records.EncodedBytes() > maxBytes || w.deadline.Sub(b.writes[0].deadline) > deadlineSpread) {
			break
		}
		if taken++; w.abandoned || w.writer.broken() {
			w.writer.finish(w, 0, request.Result{}, errEarlierWriteFailed)
			continue
		}
		b.writes, b.records, b.deadline = append(b.writes, w), b.records+w.records.Count, w.deadline
		size += w.records.EncodedBytes()
	}
	kept := copy(l.queue, l.queue[taken:])
	clear(l.queue[kept:])
	if l.queue = l.queue[:kept]; len(b.writes) == 0 {
		return b
	}
	b.log = b.writes[0].writer.target
	b.payload = e.appendHeader(b.log, b.writes[0], size)
	for rest := b.writes; len(rest) > 0; {
		b.payload, rest = appendOneRun(b.payload, rest)
	}
	return b
}

var errEarlierWriteFailed = errcode.Unavailable.New("an earlier write on this handle failed")

func (e *Engine) appendHeader(log ID, first *write, runsBytes int) []byte {
	var conditions logstate.Conditions
	if !first.writer.options.Append {
		conditions.Offset = &first.offset
	}
	if first.lock != nil && first.lock.log == log { // a lock does not follow a rotation
		conditions.Holder = &first.lock.holder
	}
	var op []byte
	if conditions != (logstate.Conditions{}) {
		op = request.Marshal(logstate.Op{Append: new(conditions)})
	}
	header := e.header(log, 0)
	return request.Payload(&header, op, runsBytes)
}

// appendOneRun encodes as one run the leading writes that are by one user.
func appendOneRun(payload []byte, writes []*write) (_ []byte, rest []*write) {
	run := writes[0].records
	n, sizesBytes, dataBytes := 0, 0, 0
	for run.Count = 0; n < len(writes) && writes[n].records.UID == run.UID; n++ {
		records := &writes[n].records
		run.Count, sizesBytes, dataBytes = run.Count+records.Count, sizesBytes+len(records.Sizes), dataBytes+len(records.Data)
	}
	payload = tlog.AppendRunHeader(payload, &run, sizesBytes, dataBytes)
	for _, w := range writes[:n] {
		payload = append(payload, w.records.Sizes...)
	}
	for _, w := range writes[:n] {
		payload = append(payload, w.records.Data...)
	}
	return payload, writes[n:]
}

// commitBatch sends a batch to its log, or to the log's successor if it has been rotated.
func (e *Engine) commitBatch(ctx context.Context, l *lane, b *batch) (request.Result, error) {
	if !b.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, b.deadline)
		defer cancel()
	}
	for {
		s := submission{engine: e, group: b.log, payload: b.payload}
		result, err := s.wait(ctx)
		if !b.writes[0].writer.options.Append || !errors.Is(err, errcode.Closed) && !errors.Is(err, errcode.Deleted) {
			return result, err
		}
		successor, failure := e.successor(ctx, b.log, l.lineage)
		if failure != nil {
			return result, failure
		}
		if successor == 0 {
			return result, err
		}
		_, runs, _ := tlog.SplitPayload(b.payload)
		b.log, b.payload = successor, append(e.appendHeader(successor, b.writes[0], len(runs)), runs...)
	}
}

// successor returns the log that now stands where a closed one was before its rotation, or 0.
func (e *Engine) successor(ctx context.Context, log, lineage ID) (ID, error) {
	if err := e.Ready(ctx); err != nil {
		return 0, err
	}
	for {
		changed := e.catalog.Changed()
		entry, _ := e.catalog.Get(log)
		if head := e.catalog.Head(lineage); head > log {
			return head, nil
		}
		if entry == nil || entry.Intent == 0 {
			return 0, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, gaveUp(ctx, errors.New("the rotation has not finished"))
		}
	}
}
