package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
)

var bucket = []byte("tlogfs")

// boltTable is a Table in a bbolt file. bbolt trusts its file: it panics at a page that is not what it expects,
// and reading its map of a file that has been cut short is a SIGBUS. Both become ErrBadTable here.
type boltTable struct {
	db   *bolt.DB
	file *os.File
	// usedBytes is how much of the file bbolt is known to use.
	usedBytes atomic.Int64
	// After a panic bbolt may still hold its locks, so it is not called again.
	damage atomic.Pointer[error]
}

func openTable(path string, readOnly bool) (*boltTable, error) {
	t := &boltTable{}
	options := bolt.Options{Timeout: lockTimeout, FreelistType: bolt.FreelistMapType, ReadOnly: readOnly}
	options.OpenFile = func(name string, flags int, mode os.FileMode) (_ *os.File, err error) {
		t.file, err = os.OpenFile(name, flags, mode)
		return t.file, err
	}
	err := t.guard(func() (err error) {
		t.db, err = bolt.Open(path, 0o600, &options)
		return err
	})
	_, ofSystem := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		// The first transaction learns how much of the file is in use, which each later one checks.
		_ = t.view(func(*bolt.Bucket) error { return nil })
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrInUse
	case errors.Is(err, ErrBadTable):
	case !ofSystem && (errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) ||
		errors.Is(err, bolterrors.ErrVersionMismatch) || strings.Contains(err.Error(), "file size too small")):
		_ = t.fail(err)
	default:
		return nil, err
	}
	return t, nil
}

func (t *boltTable) fail(cause any) error {
	t.damage.CompareAndSwap(nil, new(fmt.Errorf("%w (%v)", ErrBadTable, cause)))
	return *t.damage.Load()
}

// guard calls bbolt.
func (t *boltTable) guard(call func() error) (err error) {
	if damage := t.damage.Load(); damage != nil {
		return *damage
	}
	if used := t.usedBytes.Load(); used > 0 {
		if info, err := t.file.Stat(); err == nil && info.Size() < used {
			return t.fail(fmt.Sprintf("it is cut short at %d of %d bytes", info.Size(), used))
		}
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, fault := cause.(interface{ Addr() uintptr }); fault {
			cause = "it is cut short, or cannot be read"
		}
		if cause != nil {
			err = t.fail(cause)
		}
	}()
	return call()
}

func (t *boltTable) view(read func(*bolt.Bucket) error) error {
	return t.guard(func() error {
		return t.db.View(func(tx *bolt.Tx) error {
			t.usedBytes.Store(tx.Size())
			if b := tx.Bucket(bucket); b != nil {
				return read(b)
			}
			return nil
		})
	})
}

func (t *boltTable) Get(key []byte) (value []byte, err error) {
	err = t.view(func(b *bolt.Bucket) error {
		value = bytes.Clone(b.Get(key))
		return nil
	})
	return value, err
}

func (t *boltTable) Scan(prefix []byte, visit func(key, value []byte) error) error {
	return t.view(func(b *bolt.Bucket) error {
		cursor := b.Cursor()
		for key, value := cursor.Seek(prefix); key != nil && bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
			if err := visit(key, value); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *boltTable) Commit(rows []Row) error {
	return t.guard(func() error {
		return explainCommit(t.db.Update(func(tx *bolt.Tx) error {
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
	})
}

func (t *boltTable) close() error {
	if t.damage.Load() == nil {
		return t.db.Close()
	}
	// bbolt's map of the file stays, and would keep the lock. bbolt may have closed the file already.
	_ = unix.Flock(int(t.file.Fd()), unix.LOCK_UN)
	_ = t.file.Close()
	return nil
}
