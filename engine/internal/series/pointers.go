package series

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// ChangePointer sets or releases a pointer of a log's series. The value is start, end or a record number, and OLD:NEW moves
// the pointer only from OLD. The end is that of the log, and the start is as far back from the log as the series is unbroken.
func (s *Service) ChangePointer(ctx context.Context, c meta.Caller, p Part, change meta.XattrChange) error {
	if err := meta.CheckPointerName(change.Name); err != nil {
		return err
	}
	v := s.visit(c, p.ID)
	return s.changeKeeper(ctx, p, func(ctx context.Context, keeper Part) (*logstate.Op, error) {
		if err := v.reach(keeper.ID); err != nil {
			return nil, err
		}
		if err := keeper.State.Attrs.RequireOwner(c); err != nil {
			return nil, err
		}
		move := &logstate.PointerMove{
			Name: change.Name, Release: change.Remove, MustBeNew: change.MustBeNew, MustExist: change.MustExist,
			Last: keeper.State.Rotated(), Deletions: keeper.State.Deletions,
		}
		op := &logstate.Op{Caller: c, Pointer: move}
		if move.Release {
			return op, nil
		}
		return op, (&planner{Service: s, visitor: v, named: p, keeper: keeper}).plan(ctx, change.Value, move)
	})
}

// Pointer returns a pointer of a log's series, to a caller who may inspect the log.
func (s *Service) Pointer(ctx context.Context, c meta.Caller, p Part, name string) (at tlog.Position, exists bool, err error) {
	keeper, err := s.Keeper(ctx, p)
	if err != nil {
		return at, false, err
	}
	if err := s.visit(c, p.ID).reach(keeper.ID); err != nil {
		return at, false, err
	}
	at, exists = keeper.State.Pointers[name]
	return at, exists, nil
}

// planner turns the text of one move into records.
type planner struct {
	*Service
	visitor       visitor
	named, keeper Part
	settled       bool
}

// plan fills in where a pointer must be and where it goes.
func (p *planner) plan(ctx context.Context, value string, move *logstate.PointerMove) error {
	if old, rest, conditional := strings.Cut(value, ":"); conditional {
		from, err := p.parse(ctx, old)
		if err != nil {
			return err
		}
		move.From = &from
		value = rest
	}
	record, err := p.parse(ctx, value)
	if err != nil {
		return err
	}
	move.ToStart = strings.EqualFold(strings.TrimSpace(value), "start")
	move.To, err = p.locate(ctx, record)
	if !errors.Is(err, errcode.Trimmed) {
		return err
	}
	move.To = tlog.Position{Record: record}
	if state := p.keeper.State; !state.BeginsAfter(record) || state.CheckMove(move) != nil || move.ToStart {
		return nil // The keeper judges the move itself, and OLD first.
	}
	return err
}

func (p *planner) parse(ctx context.Context, text string) (uint64, error) {
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "start":
		return p.start(ctx)
	case "end":
		return p.named.State.Next.Record, nil
	}
	number, err := meta.ParseNumber(text)
	if err != nil {
		return 0, errcode.Invalid.New("%q is not start, end or a record number", text)
	}
	return number, nil
}

// settle waits for the deletions in the series that the keeper may have released already.
func (p *planner) settle(ctx context.Context) error {
	if p.settled {
		return nil
	}
	p.settled = true
	if err := p.Router.Ready(ctx); err != nil {
		return err
	}
	return p.awaitIntents(ctx, p.keeper.Series())
}

// start returns the first record from which nothing is missing up to the named log.
func (p *planner) start(ctx context.Context) (uint64, error) {
	start := p.keeper.State.UnbrokenFrom()
	if !p.keeper.State.BeginsAfter(start) && p.keeper.ID == p.named.ID {
		return start, nil
	}
	if err := p.settle(ctx); err != nil {
		return 0, err
	}
	parts := slices.DeleteFunc(p.Catalog.Parts(p.named.Series()), func(e *catalog.Entry) bool { return e.ID > p.named.ID })
	for i, part := range parts {
		if i == 0 || !part.Follows(parts[i-1]) || p.visitor.reach(parts[i-1].ID) != nil {
			start = max(start, part.Start.Record)
		}
	}
	// The keeper has not been told of a trim by the hard cap, nor of one that a successor released and took with it.
	for {
		part, err := p.partWith(ctx, start)
		if err != nil {
			return 0, err
		}
		if part.State.First.Record <= start {
			break
		}
		start = part.State.First.Record
	}
	if start > p.named.State.Next.Record && p.keeper.ID != p.named.ID {
		return 0, errcode.Trimmed.New("retention has removed records after this log: the series is unbroken from record %d", start)
	}
	return start, nil
}

// partWith returns the first log that does not end before a record.
func (p *planner) partWith(ctx context.Context, record uint64) (Part, error) {
	if !p.keeper.State.BeginsAfter(record) {
		return p.keeper, nil
	}
	if err := p.settle(ctx); err != nil {
		return Part{}, err
	}
	entry := p.Catalog.PartWith(p.keeper.Series(), tlog.AtRecord(record))
	if entry == nil || entry.ID >= p.keeper.ID {
		return p.keeper, nil
	}
	if err := p.visitor.reach(entry.ID); err != nil {
		return Part{}, err
	}
	state, err := p.Router.LogState(ctx, entry.ID)
	return Part{entry.ID, state}, err
}

// locate finds a record that is kept, or the end of a log.
func (p *planner) locate(ctx context.Context, record uint64) (tlog.Position, error) {
	part, err := p.partWith(ctx, record)
	if err != nil {
		return tlog.Position{}, err
	}
	if record < part.State.First.Record && record > 0 {
		// A consumer that has finished a log may say so, whatever has become of the next.
		if before := p.Catalog.PartWith(part.Series(), tlog.AtRecord(record-1)); before != nil && before.Ending != nil && before.Ending.Next.Record == record {
			return tlog.Position{Record: record}, nil
		}
	}
	if err := part.State.CheckRecord(record); err != nil {
		return tlog.Position{}, err
	}
	return p.Fetcher.Locate(ctx, part.ID, part.State, tlog.AtRecord(record))
}

// Pointers describes the pointers that a log keeps, in order of name.
func (s *Service) Pointers(keeper Part) []meta.PointerStatus {
	state, pointers := keeper.State, []meta.PointerStatus{}
	for _, name := range slices.Sorted(maps.Keys(state.Pointers)) {
		at := state.Pointers[name]
		pointers = append(pointers, meta.PointerStatus{
			Name: name, Record: at.Record, Lag: state.Next.Record - at.Record,
			HeldBytes: s.heldBytes(keeper, at), Overtaken: at.Record < state.UnbrokenFrom(),
		})
	}
	return pointers
}

// heldBytes counts the bytes from a pointer to the end of its series.
func (s *Service) heldBytes(keeper Part, at tlog.Position) uint64 {
	state := keeper.State
	if state.Origin == nil || at.Record > state.Origin.Record {
		return state.Next.Offset - max(at.Offset, state.First.Offset)
	}
	part := s.Catalog.PartWith(keeper.Series(), tlog.AtRecord(at.Record))
	if part == nil || part.ID >= keeper.ID {
		return state.Size()
	}
	if at.Record <= part.Start.Record { // The offset may be that of the end of the log before.
		at = part.Start
	}
	return state.Origin.Offset - part.SeriesOffset(at.Offset) + state.Size()
}
