package names

import (
	"context"
	"errors"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// Rename moves a name. It replaces a log only where Remove could delete it, and with noReplace it replaces nothing.
func (t *Tree) Rename(ctx context.Context, c meta.Caller, from, to meta.Name, noReplace bool) error {
	return t.retryOnConflict(ctx, func(ctx context.Context) error {
		source, err := t.lookUpSubject(ctx, c, from.Dir, from.Name)
		if err != nil {
			return err
		}
		return t.Refusals.NoteRename(source.ID, c, t.rename(ctx, c, source, to, noReplace))
	})
}

func (t *Tree) rename(ctx context.Context, c meta.Caller, source *catalog.Entry, to meta.Name, noReplace bool) error {
	renaming := catalog.Renaming{From: source.Seen(), To: catalog.Seen{Parent: to.Dir, Name: to.Name}}
	op := &catalog.Op{Caller: c, Rename: &renaming}
	if dir, _ := t.Catalog.Get(source.Parent); dir != nil && dir.Attrs.Mode&syscall.S_ISVTX != 0 {
		info, err := t.Stat(ctx, source.ID)
		if err != nil {
			return err
		}
		renaming.From.Owner = info.UID
	}
	target, err := t.lookupSynced(ctx, c, to.Dir, to.Name)
	switch {
	case errors.Is(err, errcode.NotFound):
		err = t.RefuseView(ctx, c, to.Dir, to.Name)
	case err != nil:
	case noReplace:
		err = errcode.Exists.New("%q exists", to.Name)
	case target.Kind == meta.Log && target.ID != source.ID && source.Kind != meta.Directory:
		renaming.To = target.Seen()
		return t.Refusals.NoteRename(target.ID, c, t.deleteLog(ctx, op, target, &renaming.To, logstate.IntentStep{}))
	default:
		renaming.To = target.Seen()
	}
	if err == nil {
		_, err = t.Router.ChangeCatalog(ctx, op)
	}
	return err
}

// Rotate renames a log, closes it if it is open, and puts an empty successor in its place, in one step.
func (t *Tree) Rotate(ctx context.Context, c meta.Caller, log tlog.ID, newName string) error {
	return t.RotateAt(ctx, c, log, newName, tlog.Position{})
}

// RotateAt is Rotate with a successor that begins at start, unless the log ends after that record.
func (t *Tree) RotateAt(ctx context.Context, c meta.Caller, log tlog.ID, newName string, start tlog.Position) error {
	if err := checkStart(start); err != nil {
		return err
	}
	if start != (tlog.Position{}) {
		if err := t.Versions.Require(ctx, 2, "choosing where a successor begins"); err != nil {
			return err
		}
	}
	if err := catalog.CheckName(newName); err != nil {
		return t.Refusals.Note(log, c.UID, errcode.Invalid.New("rotate takes a new name in the same directory: %v", err))
	}
	err := t.changeLog(ctx, log, func(ctx context.Context, entry *catalog.Entry) error {
		if entry.Rotated && entry.Name == newName && vfs.AttemptOf(ctx).Retry {
			return nil
		}
		state, err := t.Router.LogState(ctx, log)
		if err != nil {
			return err
		}
		return t.rotate(ctx, c, entry, state, catalog.Rotation{NewName: newName, Start: start}, logstate.IntentStep{})
	})
	return t.Refusals.Note(log, c.UID, err)
}

// changeLog is retryOnConflict for a change of the name that a log has, whatever that is.
func (t *Tree) changeLog(ctx context.Context, log tlog.ID, try func(context.Context, *catalog.Entry) error) error {
	var noLog error // retryOnConflict would take this error for a race, and retry.
	err := t.retryOnConflict(ctx, func(ctx context.Context) error {
		if err := t.Router.Ready(ctx); err != nil {
			return err
		}
		var entry *catalog.Entry
		if entry, noLog = t.Router.LogEntry(ctx, log); noLog != nil {
			return nil
		}
		return try(ctx, entry)
	})
	return errors.Join(noLog, err)
}

// rotate makes one attempt. rotation and step have what the caller adds to the catalogue's step and to the log's.
func (t *Tree) rotate(ctx context.Context, c meta.Caller, entry *catalog.Entry, state *logstate.State, rotation catalog.Rotation, step logstate.IntentStep) (err error) {
	if err := state.Attrs.RequireOwner(c); err != nil {
		return err
	}
	if err := t.Catalog.CheckNotRotated(entry); err != nil {
		return err
	}
	if state.Phase != logstate.Open {
		if err := t.Versions.Require(ctx, 2, "rotating a closed log"); err != nil {
			return err
		}
	}
	if err := t.RefuseView(ctx, c, entry.Parent, rotation.NewName); err != nil {
		return err
	}
	rotation.Log, rotation.Attrs = entry.Seen(), state.SuccessorAttrs()
	rotation.Log.Owner = state.Attrs.UID
	if rotation.Nodes, err = t.candidates(ctx, state.Attrs.Settings.ReplicaCount()); err != nil {
		return err
	}
	step.Rotate = true
	if t.Catalog.ClusterVersion() >= 2 {
		step.Settings = &state.Attrs.Settings
	}
	if state.Origin == nil && t.Catalog.ClusterVersion() >= 2 {
		step.FirstTime = t.Local.FirstTime(ctx, entry.ID, state)
	}
	if step.ID, err = t.Router.ChangeCatalog(ctx, &catalog.Op{Caller: c, Rotate: &rotation}); err != nil || step.ID == 0 {
		return err
	}
	return t.finish(ctx, c, entry.ID, step, false)
}
