package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// AsideDir, in a data directory, has a dated folder for each time that something was set aside. Such a folder is
// laid out as a data directory.
const AsideDir = "aside"

// movingDir, in AsideDir, exists while everything is being set aside.
const movingDir = "moving"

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

func (f *osFS) SetAllAside() (string, error) { return moveAllAside(f.root.Name()) }

// moveAllAside sets a data directory's table and files aside, or what an interrupted call has left of them.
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
			// The directory is left as it was if nothing has moved, because only then is the folder empty.
			_ = os.Remove(moving)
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
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}
