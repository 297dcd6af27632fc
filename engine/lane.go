package engine

import (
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

// A flight is given up at its last write's deadline, which is at most this long after its first's.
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

// enqueue reports whether the lane was idle, in which case the caller has claimed it and must launch it.
func (ls *lanes) enqueue(l *lane, w *write) (idle bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if idle, l.running, l.queue = !l.running, true, append(l.queue, w); idle {
		ls.use(l.lineage) // its writers may all close before it is idle again
	}
	return idle
}

// holdsMoreThan reports whether more than so many bytes are queued.
func (l *lane) holdsMoreThan(bytes int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := 0; i < len(l.queue) && bytes >= 0; i++ {
		bytes -= l.queue[i].records.EncodedBytes()
	}
	return bytes < 0
}

// takeFlight copies records out of their callers' buffers under the lane's
// lock, so that a caller can safely give up. If there are none, the lane is idle.
func (e *Engine) takeFlight(l *lane, maxBytes int) *flight {
	l.mu.Lock()
	defer l.mu.Unlock()
	var writes []*write
	taken, size := 0, 0
	for _, w := range l.queue {
		if len(writes) > 0 && (!w.joins(writes[len(writes)-1]) || size+w.records.EncodedBytes() > maxBytes || w.deadline.Sub(writes[0].deadline) > deadlineSpread) {
			break
		}
		if taken++; w.abandoned || w.writer.failed() != nil {
			w.writer.finish(w, 0, request.Result{}, errEarlierWriteFailed)
			continue
		}
		writes, size = append(writes, w), size+w.records.EncodedBytes()
	}
	if l.queue = slices.Delete(l.queue, 0, taken); len(writes) == 0 {
		l.running = false
		e.lanes.release(l)
		return nil
	}
	log := writes[0].writer.target
	f := &flight{submission: submission{engine: e, group: log}, lane: l, writes: writes, began: time.Now(), deadline: writes[len(writes)-1].deadline}
	for _, w := range writes {
		f.records += w.records.Count
	}
	if len(writes) == 1 && size > quickFlightBytes {
		size -= len(writes[0].records.Data) // append will make the room, and need not clear it first
	}
	f.payload = e.appendHeader(log, writes[0], size)
	for rest := writes; len(rest) > 0; {
		f.payload, rest = appendOneRun(f.payload, rest)
	}
	return f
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
