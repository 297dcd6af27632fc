package archiver

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

func (a *Archiver) origin(log tlog.ID) archive.Origin {
	return archive.Origin{Cluster: a.Cluster, Log: uint64(log)}
}

// Expire deletes the archive that a job made of a log, and can be repeated. It refuses whatever else may be at
// the job's URL with an error that wraps archive.ErrForeign.
func (a *Archiver) Expire(ctx context.Context, log tlog.ID, job logstate.Job) error {
	if job.URL == "" { // The job has written nothing.
		return nil
	}
	at, err := a.Roots.Resolve(job.URL)
	if err != nil {
		return err
	}
	return archive.RemoveOwn(ctx, at, a.origin(log))
}
