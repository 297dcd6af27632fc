package names

import (
	"context"
	"errors"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Deleting, replacing and rotating a log each change both the catalogue and the log, in three steps.
// The catalogue records an intent, which holds the names. The log takes its step or refuses.
// The catalogue resolves the intent accordingly. If this node dies between the steps, the catalogue's leader calls Abandon.

// Remove deletes a log or a symlink.
func (t *Tree) Remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	return t.retryOnConflict(ctx, func(ctx context.Context) error { return t.remove(ctx, c, dir, name, false) })
}

// Rmdir deletes an empty directory.
func (t *Tree) Rmdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	return t.retryOnConflict(ctx, func(ctx context.Context) error { return t.remove(ctx, c, dir, name, true) })
}

func (t *Tree) remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string, isDir bool) error {
	entry, err := t.Lookup(ctx, c, dir, name)
	switch {
	case err != nil:
		return err
	case isDir && entry.Kind != meta.Directory:
		return errcode.NotDir.New("%q is not a directory", name)
	case !isDir && entry.Kind == meta.Directory:
		return errcode.IsDir.New("%q is a directory", name)
	}
	removal := catalog.Removal{Seen: entry.Seen(), Lost: t.Nodes.LostForGood(&entry.Placement)}
	step := logstate.IntentStep{Delete: true}
	if removal.Lost && !c.Manages(t.Operator) { // Nobody can tell any more whether the log is protected, or whose it is.
		return errcode.NotPermitted.New("the log has lost its majority, and only root and the user who runs the daemon may remove it")
	}
	if entry.Kind == meta.Log && !removal.Lost {
		if step.Next, err = t.checkDelete(ctx, c, entry, &removal.Seen); err != nil {
			return err
		}
	}
	return t.carryOut(ctx, &catalog.Op{Caller: c, Remove: &removal}, entry.ID, step)
}

// checkDelete refuses early what the log would refuse, and what only the nodes know: that the log has a writer.
// It returns where the log ended before the nodes were asked, so that the log can notice a writer who came later.
func (t *Tree) checkDelete(ctx context.Context, c meta.Caller, entry *catalog.Entry, seen *catalog.Seen) (next uint64, err error) {
	state, err := t.Router.LogState(ctx, entry.ID)
	if err != nil {
		return 0, err
	}
	seen.Owner = state.Attrs.UID
	if err := t.Catalog.MayRemove(c, *seen); err != nil {
		return 0, err
	}
	err = state.CheckDelete()
	if err == nil && state.Phase == logstate.Open {
		err = t.checkNoWriter(ctx, entry)
	}
	return state.Next.Record, t.Refusals.Note(entry.ID, err)
}

func (t *Tree) checkNoWriter(ctx context.Context, entry *catalog.Entry) error {
	usage, err := t.Census.Usage(ctx, rpc.Query{Log: entry.ID, Lineage: entry.Lineage})
	if err == nil && usage.Writers > 0 {
		return errcode.Busy.New("the log is open for writing")
	}
	return err
}

// Rename moves a name. It replaces a log only where Remove could delete it, and with noReplace it replaces nothing.
func (t *Tree) Rename(ctx context.Context, c meta.Caller, fromDir tlog.ID, fromName string, toDir tlog.ID, toName string, noReplace bool) error {
	return t.retryOnConflict(ctx, func(ctx context.Context) error {
		source, err := t.Lookup(ctx, c, fromDir, fromName)
		if err != nil {
			return err
		}
		renaming := catalog.Renaming{From: source.Seen(), To: catalog.Seen{Parent: toDir, Name: toName}}
		if dir, _ := t.Catalog.Get(fromDir); dir != nil && dir.Attrs.Mode&syscall.S_ISVTX != 0 {
			info, err := t.Stat(ctx, source.ID)
			if err != nil {
				return err
			}
			renaming.From.Owner = info.UID
		}
		step := logstate.IntentStep{Delete: true}
		target, err := t.lookupSynced(ctx, c, toDir, toName)
		switch {
		case errors.Is(err, errcode.NotFound):
			err = t.RefuseView(ctx, c, toDir, toName)
		case err != nil:
		case noReplace:
			err = errcode.Exists.New("%q exists", toName)
		case target.Kind == meta.Log && target.ID != source.ID && source.Kind != meta.Directory:
			renaming.To = target.Seen()
			step.Next, err = t.checkDelete(ctx, c, target, &renaming.To)
		default:
			renaming.To = target.Seen()
		}
		if err != nil {
			return err
		}
		return t.carryOut(ctx, &catalog.Op{Caller: c, Rename: &renaming}, renaming.To.ID, step)
	})
}

// Rotate renames and closes a log and puts an empty successor in its place, in one step.
func (t *Tree) Rotate(ctx context.Context, c meta.Caller, log tlog.ID, newName string) error {
	if err := catalog.CheckName(newName); err != nil {
		return t.Refusals.Note(log, errcode.Invalid.New("rotate takes a new name in the same directory: %v", err))
	}
	var noLog error // retryOnConflict would take this error for a race, and retry.
	err := t.retryOnConflict(ctx, func(ctx context.Context) error {
		if err := t.Router.Ready(ctx); err != nil {
			return err
		}
		var entry *catalog.Entry
		if entry, noLog = t.Router.LogEntry(ctx, log); noLog != nil {
			return nil
		}
		return t.rotate(ctx, c, entry, newName)
	})
	return t.Refusals.Note(log, errors.Join(noLog, err))
}

func (t *Tree) rotate(ctx context.Context, c meta.Caller, entry *catalog.Entry, newName string) error {
	state, err := t.Router.LogState(ctx, entry.ID)
	if err != nil {
		return err
	}
	if err := state.Attrs.RequireOwner(c); err != nil {
		return err
	}
	if err := state.Phase.Allows(logstate.Rotate); err != nil {
		return err
	}
	if err := t.RefuseView(ctx, c, entry.Parent, newName); err != nil {
		return err
	}
	rotation := catalog.Rotation{Log: entry.Seen(), NewName: newName, Attrs: state.Attrs}
	rotation.Log.Owner = state.Attrs.UID
	if rotation.Nodes, err = t.candidates(ctx, state.Attrs.Settings.ReplicaCount()); err != nil {
		return err
	}
	return t.carryOut(ctx, &catalog.Op{Caller: c, Rotate: &rotation}, entry.ID, logstate.IntentStep{Rotate: true})
}

// carryOut makes a change to the catalogue and, if that begins an intent, takes the other two steps.
func (t *Tree) carryOut(ctx context.Context, op *catalog.Op, log tlog.ID, step logstate.IntentStep) (err error) {
	if step.ID, err = t.Router.ChangeCatalog(ctx, op); err != nil || step.ID == 0 {
		return err
	}
	done, err := t.resolve(ctx, op.Caller, log, step)
	if err == nil && !done {
		return catalog.ErrChanged // This node was so slow that the catalogue's leader abandoned the intent.
	}
	return err
}

// resolve has the log take its step, or bar it for good, and tells the catalogue which of the two happened.
func (t *Tree) resolve(ctx context.Context, c meta.Caller, log tlog.ID, step logstate.IntentStep) (done bool, err error) {
	value, refusal := t.Router.ChangeLog(ctx, log, &logstate.Op{Caller: c, Intent: &step})
	if errcode.Uncertain(refusal) {
		return false, refusal
	}
	done = value == 1
	_, err = t.Router.ChangeCatalog(ctx, &catalog.Op{Resolve: &catalog.Resolution{Intent: step.ID, Done: done}})
	if refusal != nil {
		return false, t.Refusals.Note(log, refusal)
	}
	return done, err
}

// Abandon resolves an intent whose node has gone. The change stands if the log has taken its step, and otherwise can no longer happen.
func (t *Tree) Abandon(ctx context.Context, intent catalog.Intent) (err error) {
	if entry, _ := t.Catalog.Get(intent.Log); entry != nil && t.Nodes.LostForGood(&entry.Placement) {
		_, err = t.Router.ChangeCatalog(ctx, &catalog.Op{Resolve: &catalog.Resolution{Intent: intent.ID}})
		return err
	}
	_, err = t.resolve(ctx, meta.System, intent.Log, logstate.IntentStep{ID: intent.ID})
	return err
}
