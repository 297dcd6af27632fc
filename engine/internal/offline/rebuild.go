package offline

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/overlay"
)

// rebuiltStore is a store that has been made from the segments. Its table is in memory until install.
type rebuiltStore struct {
	*tlog.Store
	tlog.Rebuilt
	dir   string
	files disk.FS
	table *overlay.Table
}

// rebuild makes a store from the segments of a data directory. Unless commit is set, it changes no file.
func rebuild(ctx context.Context, dir string, commit bool) (_ *rebuiltStore, err error) {
	files, err := disk.OpenFiles(dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, files.Close())
		}
	}()
	b := &rebuiltStore{dir: dir, files: files}
	source := dir
	if interrupted(dir) {
		source = filepath.Join(dir, disk.RebuildingDir)
	}
	remains, err := readRemains(source)
	if err != nil {
		return nil, err
	}
	b.table = overlay.NewTable(overlay.NewFiles(files))
	if commit {
		b.table = overlay.NewTable(files)
		if err := retireTable(dir); err != nil {
			return nil, err
		}
	}
	for _, name := range tlog.TableCompanions() {
		if err := b.table.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	b.Store, b.Rebuilt, err = tlog.Rebuild(ctx, b.table, remains, storeOptions(ctx, false))
	return b, err
}

// interrupted reports whether a rebuild has taken the table away and put none in its place.
func interrupted(dir string) bool {
	if _, err := os.Stat(filepath.Join(dir, disk.RebuildingDir)); err != nil {
		return false
	}
	rows, _ := disk.ReadTable(dir)
	return len(rows) == 0
}

func readRemains(dir string) (remains tlog.Remains, err error) {
	rows, _ := disk.ReadTable(dir) // Any rows before the damage are of use.
	table := overlay.NewTable(nil)
	remains.Table = table
	for _, name := range tlog.JournalNames() {
		journal, err := os.ReadFile(filepath.Join(dir, disk.FilesDir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return remains, err
		}
		remains.Journals = append(remains.Journals, journal)
	}
	return remains, table.Commit(rows)
}

// retireTable keeps the table and the journal, and then removes the table, without which no node starts.
func retireTable(dir string) error {
	keep := beginRebuilding
	if interrupted(dir) {
		keep = keepInterimJournal
	}
	if err := keep(dir); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(dir, disk.TableFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.SyncDirs(dir)
}

// beginRebuilding links the table and its companions into a new disk.RebuildingDir, which appears whole or not at all.
func beginRebuilding(dir string) error {
	if err := disk.EndRebuilding(dir); err != nil {
		return err
	}
	draft := filepath.Join(dir, disk.RebuildingDir+".new")
	if err := os.RemoveAll(draft); err != nil { // All that it has is still in its old place too.
		return err
	}
	if err := linkFiles(tlog.TableCompanions(), filepath.Join(dir, disk.FilesDir), filepath.Join(draft, disk.FilesDir)); err != nil {
		return err
	}
	if err := linkFiles([]string{disk.TableFile}, dir, draft); err != nil {
		return err
	}
	if err := os.Rename(draft, filepath.Join(dir, disk.RebuildingDir)); err != nil {
		return err
	}
	return disk.SyncDirs(filepath.Join(dir, disk.AsideDir), dir)
}

// keepInterimJournal keeps the journal that an interrupted rebuild has left, in case anything else has written to it.
// It gets a folder of its own, so that the next rebuild cannot take it for the old one.
func keepInterimJournal(dir string) error {
	return linkFiles(tlog.JournalNames(), filepath.Join(dir, disk.FilesDir), filepath.Join(disk.NewAsideName(dir), disk.FilesDir))
}

// install puts the table of a store that has been closed in its place.
func (b *rebuiltStore) install() error { return disk.ReplaceTable(b.dir, b.table.Rows()) }

// giveToOwner gives the files that root has made in a data directory to its owner, so that a daemon that is not root can open them.
func giveToOwner(dir string) error {
	uid, gid, err := ownerOf(dir)
	if err != nil || os.Geteuid() != 0 || uid == 0 {
		return err
	}
	root, err := os.OpenRoot(dir) // The owner could otherwise lead root elsewhere with a link.
	if err != nil {
		return err
	}
	names, err := fs.Glob(root.FS(), disk.FilesDir+"/*")
	for _, name := range append(names, disk.TableFile, disk.AsideDir) {
		if info, missing := root.Lstat(name); missing == nil && info.Sys().(*syscall.Stat_t).Uid == 0 {
			err = errors.Join(err, root.Lchown(name, int(uid), int(gid)))
		}
	}
	return errors.Join(err, root.Close())
}

func ownerOf(path string) (uid, gid uint32, err error) {
	var stat syscall.Stat_t
	err = syscall.Stat(path, &stat)
	return stat.Uid, stat.Gid, err
}
