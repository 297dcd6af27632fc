package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
)

const (
	maxURLBytes = 1024
	// A destination that does not answer this soon is refused.
	checkTimeout = 10 * time.Second
)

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
	job := logstate.Job{Destination: url, FromStart: from == nil}
	if from != nil {
		job.First, err = e.position(ctx, log, state, *from)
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
