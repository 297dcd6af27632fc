package strays

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/tlog"
)

// entry is a name in or below the bare directory. It is reached by descriptor, because its path leads into the mount,
// and so that no symlink is followed.
type entry struct {
	unix.Statx_t
	parent *os.File
	name   string
}

// identity tells a file from a later one of the same name.
type identity struct {
	path  string
	inode uint64
	born  unix.StatxTimestamp
}

// eachName lists a directory a part at a time, and stops at the first error.
func eachName(dir *os.File, visit func(name string) error) error {
	listing, err := (&entry{parent: dir, name: "."}).open(unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer listing.Close()
	for {
		names, err := listing.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}

func statEntry(parent *os.File, name string) (*entry, error) {
	e := &entry{parent: parent, name: name}
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
	return e, os.NewSyscallError("statx", unix.Statx(int(parent.Fd()), name, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &e.Statx_t))
}

func timeOf(t unix.StatxTimestamp) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }

// birth returns when the file was made, if its file system records that.
func (e *entry) birth() (_ time.Time, known bool) {
	return timeOf(e.Btime), e.Mask&unix.STATX_BTIME != 0
}

func (e *entry) isDirectory() bool { return e.Mode&unix.S_IFMT == unix.S_IFDIR }

// isMountPoint also compares devices, because kernels before 5.8 lack the attribute.
func (e *entry) isMountPoint() bool {
	parent, err := statEntry(e.parent, ".")
	otherDevice := err != nil || parent.Dev_major != e.Dev_major || parent.Dev_minor != e.Dev_minor
	return e.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || e.isDirectory() && otherDevice
}

// open does not block, even if a pipe has taken the name.
func (e *entry) open(flags int) (*os.File, error) {
	fd, err := unix.Openat(int(e.parent.Fd()), e.name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open", err)
	}
	file := os.NewFile(uintptr(fd), e.name)
	if e.Ino != 0 && !e.describes(fd, "") {
		file.Close()
		return nil, errReplaced
	}
	return file, nil
}

var errReplaced = errors.New("another file has just taken its name")

// describes reports whether a name in a directory, or with no name the descriptor itself, is still this file.
func (e *entry) describes(fd int, name string) bool {
	var now unix.Stat_t
	err := unix.Fstatat(fd, name, &now, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
	return err == nil && now.Ino == e.Ino
}

func (e *entry) target() (string, error) {
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(e.parent.Fd()), e.name, buffer)
	return string(buffer[:max(n, 0)]), os.NewSyscallError("readlink", err)
}

// remove deletes the name, from a protected directory too.
func (e *entry) remove() (err error) {
	if !e.describes(int(e.parent.Fd()), e.name) {
		return errReplaced
	}
	if isProtected(e.parent) {
		if err := setProtected(e.parent, false); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, setProtected(e.parent, true)) }()
	}
	flags := 0
	if e.isDirectory() {
		flags = unix.AT_REMOVEDIR
	}
	return os.NewSyscallError("unlink", unix.Unlinkat(int(e.parent.Fd()), e.name, flags))
}

// stray is an open regular file.
type stray struct {
	*entry
	file *os.File
	path string
	// dir is where its log belongs, and treeDir is the path of that.
	dir     tlog.ID
	treeDir string
	// log is nil until its log has been found or made.
	log *logCopy
}

var errWriters = errors.New("a process is still writing to it")

// excludeWriters takes a read lease. The kernel grants one only while nobody has the file open for writing, and then
// makes such an open wait.
func (s *stray) excludeWriters() error {
	switch _, err := unix.FcntlInt(s.file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); {
	case errors.Is(err, unix.EAGAIN):
		return errWriters
	case err != nil:
		return fmt.Errorf("the kernel does not tell this user whether a process has it open: %w", err)
	}
	return nil
}

// writerWaits reports whether anyone has tried to open the file for writing since excludeWriters.
func (s *stray) writerWaits() bool {
	lease, err := unix.FcntlInt(s.file.Fd(), unix.F_GETLEASE, 0)
	return err != nil || lease != unix.F_RDLCK
}

func (s *stray) admitWriters() error {
	_, err := unix.FcntlInt(s.file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return os.NewSyscallError("release the lease", err)
}

// Exist reports whether a bare directory holds anything.
func Exist(bare *os.File) bool {
	return errors.Is(eachName(bare, func(string) error { return os.ErrExist }), os.ErrExist)
}
