package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrInUse reports a data directory that another process has open.
var ErrInUse = errors.New("in use by another tlogfs process")

// TableFile is the name of the bbolt file in a data directory.
const TableFile = "state.db"

// FilesDir is the name of the directory that has the segments and the journal.
const FilesDir = "logs"

// lockTimeout is long enough for a killed daemon to exit and release its locks.
const lockTimeout = time.Second

type osFS struct {
	*boltTable
	root *os.File // the data directory, which is locked
	dir  *os.File
}

// OpenDir opens a data directory, creating it if need be, and locks it. It succeeds even if the table is damaged.
func OpenDir(path string) (FS, error) {
	// Only the data directory is private. A mount point may share the directories above it.
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(path)), 0o755); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	f := &osFS{}
	if err := f.open(path); err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", path, err), f.Close())
	}
	return f, nil
}

func (f *osFS) open(path string) (err error) {
	if err := f.openFiles(path); err != nil {
		return err
	}
	if f.boltTable, err = openTable(filepath.Join(path, TableFile), false); err != nil {
		return err
	}
	// The new directories must be durable, or a power loss would take every file in them.
	return unix.Syncfs(int(f.dir.Fd()))
}

func (f *osFS) openFiles(path string) (err error) {
	if f.root, err = os.Open(path); err != nil {
		return err
	}
	// The table has a lock of its own, but that is no use once its file has been deleted. A file system that
	// cannot lock a directory makes do with it.
	for began := time.Now(); errors.Is(unix.Flock(int(f.root.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK); time.Sleep(lockTimeout / 20) {
		if time.Since(began) > lockTimeout {
			return ErrInUse
		}
	}
	if _, err := os.Stat(filepath.Join(path, AsideDir, movingDir)); err == nil {
		if _, err := moveAllAside(path); err != nil {
			return err
		}
	}
	files := filepath.Join(path, FilesDir)
	if err := os.MkdirAll(files, 0o700); err != nil {
		return err
	}
	f.dir, err = os.Open(files)
	return err
}

func (f *osFS) Close() (err error) {
	if f.boltTable != nil {
		err = f.close()
	}
	if f.dir != nil {
		err = errors.Join(err, f.dir.Close())
	}
	if f.root != nil {
		// A child process that has yet to exec shares the descriptor, so closing it might not unlock it.
		_ = unix.Flock(int(f.root.Fd()), unix.LOCK_UN)
		err = errors.Join(err, f.root.Close())
	}
	return err
}

func (f *osFS) Check() error {
	for _, file := range []*os.File{f.root, f.dir, f.file} {
		opened, err := file.Stat()
		if err != nil {
			return err
		}
		named, err := os.Stat(file.Name())
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || err == nil && !os.SameFile(opened, named) {
			return fmt.Errorf("%s %w", file.Name(), ErrDisplaced)
		}
	}
	return nil
}

func (f *osFS) Stat(name string) (Info, error) {
	return infoOf(os.Stat(filepath.Join(f.dir.Name(), name)))
}

func infoOf(info os.FileInfo, err error) (Info, error) {
	if err != nil {
		return Info{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return Info{Size: info.Size(), Inode: stat.Ino, Changed: stat.Ctim.Nano()}, nil
}

func (f *osFS) Open(name string, mode Mode) (File, error) {
	flags := os.O_RDONLY
	if mode == Write {
		flags = os.O_WRONLY | os.O_CREATE | unix.O_DIRECT
	}
	file, err := os.OpenFile(filepath.Join(f.dir.Name(), name), flags, 0o600)
	if errors.Is(err, unix.EINVAL) {
		err = fmt.Errorf("%w: the data directory's file system must support O_DIRECT", err)
	}
	if err != nil {
		return nil, err
	}
	return osFile{file, int(file.Fd())}, nil
}

func (f *osFS) Remove(name string) error { return os.Remove(filepath.Join(f.dir.Name(), name)) }
func (f *osFS) SyncDir() error           { return asSyncError(f.dir.Sync()) }

func (f *osFS) List() ([]string, error) {
	entries, err := os.ReadDir(f.dir.Name())
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func (f *osFS) Space() (freeBytes, totalBytes uint64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(f.dir.Name(), &stat)
	return stat.Bavail * uint64(stat.Frsize), stat.Blocks * uint64(stat.Frsize), err
}

func (f *osFS) UsedBytes() (uint64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(f.dir.Name(), &stat)
	return (stat.Blocks - stat.Bfree) * uint64(stat.Frsize), err
}

type osFile struct {
	*os.File
	fd int
}

func (f osFile) Sync() error {
	return asSyncError(os.NewSyscallError("fdatasync "+f.Name(), unix.Fdatasync(f.fd)))
}

func (f osFile) Allocate(size int64) error {
	return os.NewSyscallError("fallocate "+f.Name(), unix.Fallocate(f.fd, 0, 0, size))
}

func (f osFile) Info() (Info, error) { return infoOf(f.Stat()) }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Evict(offset, length int64) error {
	if length == 0 { // The kernel would take that for the rest of the file.
		return nil
	}
	offset, length = wholePages(offset, length, int64(os.Getpagesize()))
	return unix.Fadvise(f.fd, offset, length, unix.FADV_DONTNEED)
}

// wholePages widens a range, because the kernel does not evict a page that it covers only in part.
func wholePages(offset, length, pageBytes int64) (start, widened int64) {
	start = offset &^ (pageBytes - 1)
	return start, (offset+length+pageBytes-1)&^(pageBytes-1) - start
}

// RoundDownToPage rounds n down to whole pages of the kernel's cache, which may be larger than blocks.
func RoundDownToPage(n int64) int64 { return n &^ int64(os.Getpagesize()-1) }
