package names

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Deleting, replacing and rotating a log each change both the catalogue and the log, in three steps.
// The catalogue records an intent, which holds the names. The log takes its step or refuses.
// The catalogue resolves the intent accordingly. If this node dies between the steps, the catalogue's leader calls Abandon.

// finish takes the second and third steps. With keep, a log that is deleted stays for its readers until Purge.
func (t *Tree) finish(ctx context.Context, c meta.Caller, log tlog.ID, step logstate.IntentStep, keep bool) error {
	value, refusal := t.Router.ChangeLog(ctx, log, &logstate.Op{Caller: c, Intent: &step})
	if errcode.Uncertain(refusal) {
		return refusal
	}
	done := value == 1
	resolution := catalog.Resolution{Intent: step.ID, Done: done, Keep: keep}
	if done && (!step.Delete || step.IfDue) {
		// The step has fixed what a successor begins with, or which archive has expired, so whoever resolves the intent finds the same.
		state, err := t.Router.LogState(ctx, log)
		if err == nil {
			resolution.Handover = state.Handover
		} else if !errors.Is(err, errcode.Deleted) {
			return err
		} else if state != nil && state.Expired {
			resolution.ExpiredArchive = state.ArchiveJob()
		}
	}
	_, err := t.Router.ChangeCatalog(ctx, &catalog.Op{Resolve: &resolution})
	switch {
	case refusal != nil:
		return refusal
	case err == nil && !done:
		return catalog.ErrChanged // The step has been barred, by Abandon.
	}
	return err
}

// Abandon resolves an intent whose node has gone. The change stands if the log has taken its step, and otherwise can no longer happen.
// If Abandon fails, it can be called again.
func (t *Tree) Abandon(ctx context.Context, intent catalog.Intent) {
	if entry, _ := t.Catalog.Get(intent.Log); entry != nil && t.isLost(ctx, entry) {
		_, _ = t.Router.ChangeCatalog(ctx, &catalog.Op{Resolve: &catalog.Resolution{Intent: intent.ID}})
		return
	}
	mayHaveReaders := t.Catalog.ClusterVersion() >= 2
	_ = t.finish(ctx, meta.System, intent.Log, logstate.IntentStep{ID: intent.ID}, mayHaveReaders)
}
