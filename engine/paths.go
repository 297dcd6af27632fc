package engine

import (
	"context"
	"errors"
	"strings"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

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

// ViewedLog returns the log that a view of a name would show, following symlinks.
// Unless local is set, the caller must have brought the catalogue up to date.
func (e *Engine) ViewedLog(ctx context.Context, c Caller, dir ID, name string, local bool) (*Entry, error) {
	entry, err := e.LookupLocal(c, dir, name)
	if err == nil && (entry.Kind == catalog.Symlink || entry.Intent != 0) {
		if above, ok := e.catalog.Path(dir); ok {
			entry, err = e.Resolve(ctx, c, above+"/"+name, PathOptions{Local: local})
		}
	}
	if err == nil && entry.Kind != catalog.Log {
		return nil, errcode.NotFound.New("only a log has views")
	}
	return entry, err
}

// RefuseView returns an error if a name is a view's, so that no file is made to hide it.
func (e *Engine) RefuseView(ctx context.Context, c Caller, dir ID, name string) error {
	logName, _, ok := SplitView(name)
	if !ok {
		return nil
	}
	if err := e.syncCatalog(ctx); err != nil || e.catalog.Child(dir, name) != nil {
		return err
	}
	switch _, err := e.ViewedLog(ctx, c, dir, logName, false); {
	case err == nil:
		return errcode.NotPermitted.New("%q is a view of %q, and a view is read-only", name, logName)
	case errors.Is(err, errcode.Unavailable) || errors.Is(err, errcode.Interrupted):
		return err
	}
	return nil
}
