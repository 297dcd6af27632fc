package sim

import (
	"cmp"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// phase is a log's place in its life cycle, which only ever rises.
type phase int

const (
	phaseOpen phase = iota
	phaseClosed
	phaseArchiving
	phaseArchived
	phaseDeleted
)

func phaseOf(log *engine.Info) phase {
	return phase(slices.Index([]meta.State{meta.Open, meta.Closed, meta.Archiving, meta.Archived}, log.State))
}

// The operations of a log's model.
type (
	// placed is an append whose place is known, and unplaced an acknowledged one that was trimmed or deleted unread.
	placed struct {
		append       *appendOp
		first, count uint64
	}
	unplaced struct {
		append *appendOp
		count  uint64
		// Unless chain is 0, the append comes after so many others of that chain.
		chain, after int
	}
	sawState struct {
		phase       phase
		first, next uint64
	}
	sawEnd  struct{ next uint64 }
	reached struct{ phase phase }
)

type logState struct {
	phase       phase
	first, next uint64
	final       bool
	// unseen counts the records that may be in the log though nobody has seen them.
	unseen uint64
	// chained counts the unplaced appends of each chain that have been made.
	chained [maxChains + 1]int
}

const maxChains = 8

// chainUnplaced spares the checker the orders of appends that it cannot tell apart. If two have the same length, and
// one neither began nor returned after the other, then any order that explains the history does so with that one first.
func chainUnplaced(ops []porcupine.Operation) {
	slices.SortStableFunc(ops, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	var last []*porcupine.Operation
	for i := range ops {
		op, ok := ops[i].Input.(unplaced)
		if !ok {
			continue
		}
		chain := slices.IndexFunc(last, func(before *porcupine.Operation) bool {
			return before.Input.(unplaced).count == op.count && before.Return <= ops[i].Return
		})
		switch {
		case chain >= 0:
			op.chain, op.after = chain+1, last[chain].Input.(unplaced).after+1
			last[chain] = &ops[i]
		case len(last) < maxChains:
			last = append(last, &ops[i])
			op.chain = len(last)
		}
		ops[i].Input = op
	}
}

// logModel is one log. Trying each uncertain append at each place would take too long, so the model
// only counts them, and lets them fill unknown places when a later operation needs the log to be longer.
func logModel(start uint64, known map[uint64]bool, unseen uint64) porcupine.Model {
	grow := func(s *logState, count uint64) bool {
		for range count {
			if known[s.next] || s.final {
				return false
			}
			s.next++
		}
		return true
	}
	growTo := func(s *logState, next uint64) bool {
		if next < s.next || next-s.next > s.unseen {
			return false
		}
		s.unseen -= next - s.next
		return grow(s, next-s.next)
	}
	return porcupine.Model{
		Init: func() any { return logState{first: start, next: start, unseen: unseen} },
		Step: func(state, input, _ any) (bool, any) {
			s := state.(logState)
			ok := true
			switch op := input.(type) {
			case placed:
				ok = s.phase == phaseOpen && growTo(&s, op.first)
				s.next += op.count
			case unplaced:
				ok = (op.chain == 0 || s.chained[op.chain] == op.after) && s.phase == phaseOpen && grow(&s, op.count)
				s.chained[op.chain]++
			case sawState:
				ok = op.phase >= s.phase && op.first >= s.first && growTo(&s, op.next)
				s.phase, s.first = op.phase, op.first
				s.final = op.phase != phaseOpen
			case sawEnd:
				ok = growTo(&s, op.next)
			case reached:
				s.phase = max(s.phase, op.phase)
			}
			return ok, s
		},
	}
}

const noPointer = -1

type pointerOp struct {
	kind     pointerKind
	from, to int64
	maybe    bool
}

type pointerKind string

const (
	readPointer pointerKind = "read"
	setPointer  pointerKind = "set"
	movePointer pointerKind = "move"
	missPointer pointerKind = "miss" // a move that found the pointer elsewhere
)

// pointerModel is a register with compare-and-swap.
var pointerModel = porcupine.Model{
	Init: func() any { return int64(noPointer) },
	Step: func(state, input, _ any) (bool, any) {
		op := input.(pointerOp)
		there := op.from == state.(int64)
		switch {
		case op.kind == readPointer:
			return there, state
		case op.kind == missPointer:
			return !there, state
		case op.kind == setPointer || there:
			return true, op.to
		default:
			return op.maybe, state
		}
	},
}
