package exporter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	questionsInFlight = 32
	maxRounds         = 100
)

// survey finds the names of a tree and the states of its logs. The two are in different groups, so it goes
// round until they agree about every rotation. Otherwise a log could come back closed, with no successor.
type survey struct {
	*Exporter
	caller meta.Caller
	// states has nil for a log that has been deleted.
	states map[tlog.ID]*logstate.State
	// series has those that the first round found. Logs of other series were made after the export began, and are left for the next.
	series map[tlog.ID]bool
}

// found is an entry and its path from the top of the tree.
type found struct {
	*catalog.Entry
	path string
}

// take fills in a snapshot but for its pieces and pointers, and returns the pointers.
func (v *survey) take(ctx context.Context, dir tlog.ID, s *backup.Snapshot) (pointers, error) {
	var pause backoff.Backoff
	for round := range maxRounds {
		// A rotation that a failover has left pending takes seconds to finish.
		if round > maxRounds/2 && !pause.Wait(ctx) {
			return nil, ctx.Err()
		}
		if err := v.Router.SyncCatalog(ctx); err != nil {
			return nil, err
		}
		top, children := v.Catalog.Subtree(dir)
		if top == nil {
			return nil, catalog.ErrDeleted
		}
		s.Omitted = nil
		files := v.walk(found{top, backup.Top}, children, s, nil)
		stale := v.stale(files)
		if len(stale) == 0 {
			return v.describe(ctx, files, s)
		}
		if err := v.ask(ctx, stale); err != nil {
			return nil, err
		}
	}
	return nil, errcode.Busy.New("the logs are rotated faster than the export can look at them")
}

func omit(s *backup.Snapshot, path string, why error) {
	s.Omitted = append(s.Omitted, backup.Text(fmt.Sprintf("%q: %v", path, why)))
}

// walk appends a file, and all below it that the caller may list. It follows no symlink, so it stays in the caller's scope.
func (v *survey) walk(f found, children map[tlog.ID][]*catalog.Entry, s *backup.Snapshot, files []found) []found {
	if f.Kind == meta.Directory {
		if err := f.Attrs.Allow(v.caller, meta.Read|meta.Search); err != nil {
			omit(s, f.path, err)
			return files
		}
	}
	if f.Kind != meta.Log || v.series == nil || v.series[f.Series()] {
		files = append(files, f)
	}
	for _, child := range children[f.ID] {
		files = v.walk(found{child, path.Join(f.path, child.Name)}, children, s, files)
	}
	return files
}

// stale returns the logs whose state is unknown, or is from the other side of a rotation than their entry.
func (v *survey) stale(files []found) (logs []found) {
	if v.series == nil {
		v.series = map[tlog.ID]bool{}
	}
	for _, f := range files {
		if f.Kind != meta.Log {
			continue
		}
		v.series[f.Series()] = true
		if state, asked := v.states[f.ID]; !asked || state != nil && state.Rotated() != (f.Ending != nil) {
			logs = append(logs, f)
		}
	}
	return logs
}

func (v *survey) ask(ctx context.Context, logs []found) error {
	states := make([]*logstate.State, len(logs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(questionsInFlight)
	for i, log := range logs {
		group.Go(func() error {
			switch state, err := v.Router.StateAtOpen(ctx, log.ID); {
			case err == nil:
				states[i] = state
			case !errors.Is(err, errcode.Deleted):
				return about(log.path, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, log := range logs {
		v.states[log.ID] = states[i]
	}
	return nil
}

// about puts a path in the message of an error, and keeps its code.
func about(path string, err error) error {
	if coded, ok := errors.AsType[*errcode.Error](err); ok {
		return coded.Code.New("%q: %v", path, err)
	}
	return fmt.Errorf("%q: %w", path, err)
}

func (v *survey) describe(ctx context.Context, files []found, s *backup.Snapshot) (pointers, error) {
	newest := map[tlog.ID]series.Part{}
	for _, f := range files {
		state := v.states[f.ID]
		switch {
		case f.Kind == meta.Directory:
			s.Files = append(s.Files, describeFile(f, backup.KindDirectory, &f.Attrs))
		case f.Kind == meta.Symlink:
			s.Files = append(s.Files, describeFile(f, backup.KindSymlink, &f.Attrs))
		case state == nil:
		case state.Attrs.RequireOwner(v.caller) != nil:
			omit(s, f.path, state.Attrs.RequireOwner(v.caller))
		default:
			s.Files = append(s.Files, describeLog(f, state))
			if f.ID > newest[f.Series()].ID {
				newest[f.Series()] = series.Part{ID: f.ID, State: state}
			}
		}
	}
	all := pointers{}
	for id, part := range newest {
		keeper, err := v.Series.Keeper(ctx, part)
		if err != nil {
			return nil, err
		}
		all[uint64(id)] = keeper.State.Pointers
	}
	return all, nil
}

func describeFile(f found, kind backup.Kind, a *meta.Attrs) backup.File {
	file := backup.File{
		Path: backup.Text(f.path), Kind: kind, Mode: a.Mode, UID: a.UID, GID: a.GID, Atime: a.Atime, Mtime: a.Mtime, Target: backup.Text(f.Target),
	}
	for _, name := range slices.Sorted(maps.Keys(a.Xattrs)) {
		file.Xattrs = append(file.Xattrs, backup.Xattr{Name: backup.Text(name), Value: backup.Text(a.Xattrs[name])})
	}
	var defaults meta.Settings
	if kind == backup.KindSymlink || a.Settings == defaults {
		return file
	}
	for _, name := range meta.SettingNames() {
		if value := a.Settings.Get(name); value != defaults.Get(name) {
			file.Settings = meta.With(file.Settings, name, value, false)
		}
	}
	return file
}

func describeLog(f found, state *logstate.State) backup.File {
	file := describeFile(f, backup.KindLog, &state.Attrs)
	file.Log = &backup.Log{
		ID: uint64(f.ID), Series: uint64(f.Series()), State: meta.State(state.Phase.String()), AwaitsArchive: state.ArchiveAt() != logstate.Never,
		Range: backup.Range{First: state.First.Record, End: state.Next.Record}, FirstOffset: state.First.Offset, EndOffset: state.Next.Offset,
	}
	if job := state.ArchiveJob(); job != nil {
		file.Log.ArchiveTo = job.Destination
	}
	return file
}

// pointers has those of each series.
type pointers map[uint64]map[string]tlog.Position

// attachTo gives the pointers to the last log of each series that a snapshot has. One that is further on has read all of those.
func (all pointers) attachTo(s *backup.Snapshot) {
	last := map[uint64]*backup.Log{}
	for _, f := range s.Files {
		if f.Log != nil && (last[f.Log.Series] == nil || last[f.Log.Series].ID < f.Log.ID) {
			last[f.Log.Series] = f.Log
		}
	}
	for id, log := range last {
		for name, at := range all[id] {
			log.Pointers = meta.With(log.Pointers, name, min(at.Record, log.End), false)
		}
	}
}
