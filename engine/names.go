package engine

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Lookup returns what has a name in a directory.
func (e *Engine) Lookup(ctx context.Context, c Caller, dir ID, name string) (*Entry, error) {
	ctx, cancel := e.timed(ctx)
	defer cancel()
	if err := e.Ready(ctx); err != nil {
		return nil, err
	}
	return e.lookupSynced(ctx, c, dir, name)
}

// lookupSynced waits out an intent on the name, so that nobody sees a change half made.
func (e *Engine) lookupSynced(ctx context.Context, c Caller, dir ID, name string) (*Entry, error) {
	for {
		changed := e.catalog.Changed()
		entry, err := e.LookupLocal(c, dir, name)
		if err != nil || entry.Intent == 0 {
			return entry, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, e.gaveUpOn(ctx, raftnode.SystemGroup, catalog.ErrChanged)
		case <-e.ctx.Done():
			return nil, errShutDown
		}
	}
}

// LookupLocal is Lookup in this node's copy of the catalogue, which may be behind.
func (e *Engine) LookupLocal(c Caller, dir ID, name string) (*Entry, error) {
	if _, err := e.directory(c, dir, meta.Search); err != nil {
		return nil, err
	}
	if err := catalog.CheckName(name); err != nil {
		return nil, err
	}
	if entry := e.catalog.Child(dir, name); entry != nil {
		return entry, nil
	}
	return nil, errcode.NotFound.New("there is no %q", name)
}

func (e *Engine) directory(c Caller, id ID, want meta.Access) (*Entry, error) {
	dir, _ := e.catalog.Get(id)
	if dir == nil {
		return nil, errcode.NotFound.New("the directory has been deleted")
	}
	if dir.Kind != catalog.Directory {
		return nil, errcode.NotDir.New("%q is not a directory", dir.Name)
	}
	return dir, dir.Attrs.Allow(c, want)
}

// List returns a directory's entries in order of name.
func (e *Engine) List(ctx context.Context, c Caller, dir ID) ([]*Entry, error) {
	if err := e.syncCatalog(ctx); err != nil {
		return nil, err
	}
	if _, err := e.directory(c, dir, meta.Read); err != nil {
		return nil, err
	}
	return e.catalog.List(dir), nil
}

// Create makes an empty log. It fails if the name exists.
func (e *Engine) Create(ctx context.Context, c Caller, dir ID, name string, mode uint32) (*Entry, error) {
	return e.CreateAt(ctx, c, dir, name, mode, tlog.Position{})
}

// CreateAt makes an empty log that begins at start, to hold a copy of a log that has been trimmed.
func (e *Engine) CreateAt(ctx context.Context, c Caller, dir ID, name string, mode uint32, start tlog.Position) (*Entry, error) {
	if start.Record >= 1<<62 || start.Offset >= 1<<62 {
		return nil, errcode.Invalid.New("a log cannot begin that far on")
	}
	return e.create(ctx, c, &catalog.Creation{Parent: dir, Name: name, Kind: catalog.Log, Mode: mode, Start: start})
}

// Mkdir makes a directory.
func (e *Engine) Mkdir(ctx context.Context, c Caller, dir ID, name string, mode uint32) (*Entry, error) {
	return e.create(ctx, c, &catalog.Creation{Parent: dir, Name: name, Kind: catalog.Directory, Mode: mode})
}

// Symlink makes a symlink.
func (e *Engine) Symlink(ctx context.Context, c Caller, dir ID, name, target string) (*Entry, error) {
	if target == "" || strings.Contains(target, "\x00") {
		return nil, errcode.Invalid.New("%q cannot be a symlink's target", target)
	}
	return e.create(ctx, c, &catalog.Creation{Parent: dir, Name: name, Kind: catalog.Symlink, Mode: 0o777, Target: target})
}

func (e *Engine) create(ctx context.Context, c Caller, creation *catalog.Creation) (entry *Entry, err error) {
	if err := catalog.CheckName(creation.Name); err != nil {
		return nil, err
	}
	err = e.untilSettled(ctx, func(ctx context.Context) error {
		if err := e.RefuseView(ctx, c, creation.Parent, creation.Name); err != nil {
			return err
		}
		if err := e.findRoom(ctx, creation); err != nil {
			return err
		}
		id, err := e.changeCatalog(ctx, &catalog.Op{Caller: c, Create: creation})
		if err != nil {
			return err
		}
		if entry, _ = e.catalog.Get(ID(id)); entry == nil { // it was made, and someone has removed it already
			entry = &Entry{ID: ID(id), Parent: creation.Parent, Name: creation.Name, Kind: creation.Kind, Lineage: ID(id)}
		}
		return nil
	})
	return entry, err
}

// findRoom gives a new log its candidates. A directory or a symlink is refused where a log with the
// default settings would be, or they would use up the reserve that is kept for closing and removing.
func (e *Engine) findRoom(ctx context.Context, creation *catalog.Creation) error {
	replicas := meta.DefaultReplicas
	if dir, _ := e.catalog.Get(creation.Parent); dir != nil && creation.Kind == catalog.Log {
		replicas = dir.Attrs.Settings.ReplicaCount()
	}
	nodes, err := e.candidates(ctx, replicas)
	if creation.Kind == catalog.Log {
		creation.Nodes = nodes
	}
	if errors.Is(err, errcode.NoSpace) && e.catalog.Child(creation.Parent, creation.Name) != nil {
		return nil // the catalogue has a better reason
	}
	return err
}

// untilSettled repeats a change of names for as long as another gets in its way,
// or a new log lacks nodes that are away and not full.
func (e *Engine) untilSettled(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := e.timed(ctx)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, maxRetryPause) {
		err := try(ctx)
		nodesAway := errors.Is(err, errcode.NoSpace) && !e.anyFull()
		if !nodesAway && !errors.Is(err, errcode.Conflict) && !errors.Is(err, errcode.Deleted) {
			return err
		}
		if ctx.Err() != nil || !e.sleep(pause) {
			return gaveUp(ctx, err)
		}
	}
}
