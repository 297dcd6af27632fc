package names

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	maxSymlinks  = 40
	maxPathBytes = 4096
)

// PathOptions say how Walk treats a path.
type PathOptions struct {
	NoFollow bool // a symlink at the end is the result
	Local    bool // use this node's copy of the catalogue, with no quorum
}

// Walk follows a path from the root. It follows symlinks only where they stay in the tree, and in the caller's scope.
func (t *Tree) Walk(ctx context.Context, c meta.Caller, path string, options PathOptions) (*catalog.Entry, error) {
	if len(path) > maxPathBytes {
		return nil, errcode.NameTooLong.New("a path may have %d bytes", maxPathBytes)
	}
	ctx, cancel := t.Router.Timed(ctx)
	defer cancel()
	if !options.Local {
		if err := t.Router.Ready(ctx); err != nil {
			return nil, err
		}
	}
	at, names, err := t.enter(c, path)
	for symlinks := 0; err == nil && len(names) > 0; {
		dir := at
		if names[0] == ".." && dir.ID == meta.Root {
			return nil, errcode.Invalid.New("%q leads out of the tree", path)
		}
		if names[0] == ".." && c.Scope.Confines() && dir.ID == c.Scope.Dir {
			return nil, c.Scope.Outside(fmt.Sprintf("where %q leads", path))
		}
		at, err = t.step(ctx, c, dir, names[0], options.Local)
		names = names[1:]
		if err != nil || at.Kind != meta.Symlink || options.NoFollow && len(names) == 0 {
			continue
		}
		symlinks++
		if symlinks > maxSymlinks {
			return nil, errcode.Loop.New("%q has too many symlinks", path)
		}
		if strings.HasPrefix(at.Target, "/") {
			return nil, errcode.Invalid.New("%q is a symlink out of the tree", at.Name)
		}
		names = append(strings.Split(at.Target, "/"), names...)
		at = dir
	}
	return at, err
}

// enter follows a path as far as the top of the caller's scope, and returns that and the names that are left.
// It looks at nothing above the scope but its own way there, so the caller needs no permission there and learns nothing.
func (t *Tree) enter(c meta.Caller, path string) (top *catalog.Entry, rest []string, err error) {
	rest = strings.Split(path, "/")
	if !c.Scope.Confines() {
		top, err = t.Catalog.Directory(c, meta.Root, 0)
		return top, rest, err
	}
	for _, dir := range t.Catalog.Chain(c.Scope.Dir).Below(meta.Root) {
		i := slices.IndexFunc(rest, func(name string) bool { return name != "" && name != "." })
		if i < 0 || rest[i] != dir.Name {
			return nil, nil, c.Scope.Outside(fmt.Sprintf("%q", "/"+strings.Trim(path, "/")))
		}
		rest = rest[i+1:]
	}
	top, err = t.Catalog.Directory(c, c.Scope.Dir, 0)
	return top, rest, err
}

// step follows one component of a path.
func (t *Tree) step(ctx context.Context, c meta.Caller, dir *catalog.Entry, name string, local bool) (*catalog.Entry, error) {
	switch {
	case name == "" || name == ".":
		return t.Catalog.Directory(c, dir.ID, 0)
	case name == "..":
		if _, err := t.Catalog.Directory(c, dir.ID, meta.Search); err != nil {
			return nil, err
		}
		return t.Catalog.Directory(c, dir.Parent, 0)
	case local:
		return t.LookupLocal(c, dir.ID, name)
	}
	return t.lookupSynced(ctx, c, dir.ID, name)
}

// WalkToParent returns the directory that a path lies in, and the path's last name.
func (t *Tree) WalkToParent(ctx context.Context, c meta.Caller, path string) (dir tlog.ID, name string, err error) {
	path = strings.TrimRight(path, "/")
	nameAt := strings.LastIndexByte(path, '/') + 1
	parent, err := t.Walk(ctx, c, path[:nameAt], PathOptions{})
	if err != nil {
		return 0, "", err
	}
	return parent.ID, path[nameAt:], nil
}

// Reach returns the entry with an id, if it is in the caller's scope and the caller may search every directory above it there.
func (t *Tree) Reach(ctx context.Context, c meta.Caller, id tlog.ID, local bool) (*catalog.Entry, error) {
	if !local {
		if err := t.Router.SyncCatalog(ctx); err != nil {
			return nil, err
		}
	}
	entry, _ := t.Catalog.Get(id)
	if entry == nil || entry.Unlinked {
		return nil, catalog.ErrDeleted
	}
	if err := t.Catalog.Chain(id).Reach(c); err != nil {
		return nil, err
	}
	return entry, nil
}

// ViewedLog returns the log that a view of a name would show, following symlinks.
// Unless local is set, the caller must have brought the catalogue up to date.
func (t *Tree) ViewedLog(ctx context.Context, c meta.Caller, dir tlog.ID, name string, local bool) (*catalog.Entry, error) {
	entry, err := t.LookupLocal(c, dir, name)
	if err == nil && (entry.Kind == meta.Symlink || entry.Intent != 0) {
		if above, ok := t.Catalog.Path(dir); ok {
			entry, err = t.Walk(ctx, c, above+"/"+name, PathOptions{Local: local})
		}
	}
	if err == nil && entry.Kind != meta.Log {
		return nil, errcode.NotFound.New("only a log has views")
	}
	return entry, err
}

// RefuseView returns an error if a name is that of a view, so that no file is made that would hide the view.
func (t *Tree) RefuseView(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	logName, _, ok := view.Split(name)
	if !ok {
		return nil
	}
	if err := t.Router.SyncCatalog(ctx); err != nil || t.Catalog.Child(dir, name) != nil {
		return err
	}
	switch _, err := t.ViewedLog(ctx, c, dir, logName, false); {
	case err == nil:
		return errcode.NotPermitted.New("%q is a view of %q, and a view is read-only; choose another name", name, logName)
	case errcode.Uncertain(err):
		return err
	}
	return nil
}
