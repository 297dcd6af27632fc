package archiver

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

func (a *Archiver) origin(log tlog.ID) archive.Origin {
	return archive.Origin{Cluster: a.Cluster, Log: uint64(log)}
}

// Expire deletes the archive that a job made of a log, and can be repeated. It refuses whatever else may be at
// the job's URL with an error that wraps archive.ErrForeign.
//
// If the log has a successor, a receipt takes the archive's place, so that the later archives still verify.
func (a *Archiver) Expire(ctx context.Context, log tlog.ID, job logstate.Job) error {
	if job.URL == "" { // The job has written nothing.
		return nil
	}
	at, err := a.Roots.Resolve(job.URL)
	if err != nil {
		return err
	}
	s := job.Sealing
	if s != nil && job.Manifest != nil && a.Catalog.PartAfter(tlog.ID(s.Series), log) != nil {
		if err := archive.PutReceipt(ctx, at, s.Series, s.ExpiryKey); err != nil {
			return err
		}
	}
	err = archive.RemoveOwn(ctx, at, a.origin(log))
	if errors.Is(err, archive.ErrNotFound) { // An earlier call may have deleted it, so this is no failure.
		a.Logger.Warn("this node does not find an expired log's archive; if the nodes do not share the root, delete it with 'tlogfs archive rm' on the one that has it",
			"log", job.Path, "url", job.URL)
		err = nil
	}
	if err != nil || s == nil || s.Series == uint64(log) {
		return err
	}
	return a.removeReceipts(ctx, at, log, s)
}

// removeReceipts deletes the receipts that the expiry of a log's archive has made needless.
func (a *Archiver) removeReceipts(ctx context.Context, at archive.Location, log tlog.ID, s *logstate.Sealing) error {
	// Logs that expire together are purged in any order, so an earlier expiry may have left several.
	if a.Catalog.PartBefore(tlog.ID(s.Series), log) == nil {
		if err := archive.RemoveEarlierReceipts(ctx, at, a.origin(log), s.Series); err != nil {
			return err
		}
	}
	if s.Chain.Previous == nil {
		return nil
	}
	if before, err := a.Roots.Resolve(s.Chain.Previous.URL); err == nil { // Its root may have been given up.
		return archive.RemoveReceipt(ctx, before, s.Series)
	}
	return nil
}
