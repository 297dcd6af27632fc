package holder

import "golang.org/x/sys/unix"

// Syscall names a system call that the actor can make.
type Syscall uint8

// The calls. Nothing only waits until the actor has finished what the last daemon asked of it.
const (
	Nothing Syscall = iota
	Lstat
	// Touch sets only the mtime.
	Touch
	Mknod
	Mkdir
	Symlink
	Rename
	Unlink
	Rmdir
)

// Call is a system call on a path. From is the old path of a rename, or the target of a symlink.
type Call struct {
	Syscall    Syscall
	Path, From string
}

// numberedCall lets a daemon tell the end of its own call from that of the last daemon's.
type numberedCall struct {
	Call
	Number uint64
}

// perform drops the result, because a call is made only for the event that it raises.
func (c *Call) perform() {
	switch c.Syscall {
	case Lstat:
		_ = unix.Lstat(c.Path, new(unix.Stat_t))
	case Touch:
		_ = unix.UtimesNanoAt(unix.AT_FDCWD, c.Path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, unix.AT_SYMLINK_NOFOLLOW)
	case Mknod:
		_ = unix.Mknod(c.Path, unix.S_IFREG, 0)
	case Mkdir:
		_ = unix.Mkdir(c.Path, 0)
	case Symlink:
		_ = unix.Symlink(c.From, c.Path)
	case Rename:
		_ = unix.Rename(c.From, c.Path)
	case Unlink:
		_ = unix.Unlink(c.Path)
	case Rmdir:
		_ = unix.Rmdir(c.Path)
	}
}
