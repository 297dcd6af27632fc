package engine

import (
	"context"
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const maxPointerNameBytes = 64

func checkPointerName(name string) error {
	awkward := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("/,@", r) }
	if name == "" || len(name) > maxPointerNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, awkward) {
		return errcode.Invalid.New("%q cannot name a pointer: use up to %d bytes of printable text without / , or @", name, maxPointerNameBytes)
	}
	return nil
}

// SetPointer sets a named pointer to start, end or a record number. OLD:NEW moves it only from OLD.
func (e *Engine) SetPointer(ctx context.Context, c Caller, log ID, name, value string) error {
	return e.changePointer(ctx, c, log, meta.XattrChange{Name: name, Value: value})
}

// ReleasePointer removes a named pointer.
func (e *Engine) ReleasePointer(ctx context.Context, c Caller, log ID, name string) error {
	return e.movePointer(ctx, c, log, logstate.PointerMove{Name: name, Release: true})
}

func (e *Engine) changePointer(ctx context.Context, c Caller, log ID, change meta.XattrChange) error {
	move := logstate.PointerMove{Name: change.Name, Release: change.Remove, MustBeNew: change.MustBeNew, MustExist: change.MustExist}
	state, err := e.ownedState(ctx, c, log)
	if err == nil && !move.Release {
		err = e.aim(ctx, log, state, &move, change.Value)
	}
	if err != nil {
		return e.refused(log, err)
	}
	return e.movePointer(ctx, c, log, move)
}

func (e *Engine) movePointer(ctx context.Context, c Caller, log ID, move logstate.PointerMove) error {
	_, err := e.logEntry(ctx, log)
	if err == nil {
		err = checkPointerName(move.Name)
	}
	if err == nil {
		_, err = e.changeLog(ctx, log, &logstate.Op{Caller: c, Pointer: &move})
	}
	return e.refused(log, err)
}

// aim fills in where a pointer must be and where it goes.
func (e *Engine) aim(ctx context.Context, log ID, state *logstate.State, move *logstate.PointerMove, value string) error {
	if old, rest, conditional := strings.Cut(value, ":"); conditional {
		from, err := parseRecord(old, state)
		if err != nil {
			return err
		}
		move.From, value = &from, rest
	}
	record, err := parseRecord(value, state)
	if err != nil {
		return err
	}
	move.ToStart = strings.EqualFold(strings.TrimSpace(value), "start")
	if move.To, err = e.position(ctx, log, state, record); errors.Is(err, errcode.Trimmed) {
		move.To, err = tlog.Position{Record: record}, nil // the log words the refusal, after it has checked OLD
	}
	return err
}

func parseRecord(text string, state *logstate.State) (uint64, error) {
	switch text = strings.TrimSpace(text); strings.ToLower(text) {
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

// position finds a record that is kept, or is the next to be written.
func (e *Engine) position(ctx context.Context, log ID, state *logstate.State, record uint64) (tlog.Position, error) {
	if err := state.CheckRecord(record); err != nil {
		return tlog.Position{}, err
	}
	return e.locate(ctx, log, state, tlog.AtRecord(record))
}

// ownedState returns a log's state if the caller owns it.
func (e *Engine) ownedState(ctx context.Context, c Caller, log ID) (*logstate.State, error) {
	if _, err := e.logEntry(ctx, log); err != nil {
		return nil, err
	}
	state, err := e.logState(ctx, log)
	if err != nil {
		return nil, err
	}
	return state, state.Attrs.RequireOwner(c)
}
