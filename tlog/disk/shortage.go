package disk

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Resource is something that a system call can run out of, and that can be freed again.
// Heartbeats carry these numbers in three bits, and zero is what a build that names none means.
type Resource uint8

// The resources.
const (
	Space Resource = iota
	Inodes
	Quota
	Descriptors
	Memory
)

func (r Resource) String() string {
	switch r {
	case Inodes:
		return "inodes"
	case Quota:
		return "disk quota"
	case Descriptors:
		return "file descriptors"
	case Memory:
		return "memory"
	default:
		return "disk space"
	}
}

// OnDisk reports whether deleting files frees the resource.
func (r Resource) OnDisk() bool { return r <= Quota }

// ErrSync marks the failure of a sync, which must not be tried again whatever its cause.
var ErrSync = errors.New("a sync failed")

func asSyncError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrSync, err)
}

var shortages = map[syscall.Errno]Resource{
	syscall.ENOSPC: Space, syscall.EDQUOT: Quota, syscall.EMFILE: Descriptors, syscall.ENFILE: Descriptors,
	syscall.ENOMEM: Memory, syscall.ENOBUFS: Memory,
}

// Lacking returns the resource for want of which a call failed, if the call may be made again once there is some.
// The kernel has one error for blocks and for inodes, which is reported as Space.
func Lacking(err error) (_ Resource, ok bool) {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	if !isErrno || errors.Is(err, ErrSync) {
		return 0, false
	}
	resource, ok := shortages[errno]
	return resource, ok
}

// explainCommit makes an error of bbolt's fit for Lacking. bbolt returns a bare errno only from fdatasync, wraps that
// of a write in a PathError, and has only text for the failures of growing its file.
func explainCommit(err error) error {
	if err == nil {
		return nil
	}
	if _, bare := err.(syscall.Errno); bare || strings.HasPrefix(err.Error(), "file sync error") { //nolint:errorlint // a wrapped errno is not from a sync
		return fmt.Errorf("%w: %s: %w", ErrSync, TableFile, err)
	}
	for errno := range shortages {
		if text, found := strings.CutSuffix(err.Error(), errno.Error()); found && strings.HasPrefix(text, "file resize error") {
			return fmt.Errorf("%s%w", text, errno)
		}
	}
	return err
}

func (f *osFS) FreeInodes() (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(f.dir.Fd()), &stat); err != nil {
		return 0, err
	}
	if stat.Files == 0 { // The file system makes inodes as it needs them.
		return math.MaxUint64, nil
	}
	return stat.Ffree, nil
}
