package attrs

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Archive starts moving a closed log to a URL below an archive root, or with "" to the first root.
func (s *Service) Archive(ctx context.Context, c meta.Caller, log tlog.ID, url string) error {
	state, err := s.ownedState(ctx, c, log)
	if err == nil {
		err = state.Phase.Allows(logstate.Archive)
	}
	if err == nil {
		_, err = s.startJob(ctx, c, log, logstate.Job{Archive: true, Destination: url})
	}
	return s.Refusals.Note(log, c.UID, err)
}

// Export starts copying the records that a log has now, from the first kept if
// from is nil. It returns the id under which the log's status shows the export.
func (s *Service) Export(ctx context.Context, c meta.Caller, log tlog.ID, url string, from *uint64) (id uint64, err error) {
	job := logstate.Job{Destination: url, FromStart: from == nil}
	state, err := s.ownedState(ctx, c, log)
	if err == nil && from != nil {
		job.First, err = s.position(ctx, log, state, *from)
	}
	if err == nil {
		id, err = s.startJob(ctx, c, log, job)
	}
	return id, s.Refusals.Note(log, c.UID, err)
}

func (s *Service) startJob(ctx context.Context, c meta.Caller, log tlog.ID, job logstate.Job) (id uint64, err error) {
	if job.Destination, err = s.Destinations.CheckDestination(ctx, job.Destination); err != nil {
		return 0, err
	}
	if id, err = s.Router.ChangeLog(ctx, log, &logstate.Op{Caller: c, Start: &job}); err == nil {
		s.Refusals.Forget(log, c.UID) // The error attribute is now about this job.
	}
	return id, err
}

// CancelExports gives up the exports of a log that have not finished.
func (s *Service) CancelExports(ctx context.Context, c meta.Caller, log tlog.ID) error {
	return s.changeLog(ctx, log, &logstate.Op{Caller: c, CancelExports: true})
}
