package engine

import (
	"context"
	"errors"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
)

// Deleting, replacing and rotating a log each change the catalogue and the log.
// The catalogue first records an intent, which holds the names; the log then
// takes its step or refuses; and the catalogue settles the intent accordingly.
// If this node dies between the steps, the catalogue's leader finishes them.

// Remove deletes a log or a symlink.
func (e *Engine) Remove(ctx context.Context, c Caller, dir ID, name string) error {
	return e.remove(ctx, c, dir, name, false)
}

// Rmdir deletes an empty directory.
func (e *Engine) Rmdir(ctx context.Context, c Caller, dir ID, name string) error {
	return e.remove(ctx, c, dir, name, true)
}

func (e *Engine) remove(ctx context.Context, c Caller, dir ID, name string, isDir bool) error {
	return e.untilSettled(ctx, func(ctx context.Context) error {
		entry, err := e.Lookup(ctx, c, dir, name)
		switch {
		case err != nil:
			return err
		case isDir && entry.Kind != catalog.Directory:
			return errcode.NotDir.New("%q is not a directory", name)
		case !isDir && entry.Kind == catalog.Directory:
			return errcode.IsDir.New("%q is a directory", name)
		}
		removal := catalog.Removal{Seen: seen(entry), Lost: e.lostForGood(entry)}
		step := logstate.IntentStep{Delete: true}
		if removal.Lost && !e.manages(c) { // nobody can tell any more whether it is protected, or whose it is
			return errcode.NotPermitted.New("the log has lost its majority, and only root and the user who runs the daemon may remove it")
		}
		if entry.Kind == catalog.Log && !removal.Lost {
			if step.Next, err = e.checkDelete(ctx, c, entry, &removal.Seen); err != nil {
				return err
			}
		}
		return e.carryOut(ctx, &catalog.Op{Caller: c, Remove: &removal}, entry.ID, step)
	})
}

func seen(entry *Entry) catalog.Seen {
	return catalog.Seen{Parent: entry.Parent, Name: entry.Name, ID: entry.ID, Owner: entry.Attrs.UID}
}

// lostForGood reports whether so many of a log's nodes have been removed that it can never have a quorum again.
func (e *Engine) lostForGood(entry *Entry) bool {
	removed := 0
	for _, replica := range entry.Placement.Replicas {
		if e.catalog.Member(replica.Node()).State == catalog.Removed {
			removed++
		}
	}
	return removed > len(entry.Placement.Replicas)/2
}

// checkDelete refuses early what the log would refuse, and what only the nodes know: that it has a writer.
// It returns the log's end before that was asked, so that a writer who comes later is noticed too.
func (e *Engine) checkDelete(ctx context.Context, c Caller, entry *Entry, seen *catalog.Seen) (next uint64, err error) {
	state, err := e.logState(ctx, entry.ID)
	if err != nil {
		return 0, err
	}
	seen.Owner = state.Attrs.UID
	if err := e.catalog.MayRemove(c, *seen); err != nil {
		return 0, err
	}
	if err = state.CheckDelete(); err == nil && state.Phase == logstate.Open {
		var used usage
		if used, err = e.clusterUsage(ctx, entry.ID, entry.Lineage); err == nil && used.Writers > 0 {
			err = errcode.Busy.New("the log is open for writing")
		}
	}
	return state.Next.Record, e.refused(entry.ID, err)
}

// RenameOptions say how Rename treats a target that exists.
type RenameOptions struct{ NoReplace bool }

// Rename moves a name. It replaces a log only where Remove could delete it.
func (e *Engine) Rename(ctx context.Context, c Caller, fromDir ID, fromName string, toDir ID, toName string, options RenameOptions) error {
	return e.untilSettled(ctx, func(ctx context.Context) error {
		source, err := e.Lookup(ctx, c, fromDir, fromName)
		if err != nil {
			return err
		}
		renaming := catalog.Renaming{From: seen(source), To: catalog.Seen{Parent: toDir, Name: toName}}
		if dir, _ := e.catalog.Get(fromDir); dir != nil && dir.Attrs.Mode&syscall.S_ISVTX != 0 {
			info, err := e.Stat(ctx, source.ID)
			if err != nil {
				return err
			}
			renaming.From.Owner = info.Attrs.UID
		}
		step := logstate.IntentStep{Delete: true}
		target, err := e.lookupSynced(ctx, c, toDir, toName)
		switch {
		case errors.Is(err, errcode.NotFound):
			err = e.RefuseView(ctx, c, toDir, toName)
		case err != nil:
		case options.NoReplace:
			err = errcode.Exists.New("%q exists", toName)
		case target.Kind == catalog.Log && target.ID != source.ID && source.Kind != catalog.Directory:
			renaming.To = seen(target)
			step.Next, err = e.checkDelete(ctx, c, target, &renaming.To)
		default:
			renaming.To = seen(target)
		}
		if err != nil {
			return err
		}
		return e.carryOut(ctx, &catalog.Op{Caller: c, Rename: &renaming}, renaming.To.ID, step)
	})
}

// Rotate renames and closes a log and puts an empty successor in its place, in
// one step. Writers that were opened to append carry on in the successor.
func (e *Engine) Rotate(ctx context.Context, c Caller, log ID, newName string) error {
	if err := catalog.CheckName(newName); err != nil {
		return e.refused(log, errcode.Invalid.New("rotate takes a new name in the same directory: %v", err))
	}
	var gone error // untilSettled would take this for a race
	err := e.untilSettled(ctx, func(ctx context.Context) error {
		if err := e.Ready(ctx); err != nil {
			return err
		}
		entry, err := e.logEntry(ctx, log)
		if err != nil {
			gone = err
			return nil
		}
		state, err := e.logState(ctx, log)
		if err != nil {
			return err
		}
		rotation := catalog.Rotation{Log: seen(entry), NewName: newName, Attrs: state.Attrs}
		rotation.Log.Owner = state.Attrs.UID
		if err = state.Attrs.RequireOwner(c); err == nil {
			err = state.Phase.Allows(logstate.Rotate)
		}
		if err == nil {
			err = e.RefuseView(ctx, c, entry.Parent, newName)
		}
		if err == nil {
			rotation.Nodes, err = e.candidates(ctx, state.Attrs.Settings.ReplicaCount())
		}
		if err != nil {
			return err
		}
		return e.carryOut(ctx, &catalog.Op{Caller: c, Rotate: &rotation}, log, logstate.IntentStep{Rotate: true})
	})
	return e.refused(log, errors.Join(gone, err))
}

// carryOut makes a change to the catalogue and, if that begins an intent, sees it through.
func (e *Engine) carryOut(ctx context.Context, op *catalog.Op, log ID, step logstate.IntentStep) (err error) {
	if step.ID, err = e.changeCatalog(ctx, op); err != nil || step.ID == 0 {
		return err
	}
	done, err := e.settle(ctx, op.Caller, log, step)
	if err == nil && !done {
		return catalog.ErrChanged // we were so slow that the catalogue's leader called it off
	}
	return err
}

// settle has the log take its step, or bar it for good, and tells the catalogue which.
func (e *Engine) settle(ctx context.Context, c Caller, log ID, step logstate.IntentStep) (done bool, err error) {
	value, refusal := e.changeLog(ctx, log, &logstate.Op{Caller: c, Intent: &step})
	if errors.Is(refusal, errcode.Unavailable) || errors.Is(refusal, errcode.Interrupted) {
		return false, refusal
	}
	_, err = e.changeCatalog(ctx, &catalog.Op{Settle: &catalog.Settlement{Intent: step.ID, Done: value == 1}})
	if refusal != nil {
		return false, e.refused(log, refusal)
	}
	return value == 1, err
}
