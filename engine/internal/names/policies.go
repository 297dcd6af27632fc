package names

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// This file has the rotation and the deletion that a log's settings ask for. They are the usual ones,
// but the log refuses its step with errcode.Already unless it is due.

// RotateDue rotates a log whose time or size has come. name chooses what the log is to be called.
func (t *Tree) RotateDue(ctx context.Context, log tlog.ID, name func(*catalog.Entry, *logstate.State) string) error {
	return t.changeLog(ctx, log, func(ctx context.Context, entry *catalog.Entry) error {
		state, err := t.Router.LogState(ctx, log)
		if err != nil {
			return err
		}
		if err := state.CheckCut(t.Clock.NowNanos()); err != nil {
			return err
		}
		err = t.rotate(ctx, meta.System, entry, state, catalog.Rotation{NewName: name(entry, state)}, logstate.IntentStep{IfDue: true})
		if errors.Is(err, errcode.Exists) { // The name has just been taken, and the next try chooses another.
			return catalog.ErrChanged
		}
		return err
	})
}

// Expire deletes a log that has reached expire.after. Purge then deletes its archive.
func (t *Tree) Expire(ctx context.Context, log tlog.ID) error {
	return t.changeLog(ctx, log, func(ctx context.Context, entry *catalog.Entry) error {
		removal := catalog.Removal{Seen: entry.Seen()}
		return t.deleteLog(ctx, &catalog.Op{Caller: meta.System, Remove: &removal}, entry, &removal.Seen, logstate.IntentStep{IfDue: true})
	})
}

// removeExpiredArchive deletes the archive of a log that has expired. The log is
// purged only afterwards, so its entry says where the archive is for as long as any of that is left.
func (t *Tree) removeExpiredArchive(ctx context.Context, log *catalog.Entry) error {
	if log.ExpiredArchive == nil {
		return nil
	}
	err := t.Archives.Expire(ctx, log.ID, *log.ExpiredArchive)
	switch {
	case errors.Is(err, archive.ErrForeign):
		t.Logger.Warn("an expired log's archive is kept, because this cluster did not make it", "log", log.Name, "error", err)
		return nil
	case err != nil && t.Life.Err() == nil:
		t.Logger.Warn("deleting an expired log's archive failed, and will be tried again", "log", log.Name, "error", err)
	}
	return err
}
