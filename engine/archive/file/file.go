// Package file keeps archives in a directory.
package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// Only the daemon's user may read an archive, because the log's own mode is not enforced on it.
const (
	dirMode  = 0o700
	fileMode = 0o600
)

// pieceBytes is how much of an object is written out at a time. It is small because the disk may hold logs
// too, and an append's sync waits for all I/O that was submitted before it.
const pieceBytes = 128 << 10

// Store is the directory with this absolute path. It is opened anew for each
// call, so a file system mounted there later is seen.
type Store string

// Probe implements [store.Store]. It creates the root if that is missing.
func (s Store) Probe(_ context.Context, dir string) error {
	root, err := s.create()
	if err != nil {
		return translate(err)
	}
	defer root.Close()
	for {
		name := path.Join(dir, store.TempName())
		err := root.WriteFile(name, nil, fileMode)
		if err == nil {
			return translate(errors.Join(probeLink(root, name), root.Remove(name)))
		}
		if !errors.Is(err, fs.ErrNotExist) || dir == "." {
			return translate(err)
		}
		dir = path.Dir(dir)
	}
}

func probeLink(root *os.Root, name string) error {
	link := path.Join(path.Dir(name), store.TempName())
	if err := root.Link(name, link); err != nil {
		return fmt.Errorf("the file system must support hard links: %w", err)
	}
	return root.Remove(link)
}

// Put implements [store.Store].
func (s Store) Put(_ context.Context, key string, data []byte) error {
	root, err := s.create()
	if err != nil {
		return translate(err)
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(key), dirMode); err != nil {
		return translate(err)
	}
	temp := path.Join(path.Dir(key), store.TempName())
	err = write(root, temp, data)
	if err == nil {
		err = root.Link(temp, key) // unlike a rename, this never replaces
	}
	_ = root.Remove(temp) // if this fails, a later Sweep removes the file
	if err != nil {
		if _, missing := root.Lstat(key); missing != nil {
			return translate(err)
		}
		err = store.ErrExists
	}
	// The directories are synced even if the object existed, because its creator may have crashed before
	// syncing them.
	for dir := key; dir != "."; {
		dir = path.Dir(dir)
		if err := syncDir(root.Open(dir)); err != nil {
			return translate(err)
		}
	}
	return err
}

func write(root *os.Root, name string, data []byte) error {
	f, err := root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	defer f.Close()
	for at := 0; at < len(data); at += pieceBytes {
		if _, err := f.WriteAt(data[at:min(at+pieceBytes, len(data))], int64(at)); err != nil {
			return err
		}
		if err := unix.SyncFileRange(int(f.Fd()), int64(at), pieceBytes, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT); err != nil {
			return &fs.PathError{Op: "write out", Path: name, Err: err}
		}
	}
	if err := f.Sync(); err != nil {
		return err
	}
	// The file is evicted from the page cache so that the check reads the disk.
	if err := evict(f); err != nil {
		return err
	}
	if err := store.ReadBack(f, data); err != nil {
		return err
	}
	return evict(f) // an archive should not push what is in use out of memory
}

func evict(f *os.File) error {
	return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// Get implements [store.Store].
func (s Store) Get(_ context.Context, key string, offset, length int64) (io.ReadCloser, int64, error) {
	f, err := os.OpenInRoot(string(s), key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, store.ErrNoObject
	} else if err != nil {
		return nil, 0, translate(err)
	}
	info, err := f.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(f, offset, length), f}, info.Size(), nil
}

// List implements [store.Store].
func (s Store) List(_ context.Context, dir string) ([]store.Entry, error) {
	f, err := os.OpenInRoot(string(s), dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, translate(err)
	}
	defer f.Close()
	found, err := f.ReadDir(0)
	entries := make([]store.Entry, len(found))
	for i, entry := range found {
		entries[i] = store.Entry{Name: entry.Name(), IsDir: entry.IsDir()}
	}
	return entries, translate(err)
}

// Sweep implements [store.Store].
func (s Store) Sweep(ctx context.Context, dir string) error {
	entries, err := s.List(ctx, dir)
	if err != nil || len(entries) == 0 {
		return err
	}
	root, err := os.OpenRoot(string(s))
	if err != nil {
		return translate(err)
	}
	defer root.Close()
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name, store.TempPrefix) {
			continue
		}
		if err := root.Remove(path.Join(dir, entry.Name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return translate(err)
		}
	}
	return nil
}

// Remove implements [store.Store].
func (s Store) Remove(_ context.Context, key string) error {
	root, err := os.OpenRoot(string(s))
	if err == nil {
		defer root.Close()
		err = root.Remove(key)
	}
	if err == nil {
		err = syncDir(root.Open(path.Dir(key)))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return translate(err)
}

// RemoveDir implements [store.Store].
func (s Store) RemoveDir(ctx context.Context, dir string) error {
	var err error
	if dir == "." {
		err = os.NewSyscallError("rmdir", unix.Rmdir(string(s)))
	} else {
		err = s.Remove(ctx, dir+"/") // With the slash, only a directory is removed.
	}
	// The root may be a symbolic link or a mount point.
	for _, kept := range []error{unix.ENOENT, unix.ENOTEMPTY, unix.ENOTDIR, unix.EBUSY} {
		if errors.Is(err, kept) {
			return nil
		}
	}
	return translate(err)
}

// Close implements [store.Store].
func (Store) Close() error { return nil }

// create opens the root, after making it if need be.
func (s Store) create() (*os.Root, error) {
	if err := makeDurably(string(s)); err != nil {
		return nil, err
	}
	return os.OpenRoot(string(s))
}

func makeDurably(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDurably(path.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(os.Open(path.Dir(dir)))
}

func syncDir(dir *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case strings.HasSuffix(err.Error(), "path escapes from parent"): // os.Root does not export this error
		return fmt.Errorf("%w: a symbolic link on the way is absolute or leads out", store.ErrEscapes)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		return fmt.Errorf("%w: %w", store.ErrDenied, err)
	}
	return err
}
