// Package disk is the small file-system interface that tlogfs needs. The same storage code runs through it on
// a real directory and on a simulated disk that can lose power.
package disk

import "errors"

// BlockBytes is the alignment of every write: its offset, length and memory.
const BlockBytes = 4096

// Mode is how a file is opened.
type Mode uint8

// A file is opened either for reading or for writing, never for both.
const (
	Read  Mode = iota
	Write      // creates the file if it is missing, and bypasses the page cache
)

// FS is one flat directory and one table. A missing file is fs.ErrNotExist and
// Lacking recognises the errors of a disk that is full in some way.
type FS interface {
	Table
	Open(name string, mode Mode) (File, error)
	Remove(name string) error
	List() ([]string, error)
	Stat(name string) (Info, error)
	// SetAside moves files to a new folder, where nothing reads or deletes them.
	SetAside(names ...string) (folder string, err error)
	// PrepareAside makes the folder for SetAllAside, and moves nothing. It returns ErrImmovable if that could not work.
	PrepareAside() error
	// SetAllAside follows PrepareAside, and sets aside the table and every file. After a crash or a failure either
	// nothing has moved, or the next mount moves the rest. Only Close may follow its success.
	SetAllAside() (folder string, err error)
	// AllAside returns a folder that SetAllAside has filled, or "" if there is none.
	AllAside() (folder string, err error)
	// Check returns ErrDisplaced if another program has removed or replaced the directory or the table.
	Check() error
	// SyncDir makes the creation and removal of files durable.
	SyncDir() error
	Space() (freeBytes, totalBytes uint64, err error)
	FreeInodes() (uint64, error)
	// UsedBytes is what all files on the disk take. The disk may reserve space that is neither used nor free.
	UsedBytes() (uint64, error)
	Close() error
}

// File is an open file. Nothing written is durable before Sync returns nil.
type File interface {
	ReadAt(p []byte, offset int64) (int, error)
	// WriteAt takes whole blocks, in memory from Aligned.
	WriteAt(p []byte, offset int64) (int, error)
	Truncate(size int64) error
	// Allocate reserves disk space without writing it.
	Allocate(size int64) error
	Sync() error
	Size() (int64, error)
	Info() (Info, error)
	// Evict makes the next read of a range come from the device.
	Evict(offset, length int64) error
	Close() error
}

// Info describes a file.
type Info struct {
	Size int64
	// Inode tells a file that is open from any other.
	Inode uint64
	// Changed grows, though not with every change, when the file is written or takes another's name. No program can set it.
	Changed int64
}

var (
	// ErrBadTable reports a table that is cut short or is not in its format.
	ErrBadTable = errors.New(TableFile + " is damaged")
	// ErrImmovable reports that files cannot be set aside by renaming them.
	ErrImmovable = errors.New("is on another file system or mount than the data directory")
	// ErrDisplaced reports that a name no longer leads to the file that was opened under it.
	ErrDisplaced = errors.New("was removed, replaced or cut short while the node ran")
)

// Table is a small sorted map whose commits are atomic and durable. Any call can return ErrBadTable.
type Table interface {
	// Get returns a copy of the value, or nil.
	Get(key []byte) ([]byte, error)
	// Scan visits the keys with a prefix in order. The slices are valid only during the call.
	Scan(prefix []byte, visit func(key, value []byte) error) error
	Commit(rows []Row) error
}

// Row is one change to a table. A nil Value deletes the key.
type Row struct{ Key, Value []byte }

// RoundUp rounds n up to whole blocks.
func RoundUp[N int | int64](n N) N { return RoundDown(n + BlockBytes - 1) }

// RoundDown rounds n down to whole blocks.
func RoundDown[N int | int64](n N) N { return n &^ (BlockBytes - 1) }
