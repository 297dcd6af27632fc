package fs

import (
	"context"
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/vfs"
)

var (
	lockTypes = map[uint32]vfs.LockType{syscall.F_UNLCK: vfs.Unlocked, syscall.F_RDLCK: vfs.Shared, syscall.F_WRLCK: vfs.Exclusive}
	lockCodes = [...]uint32{vfs.Unlocked: syscall.F_UNLCK, vfs.Shared: syscall.F_RDLCK, vfs.Exclusive: syscall.F_WRLCK}
)

func lockOf(in *fuse.LkIn) vfs.Lock {
	return vfs.Lock{Owner: in.Owner, Fcntl: in.LkFlags&fuse.FUSE_LK_FLOCK == 0, Type: lockTypes[in.Lk.Typ]}
}

func (f *fileSystem) GetLk(interrupt <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return f.onFile(interrupt, &in.InHeader, in.Fh, func(r *request, file *file) error {
		blocker, err := file.Blocker(r, lockOf(in))
		out.Lk = fuse.FileLock{End: math.MaxInt64, Typ: lockCodes[blocker]}
		return err
	})
}

func (f *fileSystem) SetLk(interrupt <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.setLock(interrupt, in, false)
}

func (f *fileSystem) SetLkw(interrupt <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.setLock(interrupt, in, true)
}

func (f *fileSystem) setLock(interrupt <-chan struct{}, in *fuse.LkIn, wait bool) fuse.Status {
	return f.onFile(interrupt, &in.InHeader, in.Fh, func(r *request, file *file) error {
		var waiting context.Context
		if wait {
			waiting = r.untilSignal()
		}
		return file.SetLock(r, waiting, lockOf(in))
	})
}
