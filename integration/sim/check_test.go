package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// place is where an append's first record lies. Rotation gives successors higher ids.
type place struct {
	log    engine.ID
	record uint64
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.log, q.log), cmp.Compare(p.record, q.record))
}

// checker judges a finished history. Each complaint begins with a word for its kind.
type checker struct {
	*history
	fail   func(format string, args ...any)
	places map[*appendOp]place
}

func (h *history) check(fail func(string, ...any)) {
	failed := false
	c := checker{history: h, places: map[*appendOp]place{}}
	c.fail = func(format string, args ...any) {
		failed = true
		fail(format, args...)
	}
	for _, op := range h.appends {
		if op.told != nil {
			c.places[op] = place{op.log, *op.told}
		}
	}
	for _, log := range h.ids {
		c.checkRecords(log)
		c.checkStates(log)
	}
	for _, op := range h.appends {
		c.checkAppend(op)
	}
	c.checkNumbering()
	c.checkTenures()
	c.checkRemovals()
	for _, check := range h.deferred {
		check(c)
	}
	if failed { // Porcupine could take a long time to find the same fault.
		return
	}
	for _, log := range h.ids {
		c.checkLog(log)
	}
	c.checkPointers()
	if failed {
		return
	}
	created := map[engine.ID]bool{}
	for _, operation := range h.names {
		if op := operation.Input.(nameOp); op.kind == create {
			created[op.log] = true
		}
	}
	h.usedNames(span{h.tick(), h.tick()}, nameOp{kind: finish})
	c.linearizable("the directory", nameModel(created), h.names)
}

// checkRecords matches each record that was read to the append that wrote it.
func (c checker) checkRecords(log engine.ID) {
	records := c.logs[log].records
	var lastTime int64
	for _, number := range slices.Sorted(maps.Keys(records)) {
		record := records[number]
		if record.Time < lastTime {
			c.fail("time: record %d of log %d is older than the one before", number, log)
		}
		lastTime = record.Time
		if next, seen := records[number+1]; seen && next.Offset != record.Offset+uint64(len(record.Data)) {
			c.fail("gap: record %d of log %d does not end where the next begins", number, log)
		}
		if string(record.Data) == "\n" && c.lines {
			c.checkJoint(log, number, nil)
			continue
		}
		op, i := c.writerOf(record.Data)
		if op == nil {
			c.fail("phantom: nobody wrote record %d of log %d, %.40q", number, log, record.Data)
			continue
		}
		c.checkJoint(log, number, op)
		at := place{log, number - i}
		if other, found := c.places[op]; found && other != at {
			c.fail("duplicated: %v is at %v and at %v", op, other, at)
		}
		c.places[op] = at
	}
}

// writerOf returns the append that has a record and the record's index in it, or nil.
func (c checker) writerOf(record []byte) (_ *appendOp, index uint64) {
	var number uint64
	_, err := fmt.Sscan(string(record[:min(20, len(record))]), &number, &index)
	if err != nil || number >= uint64(len(c.appends)) {
		return nil, 0
	}
	for op := c.appends[number]; op != nil; op = op.fragment {
		if index < uint64(len(op.records)) && bytes.Equal(op.records[index], record) {
			return op, index
		}
	}
	return nil, 0
}

// lineageRequests returns all that was asked of a log, its predecessors and its successors.
func (c checker) lineageRequests(log engine.ID) (requests request) {
	for _, relative := range c.logs {
		if relative.lineage == c.logs[log].lineage {
			requests |= relative.requests
		}
	}
	return requests
}

// checkStates requires that a log was closed or trimmed only as someone asked.
func (c checker) checkStates(log engine.ID) {
	l := c.logs[log]
	settings := c.lineageRequests(log) // A successor inherits the settings of its predecessor.
	for _, s := range l.states {
		pointer, held := s.Pointers[pointerName]
		switch {
		case s.CloseReason == "client" && l.requests&(closing|rotationAttempt) == 0, phaseOf(s) == phaseOpen && s.CloseReason != "":
			c.fail("closed: nobody asked to close log %d", log)
		case s.CloseReason != "client" && phaseOf(s) != phaseOpen && settings&closeOnFailure == 0:
			c.fail("closed: log %d was to be repaired, and closed because %s", log, s.CloseReason)
		case phaseOf(s) == phaseOpen && s.Mode&meta.WriteBits == 0:
			c.fail("closed: log %d is open and has no write bit", log)
		case s.First.Record == l.start || settings&hardCap != 0:
		case settings&trimming == 0 || s.Next.Record-s.First.Record < retainedRecords || held && pointer.Record < s.First.Record:
			c.fail("lost: log %d was trimmed to %d of %d records, with pointers %v", log, s.First.Record, s.Next.Record, s.Pointers)
		}
	}
}

// targets returns the logs that an append could be in, and whether those are all.
func (c checker) targets(op *appendOp) (logs []engine.ID, all bool) {
	if op.follower == nil || op.when.done < c.logs[op.log].openAt {
		return []engine.ID{op.log}, true
	}
	rotated := 0
	for _, log := range c.ids {
		if log >= op.log && c.sameLineage(log, op.log) {
			logs = append(logs, log)
			if c.logs[log].requests&rotation != 0 {
				rotated++
			}
		}
	}
	last := c.logs[slices.Max(logs)]
	// The last log that was seen may have a successor which was deleted before anyone saw it.
	if mayHaveEnded := !last.survived || last.requests&rotation != 0; mayHaveEnded && op.when.done >= last.openAt {
		return c.ids, false // The writer may have moved to any log that took its name.
	}
	// Each rotation has one successor, and the last log was not rotated.
	return logs, rotated == len(logs)-1
}

// absent reports whether an append is known not to have happened.
func (c checker) absent(op *appendOp) bool {
	_, found := c.places[op]
	logs, all := c.targets(op)
	return !found && all && !slices.ContainsFunc(logs, func(log engine.ID) bool {
		l := c.logs[log]
		return l.end == nil || l.start+uint64(len(l.records)) < *l.end
	})
}

func (c checker) checkAppend(op *appendOp) {
	at, found := c.places[op]
	logs, _ := c.targets(op)
	_, fragmentFound := c.places[op.fragment]
	switch {
	case op.fate == acknowledged && c.absent(op):
		c.fail("lost: %v was acknowledged and is not in log %d", op, op.log)
	case op.fate == acknowledged && fragmentFound:
		c.fail("split: line %v was acknowledged, and its start is a record", op)
	case !found:
		return
	case op.fate == refused || !slices.Contains(logs, at.log):
		c.fail("phantom: %v was refused or sent elsewhere, and is at %v", op, at)
	case fragmentFound:
		c.fail("duplicated: line %v is at %v, and its start is a record too", op, at)
	case op.wantRecord != nil && *op.wantRecord != at.record:
		c.fail("misplaced: %v was to be record %d and is at %v", op, *op.wantRecord, at)
	case op.wantEnd != nil && !c.mayBeAt(op, at):
		c.fail("misplaced: %v was written at %v and is at %v", op, *op.wantEnd, at)
	case op.needsEarlier && c.absent(op.earlier):
		c.fail("gap: %v is at %v without %v before it", op, at, op.earlier)
	}
	for earlier := op.earlier; found && earlier != nil; earlier = earlier.earlier {
		if other, found := c.places[earlier]; found && c.sameLineage(other.log, at.log) && other.compare(at) >= 0 {
			c.fail("reordered: %v is at %v, and its writer's earlier %v at %v", op, at, earlier, other)
		}
	}
	if at.log != op.log && op.follower != nil && at.log != c.places[op.earlier].log {
		c.moved(op, at.log)
	}
}

func (c checker) sameLineage(a, b engine.ID) bool { return c.logs[a].lineage == c.logs[b].lineage }

// mayBeAt reports whether a write at an offset may lie at a place.
func (c checker) mayBeAt(op *appendOp, at place) bool {
	l := c.logs[op.log]
	switch {
	case c.lines || c.lineageRequests(op.log)&reframing != 0:
		// Under framing=lines the offset is checked before the append is sent. checkLog requires that it was the end then.
		return at.log != op.log || at.record >= op.wantEnd.Record
	case at.log != op.log: // The log took no more records. If it has been freed since, nobody knows where it ended.
		return !l.survived || l.end == nil || *l.end == op.wantEnd.Record
	}
	return at.record == op.wantEnd.Record
}

// moved gives the models what follows from an append having gone to another log than its handle opened.
func (c checker) moved(op *appendOp, to engine.ID) {
	c.reached(op.log, op.when, phaseClosed)
	if c.logs[to].lineage == to { // The log is no successor, so the writer can only have found it by name.
		c.usedNames(span{op.follower.held.call, op.when.done}, nameOp{kind: lookup, name: op.follower.seen.name, log: to})
	}
}

func (c checker) checkLog(log engine.ID) {
	ops := slices.Clone(c.logs[log].ops)
	known := map[uint64]bool{}
	var unseen uint64
	for _, op := range c.appends {
		at, found := c.places[op]
		logs, all := c.targets(op)
		count := uint64(len(op.records))
		if !endsLine(op.records[0]) && (at.log == log || !found) {
			unseen++ // The log may put a newline after it.
		}
		switch {
		case found && at.log == log:
			ops = append(ops, op.when.of(placed{op, at.record, count}))
			if op.wantEnd != nil && log == op.log {
				ops = append(ops, op.when.of(sawEnd{op.wantEnd.Record}))
			}
			for i := range count {
				known[at.record+i] = true
			}
		case found || op.fate == refused || !slices.Contains(logs, log):
		case op.fate == acknowledged && all && len(logs) == 1:
			ops = append(ops, op.when.of(unplaced{append: op, count: count}))
		default:
			unseen += count
		}
	}
	chainUnplaced(ops)
	c.linearizable(fmt.Sprint("log ", log), logModel(c.logs[log].start, known, unseen), ops)
}

func (c checker) linearizable(what string, model porcupine.Model, ops []porcupine.Operation) {
	result := porcupine.CheckOperationsTimeout(model, ops, 30*time.Second)
	if result == porcupine.Ok {
		return
	}
	var listing strings.Builder
	// The history is listed even without -trace, because the failure may not recur.
	slices.SortFunc(ops, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	for _, op := range ops {
		fmt.Fprintf(&listing, "\n\t[%d,%d] %T%+v", op.Call, op.Return, op.Input, op.Input)
	}
	if result == porcupine.Unknown {
		c.fail("undecided: the history of %s took too long to check%s", what, &listing)
	} else {
		c.fail("not linearizable: %s%s", what, &listing)
	}
}
