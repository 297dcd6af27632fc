package attrs

import (
	"context"
	"errors"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// MovePointer sets or releases a named pointer.
func (s *Service) MovePointer(ctx context.Context, c meta.Caller, log tlog.ID, move logstate.PointerMove) error {
	if err := meta.CheckPointerName(move.Name); err != nil {
		return s.Refusals.Note(log, c.UID, err)
	}
	return s.changeLog(ctx, log, &logstate.Op{Caller: c, Pointer: &move})
}

// ChangePointer is MovePointer for a value in text: start, end or a record number. OLD:NEW moves the pointer only from OLD.
func (s *Service) ChangePointer(ctx context.Context, c meta.Caller, log tlog.ID, change meta.XattrChange) error {
	move := logstate.PointerMove{Name: change.Name, Release: change.Remove, MustBeNew: change.MustBeNew, MustExist: change.MustExist}
	state, err := s.ownedState(ctx, c, log)
	if err == nil && !move.Release {
		err = s.parseMove(ctx, log, state, change.Value, &move)
	}
	if err != nil {
		return s.Refusals.Note(log, c.UID, err)
	}
	return s.MovePointer(ctx, c, log, move)
}

// parseMove fills in where a pointer must be and where it goes.
func (s *Service) parseMove(ctx context.Context, log tlog.ID, state *logstate.State, value string, move *logstate.PointerMove) error {
	if old, rest, conditional := strings.Cut(value, ":"); conditional {
		from, err := parseRecord(old, state)
		if err != nil {
			return err
		}
		move.From = &from
		value = rest
	}
	record, err := parseRecord(value, state)
	if err != nil {
		return err
	}
	move.ToStart = strings.EqualFold(strings.TrimSpace(value), "start")
	if move.To, err = s.position(ctx, log, state, record); errors.Is(err, errcode.Trimmed) {
		move.To = tlog.Position{Record: record}
		return nil // The log refuses the move itself, after it has checked OLD.
	}
	return err
}

func parseRecord(text string, state *logstate.State) (uint64, error) {
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "start":
		return state.First.Record, nil
	case "end":
		return state.Next.Record, nil
	}
	number, err := meta.ParseNumber(text)
	if err != nil {
		return 0, errcode.Invalid.New("%q is not start, end or a record number", text)
	}
	return number, nil
}
