package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/tlogfs/tlogfs/engine/internal/identity"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/overlay"
)

const directoryPath = "(data directory)"

// open adds a survivor's store, whatever it has lost.
func (r *recovery) open(ctx context.Context, dir string) error {
	store, err := openStopped(ctx, dir, false)
	loss, lost := errors.AsType[*tlog.LossError](err)
	switch {
	case lost && loss.Table:
		return r.openRebuilt(ctx, dir, loss)
	case lost:
		store, err = r.openDespite(ctx, dir, loss)
	}
	if err != nil {
		return err
	}
	id, err := identity.Load(store)
	if err != nil { // The row cannot be decoded.
		if err := store.Close(); err != nil {
			return err
		}
		return r.openRebuilt(ctx, dir, err)
	}
	r.stores = append(r.stores, store)
	if id.Genesis == nil {
		return fmt.Errorf("%s has never been part of a cluster", dir)
	}
	if len(r.stores) == 1 {
		r.identity = id
	}
	return r.checkFounder(dir, id.Genesis.Founders[0].Disk)
}

func (r *recovery) checkFounder(dir, founder string) error {
	r.founder = cmp.Or(r.founder, founder)
	if founder != r.founder {
		return fmt.Errorf("%s belongs to another cluster", dir)
	}
	return nil
}

// openDespite opens a store whose table is sound. For a plan, or for another survivor, the changes stay in memory.
func (r *recovery) openDespite(ctx context.Context, dir string, loss *tlog.LossError) (*tlog.Store, error) {
	own := len(r.stores) == 0
	if own {
		r.note(directoryPath, "%v", loss)
	}
	if own && r.commit {
		if err := r.keepJournal(); err != nil {
			return nil, err
		}
		return openStopped(ctx, dir, true)
	}
	files, err := disk.OpenFiles(dir)
	if err != nil {
		return nil, err
	}
	r.locks = append(r.locks, files)
	rows, err := disk.ReadTable(dir)
	table := overlay.NewTable(overlay.NewFiles(files))
	if err := errors.Join(err, table.Commit(rows)); err != nil {
		return nil, err
	}
	return tlog.Open(table, storeOptions(ctx, true))
}

// openRebuilt opens a directory by its segments. Another survivor's is rebuilt only in memory.
func (r *recovery) openRebuilt(ctx context.Context, dir string, cause error) error {
	own := len(r.stores) == 0
	rebuilt, err := rebuild(ctx, dir, own && r.commit)
	if err != nil {
		return err
	}
	r.stores = append(r.stores, rebuilt.Store)
	r.locks = append(r.locks, rebuilt.files)
	if own {
		r.rebuilt = rebuilt
		aside := filepath.Join(dir, disk.AsideDir)
		r.note(directoryPath, "%v; it is rebuilt from the segments, and the old one and the journal are kept in %s", cause, aside)
		if rebuilt.JournalLost {
			r.note(directoryPath, "the journal is missing, stale or another node's, so the last writes before a crash, up to a minute of them, may be lost")
		}
		for _, name := range rebuilt.SetAside {
			r.note(directoryPath, "%s fits no log, and is kept in %s", name, aside)
		}
	}
	// Damage to the catalogue is reported later.
	if names, _, _ := replayCatalog(rebuilt.Log(raftnode.SystemGroup)); len(names.AllMembers()) > 0 {
		return r.checkFounder(dir, names.AllMembers()[0].Disk)
	}
	return nil
}
