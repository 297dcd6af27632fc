package disk

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestSettingAllAsideIsFinishedAfterACrash(t *testing.T) {
	names := []string{TableFile, FilesDir}
	for moved := range len(names) + 1 {
		dir := t.TempDir()
		moving := filepath.Join(dir, AsideDir, movingDir)
		err := errors.Join(os.MkdirAll(moving, 0o700), os.Mkdir(filepath.Join(dir, FilesDir), 0o700))
		for _, name := range []string{TableFile, FilesDir + "/segment"} {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte("kept"), 0o600))
		}
		for _, name := range names[:moved] {
			err = errors.Join(err, os.Rename(filepath.Join(dir, name), filepath.Join(moving, name)))
		}
		fs, openErr := OpenDir(dir)
		if err := errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		files, listErr := fs.List()
		_, getErr := fs.Get([]byte("key"))
		if err := errors.Join(listErr, getErr, fs.Close()); err != nil || len(files) > 0 {
			t.Errorf("after %d renames the directory has %v: %v", moved, files, err)
		}
		for _, name := range []string{TableFile, FilesDir + "/segment"} {
			if kept, _ := filepath.Glob(filepath.Join(dir, AsideDir, "2*Z", name)); len(kept) != 1 {
				t.Errorf("after %d renames %s is in %v", moved, name, kept)
			}
		}
	}
}

func TestOnlyAWholeDirectoryCountsAsAllAside(t *testing.T) {
	fs, err := OpenDir(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	_, someErr := fs.SetAside("segment")
	prepareErr := fs.PrepareAside()
	before, beforeErr := fs.AllAside()
	folder, allErr := fs.SetAllAside()
	after, afterErr := fs.AllAside()
	if err := errors.Join(someErr, prepareErr, beforeErr, allErr, afterErr, fs.Close()); err != nil || before != "" || after != folder {
		t.Errorf("it finds %q before and %q after, want %q: %v", before, after, folder, err)
	}
}

func TestFilesOnAnotherFileSystemAreImmovable(t *testing.T) {
	dir := t.TempDir()
	elsewhere, err := os.MkdirTemp("/dev/shm", "tlogfs-aside")
	if err != nil {
		t.Skip("there is no second file system: ", err)
	}
	defer func() { _ = os.RemoveAll(elsewhere) }()
	linkErr := os.Symlink(elsewhere, filepath.Join(dir, FilesDir))
	fs, err := OpenDir(dir)
	if err := errors.Join(linkErr, err); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(fs.PrepareAside(), fs.Close()); !errors.Is(err, ErrImmovable) {
		t.Errorf("got %v", err)
	}
}
