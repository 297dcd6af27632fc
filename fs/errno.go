package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// errnos is the one place where errors become errnos. What is not here is EIO.
var errnos = map[errcode.Code]syscall.Errno{
	errcode.NotFound:     syscall.ENOENT,
	errcode.Exists:       syscall.EEXIST,
	errcode.NotDir:       syscall.ENOTDIR,
	errcode.IsDir:        syscall.EISDIR,
	errcode.NotEmpty:     syscall.ENOTEMPTY,
	errcode.NameTooLong:  syscall.ENAMETOOLONG,
	errcode.Loop:         syscall.ELOOP,
	errcode.Denied:       syscall.EACCES,
	errcode.NotPermitted: syscall.EPERM,
	errcode.Closed:       syscall.EPERM,
	errcode.NotAtEnd:     syscall.EPERM,
	errcode.Busy:         syscall.EBUSY,
	errcode.Already:      syscall.EALREADY,
	errcode.Invalid:      syscall.EINVAL,
	errcode.Trimmed:      syscall.ERANGE,
	errcode.Conflict:     syscall.EAGAIN,
	errcode.Deleted:      syscall.ESTALE,
	errcode.NoSpace:      syscall.ENOSPC,
	errcode.NoAttribute:  syscall.ENODATA,
	errcode.Unsupported:  syscall.EOPNOTSUPP,
	errcode.TooLarge:     syscall.E2BIG,
	errcode.TooMany:      syscall.EDQUOT,
	errcode.LockLost:     syscall.ENOLCK,
	errcode.Interrupted:  syscall.EINTR,
	errcode.ReadOnly:     syscall.EROFS,
}

// errLookAgain makes the kernel walk the path once more and repeat the request.
var errLookAgain = errcode.Deleted.New("the name has changed")

func (f *fileSystem) status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, known := errnos[errcode.From(err).Code]; known {
		return fuse.Status(errno)
	}
	f.logFailure.Do(func() { f.logger.Warn("a request failed with EIO", "error", err) })
	return fuse.EIO
}
