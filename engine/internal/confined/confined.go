// Package confined is vfs.FileSystem for a mount on a machine that the nodes do not trust. It gives each caller
// the scope of the machine's certificate, and checks each id, which may be made up, before the node's own file system sees it.
//
// The rules themselves are elsewhere: the catalogue says what is inside a scope, and the router and meta.Attrs refuse
// the changes of one that is read-only. The package has no state that changes, and no lock.
package confined

import (
	"cmp"
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/names"
	"github.com/tlogfs/tlogfs/engine/internal/watch"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// Inner is the node's own file system.
type Inner interface {
	vfs.FileSystem
	// Subject returns the file that a reference stands for, which for a view of a deleted log may be another of its series.
	Subject(ref vfs.Ref) tlog.ID
}

// Config describes one mount.
type Config struct {
	// Life ends when the holder is no longer admitted.
	Life     context.Context
	Inner    Inner
	Tree     *names.Tree
	Watchers *watch.Hub
	// Holder has the certificate's scope. With OneUser every call is the holder's, and otherwise the holder is the machine's root.
	Holder  meta.Caller
	OneUser bool
	// Path and ReadOnly narrow the scope.
	Path     string
	ReadOnly bool
}

// fileSystem implements vfs.FileSystem, which documents its methods.
// It does not embed the inner one, so that a new method cannot pass through unchecked.
type fileSystem struct{ Config }

// New returns the file system of a mount.
func New(ctx context.Context, config Config) (vfs.FileSystem, error) {
	scope := *config.Holder.Scope
	path := cmp.Or(config.Path, scope.Path)
	dir, err := config.Tree.Walk(ctx, config.Holder, path, names.PathOptions{})
	if err != nil {
		return nil, err
	}
	if dir.Kind != meta.Directory {
		return nil, errcode.NotDir.New("%q is not a directory", path)
	}
	scope.Dir, scope.Path = dir.ID, path
	scope.ReadOnly = scope.ReadOnly || config.ReadOnly
	config.Holder.Scope = &scope
	return &fileSystem{config}, nil
}

// caller returns who a call is made as, given who the machine says is calling.
func (f *fileSystem) caller(claimed meta.Caller) meta.Caller {
	c := f.Holder
	c.PID = claimed.PID
	if !f.OneUser {
		c.UID, c.GID, c.Groups, c.LoadGroups, c.Hidden = claimed.UID, claimed.GID, claimed.Groups, claimed.LoadGroups, claimed.Hidden
	}
	return c
}

// reachLocal returns nil if the holder could have come by some ids through lookups, going by this node's copy of the catalogue.
func (f *fileSystem) reachLocal(ids ...tlog.ID) error {
	if err := context.Cause(f.Life); err != nil || f.reachesAll() {
		return err
	}
	for _, id := range ids {
		if err := f.Tree.Catalog.Chain(id).Reach(f.Holder); err != nil {
			return err
		}
	}
	return nil
}

func (f *fileSystem) reachesAll() bool { return f.Holder.UID == 0 && !f.Holder.Scope.Confines() }

// reachNow is reachLocal with every change that has been committed.
func (f *fileSystem) reachNow(ctx context.Context, ids ...tlog.ID) error {
	if f.Life.Err() == nil && !f.reachesAll() {
		if err := f.Tree.Router.SyncCatalog(ctx); err != nil {
			return err
		}
	}
	return f.reachLocal(ids...)
}

// reach saves reachNow's round trip, unless it is about to refuse. It is for
// calls that check the scope again once they have brought the catalogue up to date, as lookups and all changes do.
func (f *fileSystem) reach(ctx context.Context, ids ...tlog.ID) error {
	if f.reachLocal(ids...) == nil {
		return nil
	}
	return f.reachNow(ctx, ids...)
}

// vouchForRef returns a reference without a series that could lead out of reach, and the file that must be in reach for it.
func (f *fileSystem) vouchForRef(ref vfs.Ref) (_ vfs.Ref, subject tlog.ID) {
	if ref.View.Series == 0 {
		return ref, ref.ID
	}
	named, _ := f.Tree.Catalog.Get(ref.ID)
	newest := f.Tree.Catalog.NewestPart(ref.View.Series)
	if named != nil && named.Series() != ref.View.Series || newest != nil && f.reachLocal(newest.ID) != nil {
		ref.View.Series = 0
	}
	return ref, f.Inner.Subject(ref)
}

func (f *fileSystem) Root() tlog.ID { return f.Holder.Scope.Dir }

func (f *fileSystem) Path(id tlog.ID) ([]meta.Entry, bool) {
	chain := f.Tree.Catalog.Chain(id)
	if f.Life.Err() != nil || chain.Reach(f.Holder) != nil || chain[len(chain)-1].Unlinked {
		return nil, false
	}
	return chain.Below(f.Root()), true
}

// Space tells a subtree how much room there is, and not how much the rest of the tree uses.
func (f *fileSystem) Space() vfs.Space {
	space := f.Inner.Space()
	if !f.Holder.Scope.Confines() {
		return space
	}
	return vfs.Space{FreeBytes: space.FreeBytes, TotalBytes: space.FreeBytes, MaxNames: space.MaxNames - min(space.Names, space.MaxNames)}
}

func (f *fileSystem) Watch(w vfs.Watcher) (stop func()) {
	remove := f.Watchers.Add(watch.Subscription{Dir: f.Root(), Caller: f.Holder, NameChanged: w.NameChanged, Grew: w.Grew})
	forget := context.AfterFunc(f.Life, remove)
	return func() {
		forget()
		remove()
	}
}
