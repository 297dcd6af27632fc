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

// pendingDir has the old table and journal, laid out as a data directory, until the new table is in place.
// A rebuild that is run again starts from there.
var pendingDir = filepath.Join(disk.AsideDir, "rebuilding")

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
		source = filepath.Join(dir, pendingDir)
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
	if _, err := os.Stat(filepath.Join(dir, pendingDir)); err != nil {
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

// retireTable keeps the table and the journal in pendingDir, and then removes the table, without which no node starts.
func retireTable(dir string) error {
	if !interrupted(dir) {
		if err := filePending(dir); err != nil {
			return err
		}
		draft := filepath.Join(dir, pendingDir+".new")
		if err := os.RemoveAll(draft); err != nil { // All that it has is still in its old place too.
			return err
		}
		if err := linkFiles(tlog.TableCompanions(), filepath.Join(dir, disk.FilesDir), filepath.Join(draft, disk.FilesDir)); err != nil {
			return err
		}
		if err := linkFiles([]string{disk.TableFile}, dir, draft); err != nil {
			return err
		}
		if err := os.Rename(draft, filepath.Join(dir, pendingDir)); err != nil {
			return err
		}
		if err := disk.SyncDirs(filepath.Join(dir, disk.AsideDir), dir); err != nil {
			return err
		}
	}
	if err := os.Remove(filepath.Join(dir, disk.TableFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.SyncDirs(dir)
}

// filePending gives pendingDir, if there is one, the name under which it stays.
func filePending(dir string) error {
	err := os.Rename(filepath.Join(dir, pendingDir), disk.NewAsideName(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(err, disk.SyncDirs(filepath.Join(dir, disk.AsideDir)))
}

// install puts the table of a store that has been closed in its place.
func (b *rebuiltStore) install() error {
	if err := disk.ReplaceTable(b.dir, b.table.Rows()); err != nil {
		return err
	}
	return filePending(b.dir)
}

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
