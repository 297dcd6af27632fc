package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	maxPointerNameBytes = 64
	maxURLBytes         = 1024
	// A destination that does not answer this soon is refused.
	checkTimeout = 10 * time.Second
)

func checkPointerName(name string) error {
	awkward := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("/,@", r) }
	if name == "" || len(name) > maxPointerNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, awkward) {
		return errcode.Invalid.New("%q cannot name a pointer: use up to %d bytes of printable text without / , or @", name, maxPointerNameBytes)
	}
	return nil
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

// SetPointer sets a named pointer to start, end or a record number. OLD:NEW moves it only from OLD.
func (e *Engine) SetPointer(ctx context.Context, c Caller, log ID, name, value string) error {
	move := logstate.PointerMove{Name: name}
	state, err := e.ownedState(ctx, c, log)
	if err != nil {
		return e.refused(log, err)
	}
	if old, rest, conditional := strings.Cut(value, ":"); conditional {
		move.From, value = new(uint64), rest
		*move.From, err = parseRecord(old, state)
	}
	if err == nil {
		move.To.Record, err = parseRecord(value, state)
	}
	if err == nil && move.To.Record > state.Next.Record {
		err = errcode.Invalid.New("record %d is past the end of the log, which is %d", move.To.Record, state.Next.Record)
	}
	if err == nil && state.CheckStart(tlog.AtRecord(move.To.Record)) == nil { // the log words the refusal, after it has checked OLD
		move.To, err = e.locate(ctx, log, state, tlog.AtRecord(move.To.Record))
	}
	if err != nil {
		return e.refused(log, err)
	}
	return e.movePointer(ctx, c, log, move)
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

// ReleasePointer removes a named pointer.
func (e *Engine) ReleasePointer(ctx context.Context, c Caller, log ID, name string) error {
	return e.movePointer(ctx, c, log, logstate.PointerMove{Name: name, Release: true})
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

// destination finds the place for a new copy. A node's own data directory is none once it is in a
// cluster: replicas that are rebuilt get no records from an archived log, so that disk would be the last copy.
func (e *Engine) destination(url string) (archive.Location, error) {
	if len(e.config.ArchiveRoots) == 0 && e.hasCompany() {
		return archive.Location{}, fmt.Errorf("%w: %s is in a cluster, and was started without --archive-root", archive.ErrOutsideRoots, e.identity.Name)
	}
	return e.roots.Resolve(url)
}

// checkDestination proves that a copy could be written to a URL, and returns it in a form that is safe to replicate.
func (e *Engine) checkDestination(ctx context.Context, url string) (string, error) {
	if len(url) > maxURLBytes {
		return "", errcode.Invalid.New("a URL may have %d bytes", maxURLBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	at, err := e.destination(url)
	if err == nil {
		err = at.Check(ctx)
	}
	switch {
	case err != nil:
		return "", archiveError(err)
	case url == "" || strings.EqualFold(url, "default"):
		return "default", nil // whichever node runs the job uses its own first root
	}
	return at.String(), nil
}

func archiveError(err error) error {
	code := errcode.Unavailable
	switch {
	case errors.Is(err, archive.ErrDamaged):
		code = errcode.Damaged
	case errors.Is(err, archive.ErrOutsideRoots), errors.Is(err, archive.ErrDenied):
		code = errcode.Denied
	case errors.Is(err, archive.ErrBadURL), errors.Is(err, archive.ErrVersion):
		code = errcode.Invalid
	case errors.Is(err, archive.ErrNotFound):
		code = errcode.NotFound
	}
	return code.New("%v", err)
}

// Archive starts moving a closed log to a URL below an archive root, or with "" to the first root.
func (e *Engine) Archive(ctx context.Context, c Caller, log ID, url string) error {
	state, err := e.ownedState(ctx, c, log)
	if err == nil {
		err = state.Phase.Allows(logstate.Archive)
	}
	if err == nil {
		_, err = e.startJob(ctx, c, log, logstate.Job{Archive: true, Destination: url})
	}
	return e.refused(log, err)
}

// Export starts copying the records that a log has now, from the first kept if
// from is nil. It returns the id under which the log's status shows the export.
func (e *Engine) Export(ctx context.Context, c Caller, log ID, url string, from *uint64) (id uint64, err error) {
	state, err := e.ownedState(ctx, c, log)
	if err != nil {
		return 0, e.refused(log, err)
	}
	job := logstate.Job{Destination: url, First: state.First}
	if from != nil && *from > state.Next.Record {
		err = errcode.Invalid.New("record %d is past the end of the log, which is %d", *from, state.Next.Record)
	} else if from != nil {
		job.First, err = e.locate(ctx, log, state, tlog.AtRecord(*from))
	}
	if err == nil {
		id, err = e.startJob(ctx, c, log, job)
	}
	return id, e.refused(log, err)
}

func (e *Engine) startJob(ctx context.Context, c Caller, log ID, job logstate.Job) (id uint64, err error) {
	if job.Destination, err = e.checkDestination(ctx, job.Destination); err != nil {
		return 0, err
	}
	if id, err = e.changeLog(ctx, log, &logstate.Op{Caller: c, Start: &job}); err == nil {
		e.refusals.Remove(log) // the error attribute is now about this job
	}
	return id, err
}

// CancelExports gives up the exports of a log that have not finished.
func (e *Engine) CancelExports(ctx context.Context, c Caller, log ID) error {
	_, err := e.logEntry(ctx, log)
	if err == nil {
		_, err = e.changeLog(ctx, log, &logstate.Op{Caller: c, CancelExports: true})
	}
	return e.refused(log, err)
}
