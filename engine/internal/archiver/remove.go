package archiver

import (
	"context"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

const maxNeedlessReceipts = 16 << 10

func (a *Archiver) origin(log tlog.ID) archive.Origin {
	return archive.Origin{Cluster: a.Cluster, Log: uint64(log)}
}

// Expire deletes the archive that a job made of a log, and can be repeated. It refuses whatever else may be at
// the job's URL with an error that wraps archive.ErrForeign.
//
// If the log has been rotated, a receipt takes the archive's place, so that the next archive still verifies. That
// one may have outlived its log. The receipt goes when that archive expires in turn.
func (a *Archiver) Expire(ctx context.Context, log tlog.ID, job logstate.Job) error {
	if job.URL == "" { // The job has written nothing.
		return nil
	}
	at, err := a.Roots.Resolve(job.URL)
	if err != nil {
		return err
	}
	s := job.Sealing
	if entry, _ := a.Catalog.Get(log); s != nil && job.Manifest != nil && entry != nil && entry.Ending != nil {
		if err := a.putReceipt(ctx, at, job); err != nil {
			return err
		}
	}
	err = archive.RemoveOwn(ctx, at, a.origin(log))
	if errors.Is(err, archive.ErrNotFound) { // An earlier call may have deleted it, so this is no failure.
		a.Logger.Warn("this node does not find an expired log's archive; if the nodes do not share the root, delete it with 'tlogfs archive rm' on the one that has it",
			"log", job.Path, "url", job.URL)
		err = nil
	}
	if err != nil || s == nil || s.Chain.Previous == nil {
		return err
	}
	a.needless().Add(s.Chain.Previous.URL, struct{}{})
	if before, err := a.Roots.Resolve(s.Chain.Previous.URL); err == nil { // Its root may have been given up.
		return archive.RemoveReceipt(ctx, before, s.Series)
	}
	return nil
}

// putReceipt takes the receipt back if the next archive has expired first. Logs that expire together are purged in any order.
// This writes the receipt and then checks for the note that it is needless. The next archive's expiry makes that note and then
// removes the receipt. So whichever of the two comes second removes it.
func (a *Archiver) putReceipt(ctx context.Context, at archive.Location, job logstate.Job) error {
	err := archive.PutReceipt(ctx, at, job.Sealing.Series, job.Sealing.ExpiryKey)
	if err != nil || !a.needless().Contains(job.URL) {
		return err
	}
	return archive.RemoveReceipt(ctx, at, job.Sealing.Series)
}

// needless has the URLs of the latest archives whose successors have expired. If a restart loses it, a receipt may stay for good, which is harmless.
func (a *Archiver) needless() *lru.Cache[string, struct{}] {
	a.makeNeedless.Do(func() {
		a.needlessReceipts, _ = lru.New[string, struct{}](maxNeedlessReceipts) // It fails only for a size below 1.
	})
	return a.needlessReceipts
}
