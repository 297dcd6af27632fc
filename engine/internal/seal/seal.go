// Package seal chains the archive of each log in a series to that of the log before it.
//
// A log is told of its predecessor's archive before its own begins. As a rule the predecessor's leader tells it,
// just before that archive counts as finished, so the link survives the predecessor's deletion. Otherwise the
// log's own leader asks. The package has no state and no lock.
package seal

import (
	"context"
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/tlog"
)

// Router reaches the leaders of the catalogue and of logs.
type Router interface {
	SyncCatalog(ctx context.Context) error
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
}

// Linker passes links from logs to their successors.
type Linker struct {
	Catalog *catalog.Catalog
	Router  Router
	// NowNanos is the cluster's clock.
	NowNanos func() int64
}

// PassOn tells a log's successor, if it has one, of the archive that a job has just made.
// A failure is not reported, because the successor then asks.
func (l *Linker) PassOn(ctx context.Context, p series.Part, job *logstate.Job) {
	if l.Router.SyncCatalog(ctx) != nil {
		return
	}
	if next := l.Catalog.PartAfter(p.Series(), p.ID); next != nil {
		_, _ = l.Router.ChangeLog(ctx, next.ID, &logstate.Op{Chain: chainTo(job)})
	}
}

func chainTo(job *logstate.Job) *logstate.Chain {
	s := job.Sealing
	if s == nil {
		return &logstate.Chain{Break: string(archive.PredecessorNotSealed)}
	}
	return &logstate.Chain{Previous: &logstate.Link{
		Seal: archive.Hash(job.Manifest), URL: job.URL, Name: s.Name, EndRecord: job.End.Record, LastTime: s.LastTime,
		Expiry: archive.ExpiryKey(s.ExpiryKey).Hash(),
	}}
}

// A predecessor that archive.after is about to release is waited for. Its leader's clock may be a little behind.
const dueSoon = 5 * time.Second

const stalled = "waiting for the archive of the log before it in its series, which "

// Ask finds what the archive of a log is to be chained to. It reports whether the log must wait, and ask again later.
func (l *Linker) Ask(ctx context.Context, p series.Part) (wait bool) {
	chain, why := l.find(ctx, p)
	if chain != nil {
		_, err := l.Router.ChangeLog(ctx, p.ID, &logstate.Op{Chain: chain})
		return err != nil
	}
	if job := *p.State.ArchiveJob(); job.Error != why {
		job.Error = why
		_, _ = l.Router.ChangeLog(ctx, p.ID, &logstate.Op{Report: &job}) // If this fails, the next call reports again.
	}
	return true
}

// find returns no chain if the log must wait, and then a reason if users should know of one.
func (l *Linker) find(ctx context.Context, p series.Part) (_ *logstate.Chain, why string) {
	if l.Router.SyncCatalog(ctx) != nil {
		return nil, ""
	}
	before := l.Catalog.PartBefore(p.Series(), p.ID)
	if before == nil {
		return &logstate.Chain{Break: string(archive.PredecessorGone)}, ""
	}
	switch state, err := l.Router.LogState(ctx, before.ID); {
	case errors.Is(err, errcode.Deleted): // The catalogue is about to drop it.
		return nil, ""
	case err != nil:
		return nil, stalled + "cannot be reached"
	case state.Archived():
		return chainTo(state.ArchiveJob()), ""
	case state.Phase == logstate.Archiving && state.ArchiveJob().Error != "":
		return nil, stalled + "is failing"
	case state.Phase == logstate.Archiving, state.ArchiveAt() <= l.NowNanos()+int64(dueSoon):
		return nil, ""
	}
	return &logstate.Chain{Break: string(archive.PredecessorNotArchived)}, ""
}
