package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
)

// ErrInUse reports a data directory that another process has open.
var ErrInUse = errors.New("in use by another tlogfs process")

// TableFile is the name of the bbolt file in a data directory.
const TableFile = "state.db"

// FilesDir is the name of the directory that has the segments and the journal.
const FilesDir = "logs"

var bucket = []byte("tlogfs")

type osFS struct {
	dir *os.File
	db  *bolt.DB
}

// OpenDir opens a data directory, creating it if need be, and locks it.
func OpenDir(path string) (FS, error) {
	files := filepath.Join(path, FilesDir)
	// Only the data directory is private. A mount point may share the directories above it.
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(path)), 0o755); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(files, 0o700); err != nil {
		return nil, err
	}
	db, err := bolt.Open(filepath.Join(path, TableFile), 0o600, &bolt.Options{
		Timeout:      time.Second, // long enough for a killed daemon to exit and release the lock
		FreelistType: bolt.FreelistMapType,
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = ErrInUse
	}
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", path, err)
	}
	dir, err := os.Open(files)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	f := &osFS{dir, db}
	// The new directories must be durable, or a power loss would take every file in them.
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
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
func (f *osFS) SyncDir() error           { return f.dir.Sync() }
func (f *osFS) Close() error             { return errors.Join(f.db.Close(), f.dir.Close()) }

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

func (f *osFS) Get(key []byte) (value []byte, err error) {
	err = f.db.View(func(tx *bolt.Tx) error {
		if b := tx.Bucket(bucket); b != nil {
			value = bytes.Clone(b.Get(key))
		}
		return nil
	})
	return value, err
}

func (f *osFS) Scan(prefix []byte, visit func(key, value []byte) error) error {
	return f.db.View(func(tx *bolt.Tx) error {
		b := tx.Bucket(bucket)
		if b == nil {
			return nil
		}
		cursor := b.Cursor()
		for key, value := cursor.Seek(prefix); key != nil && bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
			if err := visit(key, value); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *osFS) Commit(rows []Row) error {
	return explainCommit(f.db.Update(func(tx *bolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(bucket)
		for i := 0; err == nil && i < len(rows); i++ {
			if rows[i].Value == nil {
				err = b.Delete(rows[i].Key)
			} else {
				err = b.Put(rows[i].Key, rows[i].Value)
			}
		}
		return err
	}))
}

type osFile struct {
	*os.File
	fd int
}

func (f osFile) Sync() error {
	return os.NewSyscallError("fdatasync "+f.Name(), unix.Fdatasync(f.fd))
}

func (f osFile) Allocate(size int64) error {
	return os.NewSyscallError("fallocate "+f.Name(), unix.Fallocate(f.fd, 0, 0, size))
}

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
