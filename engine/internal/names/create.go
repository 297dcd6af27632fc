package names

import (
	"context"
	"errors"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// A log's first record and offset must be below this, so that neither can overflow.
const maxStart = 1 << 62

func checkStart(start tlog.Position) error {
	if start.Record >= maxStart || start.Offset >= maxStart {
		return errcode.Invalid.New("a log cannot begin that far on")
	}
	return nil
}

// Create makes an empty log that begins at start. It fails if the name exists.
func (t *Tree) Create(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32, start tlog.Position) (*catalog.Entry, error) {
	if err := checkStart(start); err != nil {
		return nil, err
	}
	return t.create(ctx, c, &catalog.Creation{Parent: dir, Name: name, Kind: meta.Log, Mode: mode, Start: start})
}

// Mkdir makes a directory.
func (t *Tree) Mkdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (*catalog.Entry, error) {
	return t.create(ctx, c, &catalog.Creation{Parent: dir, Name: name, Kind: meta.Directory, Mode: mode})
}

// Symlink makes a symlink.
func (t *Tree) Symlink(ctx context.Context, c meta.Caller, dir tlog.ID, name, target string) (*catalog.Entry, error) {
	if target == "" || strings.Contains(target, "\x00") {
		return nil, errcode.Invalid.New("%q cannot be a symlink's target", target)
	}
	return t.create(ctx, c, &catalog.Creation{Parent: dir, Name: name, Kind: meta.Symlink, Mode: 0o777, Target: target})
}

func (t *Tree) create(ctx context.Context, c meta.Caller, creation *catalog.Creation) (*catalog.Entry, error) {
	if err := catalog.CheckName(creation.Name); err != nil {
		return nil, err
	}
	if t.Catalog.ClusterVersion() >= 2 {
		creation.Token = vfs.AttemptOf(ctx).Token
	}
	var id uint64
	err := t.retryOnConflict(ctx, func(ctx context.Context) (err error) {
		if err := t.RefuseView(ctx, c, creation.Parent, creation.Name); err != nil {
			return err
		}
		if err := t.findRoom(ctx, creation); err != nil {
			return err
		}
		id, err = t.Router.ChangeCatalog(ctx, &catalog.Op{Caller: c, Create: creation})
		return err
	})
	if err != nil {
		return nil, err
	}
	if entry, _ := t.Catalog.Get(tlog.ID(id)); entry != nil {
		return entry, nil
	}
	// The file was made, and someone has removed it already.
	return &catalog.Entry{ID: tlog.ID(id), Parent: creation.Parent, Name: creation.Name, Kind: creation.Kind, Lineage: tlog.ID(id)}, nil
}

// findRoom gives a new log its candidate nodes. A directory or a symlink is refused where a log with the default
// settings would be, because otherwise they would use up the reserve that is kept for closing and removing.
func (t *Tree) findRoom(ctx context.Context, creation *catalog.Creation) error {
	replicas := meta.DefaultReplicas
	if dir, _ := t.Catalog.Get(creation.Parent); dir != nil && creation.Kind == meta.Log {
		replicas = dir.Attrs.Settings.ReplicaCount()
	}
	nodes, err := t.candidates(ctx, replicas)
	if creation.Kind == meta.Log {
		creation.Nodes = nodes
	}
	if errors.Is(err, errcode.NoSpace) && t.Catalog.Child(creation.Parent, creation.Name) != nil {
		return nil // The catalogue will refuse it with a better reason.
	}
	return err
}

// CheckRoom refuses, while too many disks are full, whatever would be refused if it were a new log.
func (t *Tree) CheckRoom(ctx context.Context) error {
	_, err := t.candidates(ctx, meta.DefaultReplicas)
	return err
}

func (t *Tree) candidates(ctx context.Context, replicas int) (catalog.Candidates, error) {
	// A node that has just started has no links yet, and would place logs as if it were alone.
	if !t.Router.HasQuorum() {
		if err := t.Router.Ready(ctx); err != nil {
			return catalog.Candidates{}, err
		}
	}
	return t.Nodes.Candidates(replicas)
}
