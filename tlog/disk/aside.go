package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// AsideDir, in a data directory, has a dated folder for each time that something was set aside. Such a folder is
// laid out as a data directory.
const AsideDir = "aside"

const (
	// The folder that everything is set aside in is made as preparedDir, and is movingDir while it is being filled.
	preparedDir, movingDir = "prepared", "moving"
	// wholeMark is an empty file that tells such a folder from those that have only some files.
	wholeMark = "rejoined"
)

func (f *osFS) SetAside(names ...string) (string, error) {
	folder := NewAsideName(f.root.Name())
	files := filepath.Join(folder, FilesDir)
	if err := os.MkdirAll(files, 0o700); err != nil {
		return "", err
	}
	if err := SyncDirs(folder, filepath.Dir(folder), f.root.Name()); err != nil {
		return "", err
	}
	for _, name := range names {
		if err := os.Rename(filepath.Join(f.dir.Name(), name), filepath.Join(files, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	return folder, SyncDirs(files, f.dir.Name())
}

func (f *osFS) PrepareAside() error {
	root := f.root.Name()
	for _, name := range []string{FilesDir, AsideDir} {
		if err := checkSameMount(root, filepath.Join(root, name)); err != nil {
			return err
		}
	}
	prepared := filepath.Join(root, AsideDir, preparedDir)
	if err := os.MkdirAll(prepared, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(prepared, wholeMark), nil, 0o600); err != nil {
		return err
	}
	return SyncDirs(prepared, filepath.Dir(prepared), root)
}

// checkSameMount returns ErrImmovable if a directory exists, and nothing can be renamed between it and root.
func checkSameMount(root, dir string) error {
	var ours, theirs unix.Statx_t
	err := errors.Join(unix.Statx(unix.AT_FDCWD, root, 0, unix.STATX_MNT_ID, &ours), unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &theirs))
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil
	case err == nil && (ours.Dev_major != theirs.Dev_major || ours.Dev_minor != theirs.Dev_minor || ours.Mnt_id != theirs.Mnt_id):
		return fmt.Errorf("%s %w", dir, ErrImmovable)
	}
	return err
}

func (f *osFS) SetAllAside() (string, error) {
	aside := filepath.Join(f.root.Name(), AsideDir)
	// The prepared folder is gone if this call follows one that failed.
	if err := os.Rename(filepath.Join(aside, preparedDir), filepath.Join(aside, movingDir)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	return moveAllAside(f.root.Name())
}

func (f *osFS) AllAside() (string, error) {
	aside := filepath.Join(f.root.Name(), AsideDir)
	folders, err := os.ReadDir(aside)
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	for _, folder := range folders {
		path := filepath.Join(aside, folder.Name())
		if _, err := os.Lstat(filepath.Join(path, wholeMark)); err == nil && folder.Name() != preparedDir {
			return path, nil
		}
	}
	return "", err
}

// moveAllAside sets a data directory's table and files aside, or what an interrupted call has left of them.
// A failure leaves movingDir, so that no start gets further than this until the cause has been removed.
func moveAllAside(root string) (string, error) {
	aside := filepath.Join(root, AsideDir)
	moving := filepath.Join(aside, movingDir)
	if err := os.MkdirAll(moving, 0o700); err != nil {
		return "", err
	}
	if err := SyncDirs(aside, root); err != nil {
		return "", err
	}
	for _, name := range []string{TableFile, FilesDir} {
		if err := os.Rename(filepath.Join(root, name), filepath.Join(moving, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	if err := SyncDirs(moving, root); err != nil {
		return "", err
	}
	folder := NewAsideName(root)
	if err := os.Rename(moving, folder); err != nil {
		return "", err
	}
	return folder, SyncDirs(aside)
}

// NewAsideName returns the path of a dated folder that a data directory does not have yet.
func NewAsideName(root string) string {
	dated := filepath.Join(root, AsideDir, time.Now().UTC().Format("2006-01-02T150405Z"))
	folder := dated
	for n := 2; ; n++ {
		if _, err := os.Lstat(folder); err != nil {
			return folder
		}
		folder = fmt.Sprintf("%s.%d", dated, n)
	}
}

// SyncDirs makes the entries of some directories durable.
func SyncDirs(paths ...string) error {
	for _, path := range paths {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(asSyncError(dir.Sync()), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}
