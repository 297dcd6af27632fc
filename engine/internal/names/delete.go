package names

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// A deleted log that has no leader for this long, though all its nodes are up, is given up.
const purgePatience = 20 * time.Second

var errHasWriter = errcode.Busy.New("the log is open for writing; stop its writers, or rename or rotate it first")

// Remove deletes a log or a symlink.
func (t *Tree) Remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	return t.retryOnConflict(ctx, func(ctx context.Context) error { return t.remove(ctx, c, dir, name, false) })
}

// Rmdir deletes an empty directory.
func (t *Tree) Rmdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	return t.retryOnConflict(ctx, func(ctx context.Context) error { return t.remove(ctx, c, dir, name, true) })
}

func (t *Tree) remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string, isDir bool) error {
	entry, err := t.lookUpSubject(ctx, c, dir, name)
	switch {
	case err != nil:
		return err
	case isDir && entry.Kind != meta.Directory:
		return errcode.NotDir.New("%q is not a directory", name)
	case !isDir && entry.Kind == meta.Directory:
		return errcode.IsDir.New("%q is a directory", name)
	}
	return t.Refusals.Note(entry.ID, c.UID, t.removeEntry(ctx, c, entry))
}

// errOtherFile is not tried again here, because only the caller can say whether it means that file too.
var errOtherFile = errcode.Deleted.New("another file has taken the name")

// lookUpSubject finds the file that is to lose a name. If the call says which file it means, no other will do: a mount
// may have given this attempt up and made another, and the name may have a new file by the time that this one is served.
func (t *Tree) lookUpSubject(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (*catalog.Entry, error) {
	entry, err := t.Lookup(ctx, c, dir, name)
	if subject := vfs.AttemptOf(ctx).Subject; err == nil && subject != 0 && entry.ID != subject {
		return nil, errOtherFile
	}
	return entry, err
}

func (t *Tree) removeEntry(ctx context.Context, c meta.Caller, entry *catalog.Entry) error {
	removal := catalog.Removal{Seen: entry.Seen(), Lost: t.isLost(ctx, entry)}
	op := &catalog.Op{Caller: c, Remove: &removal}
	if removal.Lost && !c.Manages(t.Operator) { // Nobody can tell any more whether the log is protected, or whose it is.
		return errcode.NotPermitted.New("the log has lost its majority, and only root and the user who runs the daemon may remove it")
	}
	if entry.Kind == meta.Log && !removal.Lost {
		return t.deleteLog(ctx, op, entry, &removal.Seen, logstate.IntentStep{})
	}
	if removal.Lost {
		if err := t.checkSurvivors(ctx, entry); err != nil {
			return err
		}
	}
	_, err := t.Router.ChangeCatalog(ctx, op)
	return err
}

// deleteLog commits an operation that removes or replaces a log, and whose Seen for that log is given.
// step has what the caller adds to the log's step.
func (t *Tree) deleteLog(ctx context.Context, op *catalog.Op, log *catalog.Entry, seen *catalog.Seen, step logstate.IntentStep) error {
	step.Delete = true
	if t.Catalog.ClusterVersion() >= 2 {
		step.Agreed = t.Clock.AgreedNanos()
	}
	state, err := t.checkDelete(ctx, op.Caller, log, seen, &step)
	if err != nil {
		return err
	}
	// Before cluster version 2 the log notices a writer who came after that check by its end having moved.
	step.Next = state.Next.Record
	if step.ID, err = t.Router.ChangeCatalog(ctx, op); err != nil || step.ID == 0 {
		return err
	}
	if op.Version < 2 {
		return t.finish(ctx, op.Caller, log.ID, step, false)
	}
	// Nobody can open the log while the intent holds it, so this count stays true.
	usage, err := t.Census.Users(ctx, log, step.ID)
	if err == nil && usage.Writers > 0 && state.Phase == logstate.Open {
		err = errHasWriter
	}
	if err == nil {
		err = t.releasePointers(ctx, log.ID, state)
	}
	if err != nil {
		// The step was never sent. If this fails, the catalogue's leader abandons the intent.
		_, _ = t.Router.ChangeCatalog(ctx, &catalog.Op{Resolve: &catalog.Resolution{Intent: step.ID}})
		return err
	}
	return t.finish(ctx, op.Caller, log.ID, step, step.IfDue || usage.Readers > 0 || t.Census.Incomplete())
}

// releasePointers has the series agree to the deletion of a log that an intent holds. One that has not been rotated keeps the pointers itself.
func (t *Tree) releasePointers(ctx context.Context, log tlog.ID, checked *logstate.State) error {
	if entry, _ := t.Catalog.Get(log); entry == nil || entry.Ending == nil {
		return nil
	}
	if !checked.Rotated() {
		return catalog.ErrChanged
	}
	return t.Series.ReleaseDeleted(ctx, series.Part{ID: log, State: checked})
}

// checkDelete refuses, before anything is committed, what would be refused later.
func (t *Tree) checkDelete(ctx context.Context, c meta.Caller, log *catalog.Entry, seen *catalog.Seen, step *logstate.IntentStep) (*logstate.State, error) {
	state, err := t.Router.LogState(ctx, log.ID)
	if err != nil {
		return nil, err
	}
	seen.Owner = state.Attrs.UID
	if err := t.Catalog.MayRemove(c, *seen); err != nil {
		return nil, err
	}
	if err := state.CheckDelete(step); err != nil {
		return nil, err
	}
	if err := t.Series.CheckPassed(ctx, series.Part{ID: log.ID, State: state}); err != nil || state.Phase != logstate.Open {
		return state, err
	}
	usage, err := t.Census.Users(ctx, log, 0)
	if err == nil && usage.Writers > 0 {
		err = errHasWriter
	}
	return state, err
}

// Purge frees a log that has been deleted under its readers, once they have all closed or lapsed. If the log has
// expired it first deletes its archive. It reports whether it freed the log, and if not whether the archive's store was the reason.
func (t *Tree) Purge(ctx context.Context, log *catalog.Entry) (purged, storeFailed bool) {
	if !t.isLost(ctx, log) {
		state := t.lastState(ctx, log)
		if state == nil {
			return false, false
		}
		if usage, err := t.Census.Readers(ctx, log.ID, state, false); err != nil || usage.Readers > 0 || t.Census.Incomplete() {
			return false, false
		}
	}
	if t.removeExpiredArchive(ctx, log) != nil {
		return false, true
	}
	_, err := t.Router.ChangeCatalog(ctx, &catalog.Op{Purge: log.ID})
	return err == nil, false
}

// lastState returns the state of a deleted log, or nil if that cannot be had yet. Damage can leave a log without
// a quorum for good, and recover does not bring back one that has been deleted. Its first state must then do.
func (t *Tree) lastState(ctx context.Context, log *catalog.Entry) *logstate.State {
	isAway := func(replica raftnode.ReplicaID) bool { return !t.Nodes.Peer(replica.Node()).Live }
	asking, cancel := context.WithTimeout(ctx, purgePatience)
	defer cancel()
	for pause := (backoff.Backoff{}); pause.Wait(asking); {
		state, err := t.Router.LogState(asking, log.ID)
		if state != nil && errors.Is(err, errcode.Deleted) {
			return state
		}
		if !errcode.Uncertain(err) || slices.ContainsFunc(log.Placement.Replicas, isAway) {
			return nil
		}
	}
	if ctx.Err() != nil || !t.Router.HasQuorum() {
		return nil
	}
	t.Logger.Warn("a deleted log has no quorum, and is freed without one", "log", log.Name)
	state := log.Genesis()
	state.Phase = logstate.Deleted
	return state
}
