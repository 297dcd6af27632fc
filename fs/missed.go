package fs

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// catchUp raises the events that were missed while the mount had no daemon or no node, for files that the kernel knows.
// Each log may have grown. A file may have been moved or removed, and another may have taken its name.
func (n *notifier) catchUp(ctx context.Context, known []meta.Entry) {
	// The first question that needs a quorum makes the paths current.
	for pause := (backoff.Backoff{}); pause.Wait(ctx); {
		if _, err := n.tree.Stat(ctx, vfs.Ref{ID: n.tree.Root()}); !errors.Is(err, errcode.Unavailable) {
			break
		}
	}
	for _, was := range known {
		if ctx.Err() != nil {
			return
		}
		if was.Kind == meta.Log {
			n.Grew([]tlog.ID{was.ID})
		}
		if changes := n.changesSince(ctx, was); len(changes) > 0 {
			n.mu.Lock()
			n.pending.missed = append(n.pending.missed, changes)
			n.mu.Unlock()
			n.due.Raise()
		}
	}
}

func (n *notifier) changesSince(ctx context.Context, was meta.Entry) []meta.NameChange {
	now, _ := n.tree.Path(was.ID)
	if lastName(now) == nameOf(was) {
		return nil
	}
	dir, exists := n.tree.Path(was.Parent)
	if _, err := n.tree.Stat(ctx, vfs.Ref{ID: was.ID}); !exists || len(now) == 0 && !errors.Is(err, errcode.Deleted) {
		return nil
	}
	changes := []meta.NameChange{{Before: append(slices.Clip(dir), was), After: now}}
	if heir, err := n.tree.Lookup(ctx, meta.System, was.Parent, was.Name); err == nil && !heir.Ref.IsView() {
		changes = append(changes, meta.NameChange{After: append(slices.Clip(dir), heir.Entry)})
	}
	return changes
}

// replayMissed does nothing if the watcher has been told of the change after all.
func (n *notifier) replayMissed(changes []meta.NameChange) {
	if was := subjectOf(&changes[0]); n.inodes.announcedAs(was) {
		for _, change := range changes {
			n.replay(change)
		}
	}
}

func nameOf(entry meta.Entry) meta.Name { return meta.Name{Dir: entry.Parent, Name: entry.Name} }

// announced returns the files that may have a watch, each under the name that events have last given it.
func (t *inodes) announced() []meta.Entry { return t.announcedAmong(maps.Keys(t.shared)) }

// announcedAmong holds the table's lock while it ranges over files, which may therefore come from the table itself.
func (t *inodes) announcedAmong(files iter.Seq[tlog.ID]) (entries []meta.Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, file := range slices.Sorted(files) {
		if n := t.currentLocked(file); n != nil && n.announced != (meta.Name{}) {
			entries = append(entries, meta.Entry{ID: file, Parent: n.announced.Dir, Name: n.announced.Name, Kind: n.kind, Target: n.target})
		}
	}
	return entries
}

func (t *inodes) announcedAs(entry meta.Entry) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.currentLocked(entry.ID)
	return n != nil && n.announced == nameOf(entry)
}

// announce notes that the events of a change have been raised.
func (t *inodes) announce(change *meta.NameChange) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for file, name := range map[tlog.ID]meta.Name{subjectOf(change).ID: lastName(change.After), change.Replaced: {}} {
		for _, n := range t.shared[file] {
			if n.announced != name {
				n.announced = name
				n.cell = t.ledger.Replace(n.cell, n.encode(true))
			}
		}
	}
}
