package sim

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/anishathalye/porcupine"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// span is when a call began and ended, as counts of events: virtual time stands still between many of them.
type span struct{ call, done int64 }

const never = math.MaxInt64

func (s span) of(input any) porcupine.Operation {
	return porcupine.Operation{Input: input, Call: s.call, Return: s.done}
}

// history is all that the clients have asked and been told.
type history struct {
	events, uncertainChanges atomic.Int64
	// lines says that every log begins with framing=lines.
	lines bool

	mu       sync.Mutex
	logs     map[engine.ID]*logHistory
	ids      []engine.ID // in the order they were first seen
	appends  []*appendOp
	names    []porcupine.Operation
	tenures  []*tenure
	holds    []*hold
	removals []removal
	// deferred has the checks that a client could not make without knowing what the others did.
	deferred []func(checker)
}

type logHistory struct {
	lineage  engine.ID
	start    uint64 // the number of its first record
	lastSeen sighting
	records  map[uint64]tlog.Record
	unread   uint64 // the first record that is kept and that nobody has seen
	states   []*engine.Info
	phase    phase
	ops      []porcupine.Operation // all but the appends
	pointer  []porcupine.Operation
	requests request
	// end is the log's length, once nothing more can be appended.
	end *uint64
	// openAt is the last event after which the log was seen open, and reframedAt the first at which someone asked to change its framing.
	openAt, reframedAt int64
	// survived says that the log was still there when the cluster had healed.
	survived bool
}

// sighting says that a log had a name at some time during a call.
type sighting struct {
	name name
	when span
}

// request is the things that someone has asked of a log, and that may therefore have happened.
type request uint16

const (
	closing request = 1 << iota
	rotation
	// rotationAttempt is set before the call, and rotation after it unless it was refused.
	rotationAttempt
	trimming
	hardCap
	idleLimit
	closeOnFailure
	reframing
	// uncertainFraming is a change of framing that may take effect at any later time.
	uncertainFraming
)

// appendOp is records that were sent together. Only its client changes it.
type appendOp struct {
	number  int
	log     engine.ID
	records [][]byte
	when    span
	fate    fate
	// earlier is the writer's last append, which may not be appended after this one. With needsEarlier it must be appended before.
	earlier      *appendOp
	needsEarlier bool
	// follower is the handle, if the append follows that through rotations and to the log that has its name.
	follower *hold
	// fragment is the start of this line, if its writer stopped in the middle. The log may have that in place of the line.
	// A fragment can have a shorter one in turn, because a failed write may or may not have added to it.
	fragment *appendOp

	// wantRecord and wantEnd are conditions: the number for the first record, and where the log ends.
	wantRecord *uint64
	wantEnd    *engine.Position
	told       *uint64 // the first record's number
}

type fate uint8

const (
	refused fate = iota // or never sent
	uncertain
	acknowledged
)

func (op *appendOp) String() string { return fmt.Sprint("#", op.number) }

func (op *appendOp) finish(when span, err error) {
	switch {
	case op.fate == acknowledged:
	case err == nil:
		op.fate = acknowledged
		op.when.done = when.done
	case errcode.Uncertain(err):
		op.fate = uncertain
	case !errors.Is(err, errcode.OutOfOrder): // OutOfOrder says nothing about earlier attempts.
		op.fate = refused
	}
}

func newHistory(lines bool) *history {
	return &history{lines: lines, logs: map[engine.ID]*logHistory{}}
}

func (h *history) tick() int64 { return h.events.Add(1) }

// newAppend makes records that name their append. Each is one line, so that it is one record under either framing.
func (h *history) newAppend(log engine.ID, sizes []int, earlier *appendOp) *appendOp {
	h.mu.Lock()
	defer h.mu.Unlock()
	op := &appendOp{number: len(h.appends), log: log, earlier: earlier, when: span{h.tick(), never}}
	for i, size := range sizes {
		label := fmt.Appendf(nil, "%d %d ", op.number, i)
		op.records = append(op.records, append(bytes.Repeat(label, 1+size/len(label)), '\n'))
	}
	h.appends = append(h.appends, op)
	return op
}

// newFragment gives a line the fragment that is its first bytes.
func (h *history) newFragment(line *appendOp, length int) *appendOp {
	h.mu.Lock()
	defer h.mu.Unlock()
	fragment := *line
	fragment.number = len(h.appends)
	fragment.records = [][]byte{line.records[0][:length]}
	fragment.fate = uncertain
	fragment.needsEarlier = false
	line.fragment = &fragment
	h.appends = append(h.appends, &fragment)
	return &fragment
}

func (h *history) with(log engine.ID, use func(*logHistory)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	use(h.logs[log])
}

func (h *history) sawEntry(entry meta.Entry, seen sighting) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.logs[entry.ID] == nil {
		h.logs[entry.ID] = &logHistory{lineage: entry.Lineage, start: entry.Start, unread: entry.Start, records: map[uint64]tlog.Record{}, reframedAt: never}
		h.ids = append(h.ids, entry.ID)
	}
	h.logs[entry.ID].lastSeen = seen
}

func (h *history) lastSeen(log engine.ID) (seen sighting) {
	h.with(log, func(l *logHistory) { seen = l.lastSeen })
	return seen
}

func (h *history) asked(log engine.ID, what request) (asked bool) {
	h.with(log, func(l *logHistory) { asked = l.requests&what != 0 })
	return asked
}

func (h *history) checkLater(check func(checker)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deferred = append(h.deferred, check)
}

// before returns the logs that are not known to have reached a phase.
func (h *history) before(p phase) []engine.ID {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.ids), func(log engine.ID) bool { return h.logs[log].phase >= p })
}

func (h *history) openLogs() int { return len(h.before(phaseClosed)) }

// pickLog favours open logs. It returns 0 if there is none to pick.
func (h *history) pickLog(d dice) engine.ID {
	if logs := h.before(pick(d, phaseClosed, phaseClosed, phaseClosed, phaseDeleted, phaseDeleted+1)); len(logs) > 0 {
		return pick(d, logs...)
	}
	return 0
}

func (h *history) allow(log engine.ID, asked request) {
	h.with(log, func(l *logHistory) { l.requests |= asked })
}

func (h *history) firstUnread(log engine.ID) (record uint64) {
	h.with(log, func(l *logHistory) {
		for l.records[l.unread].Data != nil {
			l.unread++
		}
		record = l.unread
	})
	return record
}

func (h *history) sawRecord(log engine.ID, record tlog.Record, fail func(string, ...any)) {
	h.with(log, func(l *logHistory) {
		known, seen := l.records[record.Record]
		if !seen {
			record.Data = bytes.Clone(record.Data)
			l.records[record.Record] = record
		} else if known.Position != record.Position || known.Time != record.Time || known.Node != record.Node || !bytes.Equal(known.Data, record.Data) {
			fail("diverged: log %d has both %.20q at %v, time %d and %.20q at %v, time %d",
				log, known.Data, known.Position, known.Time, record.Data, record.Position, record.Time)
		}
	})
}

func (h *history) sawState(log engine.ID, when span, state *engine.Info) {
	h.with(log, func(l *logHistory) {
		l.states = append(l.states, state)
		l.phase = max(l.phase, phaseOf(state))
		l.unread = max(l.unread, state.First.Record)
		if phaseOf(state) != phaseOpen {
			l.end = new(state.Next.Record)
		} else {
			l.openAt = max(l.openAt, when.call)
		}
		l.ops = append(l.ops, when.of(sawState{phaseOf(state), state.First.Record, state.Next.Record}))
		if state.Rotated { // Its successor has the pointer.
			return
		}
		op := pointerOp{kind: readPointer, from: noPointer}
		if at, exists := state.Pointers[pointerName]; exists {
			op.from = int64(at.Record)
		}
		l.pointer = append(l.pointer, when.of(op))
	})
}

// sawEnd records where a log ended. With final, the log was known to take no more records.
func (h *history) sawEnd(log engine.ID, when span, next uint64, final bool) {
	h.with(log, func(l *logHistory) {
		l.ops = append(l.ops, when.of(sawEnd{next}))
		if final {
			l.end = &next
		}
	})
}

// reached records that a log was in a phase or a later one.
func (h *history) reached(log engine.ID, when span, p phase) {
	h.with(log, func(l *logHistory) {
		l.phase = max(l.phase, p)
		l.ops = append(l.ops, when.of(reached{p}))
	})
}

func (h *history) changedPointer(log engine.ID, when span, op pointerOp, err error) {
	switch {
	case errcode.Uncertain(err):
		op.maybe = true
		when.done = never
	case errors.Is(err, errcode.Conflict):
		op.kind = missPointer
	case err != nil:
		return
	}
	h.with(log, func(l *logHistory) { l.pointer = append(l.pointer, when.of(op)) })
}

func (h *history) usedNames(when span, op nameOp) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if op.maybe {
		h.uncertainChanges.Add(1)
		when.done = never
	}
	h.names = append(h.names, when.of(op))
}
