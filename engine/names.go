package engine

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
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
			return nil, gaveUp(ctx, catalog.ErrChanged)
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

const (
	maxSymlinks  = 40
	maxPathBytes = 4096
)

// PathOptions say how Resolve treats a path.
type PathOptions struct {
	NoFollow bool // a symlink at the end is the result
	Local    bool // use this node's copy of the catalogue, with no quorum
}

// Resolve walks a path from the root. Symlinks are followed only where they stay in the tree.
func (e *Engine) Resolve(ctx context.Context, c Caller, path string, options PathOptions) (*Entry, error) {
	if len(path) > maxPathBytes {
		return nil, errcode.NameTooLong.New("a path may have %d bytes", maxPathBytes)
	}
	ctx, cancel := e.timed(ctx)
	defer cancel()
	lookup := func(dir ID, name string) (*Entry, error) { return e.lookupSynced(ctx, c, dir, name) }
	if options.Local {
		lookup = func(dir ID, name string) (*Entry, error) { return e.LookupLocal(c, dir, name) }
	} else if err := e.Ready(ctx); err != nil {
		return nil, err
	}
	at, err := e.directory(c, Root, 0)
	for names, links := strings.Split(path, "/"), 0; err == nil && len(names) > 0; {
		name, dir := names[0], at
		switch names = names[1:]; {
		case name == "" || name == ".":
			_, err = e.directory(c, dir.ID, 0)
		case name == ".." && dir.ID == Root:
			err = errcode.Invalid.New("%q leads out of the tree", path)
		case name == "..":
			if _, err = e.directory(c, dir.ID, meta.Search); err == nil {
				at, err = e.directory(c, dir.Parent, 0)
			}
		default:
			at, err = lookup(dir.ID, name)
		}
		if err != nil || at.Kind != catalog.Symlink || options.NoFollow && len(names) == 0 {
			continue
		}
		if links++; links > maxSymlinks {
			return nil, errcode.Loop.New("%q has too many symlinks", path)
		}
		if strings.HasPrefix(at.Target, "/") {
			return nil, errcode.Invalid.New("%q is a symlink out of the tree", at.Name)
		}
		at, names = dir, append(strings.Split(at.Target, "/"), names...)
	}
	return at, err
}

// ResolveParent returns the directory that a path lies in, and the path's last name.
func (e *Engine) ResolveParent(ctx context.Context, c Caller, path string) (dir ID, name string, err error) {
	path = strings.TrimRight(path, "/")
	slash := strings.LastIndexByte(path, '/') + 1
	parent, err := e.Resolve(ctx, c, path[:slash], PathOptions{})
	if err != nil {
		return 0, "", err
	}
	return parent.ID, path[slash:], nil
}

// Reach returns the entry with an id, if the caller may search every directory above it.
func (e *Engine) Reach(ctx context.Context, c Caller, id ID) (*Entry, error) {
	if err := e.syncCatalog(ctx); err != nil {
		return nil, err
	}
	entry, err := e.entry(ctx, id)
	for above := entry; err == nil && above.ID != Root; {
		above, err = e.directory(c, above.Parent, meta.Search)
	}
	return entry, err
}

// Path returns a file's path from the root as this node knows it, and the directory it is in.
func (e *Engine) Path(id ID) (path string, dir ID, ok bool) {
	entry, _ := e.catalog.Get(id)
	if path, ok = e.catalog.Path(id); !ok || entry == nil {
		return "", 0, false
	}
	return path, entry.Parent, true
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
		if creation.Kind == catalog.Log {
			if creation.Nodes, err = e.candidates(ctx); err != nil {
				return err
			}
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

// untilSettled repeats a change of names for as long as another gets in its way.
func (e *Engine) untilSettled(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := e.timed(ctx)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, maxRetryPause) {
		err := try(ctx)
		if !errors.Is(err, errcode.Conflict) && !errors.Is(err, errcode.Deleted) {
			return err
		}
		if ctx.Err() != nil || !e.sleep(pause) {
			return gaveUp(ctx, err)
		}
	}
}
