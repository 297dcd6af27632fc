package fs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/fs/internal/holder"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
)

// Prepare says why New would fail, as far as that is known before there is a tree. It changes nothing at the mount
// point. Options.Cluster may be empty. Call it before the process writes anything, because its output may be on the mount.
func Prepare(dir string, options Options) error {
	dir = Resolve(dir)
	if device, mounted := deviceAt(dir); mounted {
		err := holder.Check(options.holderConfig(dir, device))
		if err == nil {
			return dropInherited(device)
		}
		if !errors.Is(err, holder.ErrNoHolder) || !isDead(dir) {
			return takeoverError(dir, err)
		}
	}
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("cannot use FUSE: /dev/fuse: %w (load the fuse module, or give the container the device)", err)
	}
	if _, err := exec.LookPath("fusermount3"); err != nil && os.Geteuid() != 0 {
		return fmt.Errorf("only root can mount without the fuse3 package: %w", err)
	}
	if isDead(dir) { // It stays until New, so that nobody writes to the bare directory meanwhile.
		return nil
	}
	if err := checkEmpty(dir, options); err != nil {
		return err
	}
	return try(dir, options)
}

func takeoverError(dir string, err error) error {
	if errors.Is(err, holder.ErrNoHolder) {
		return fmt.Errorf("mount point %s is in use by another tlogfs process, of another user, network namespace or release", dir)
	}
	return fmt.Errorf("mount point %s: %w", dir, err)
}

// deviceAt returns the device number of the tlogfs mount at dir. It makes no request of the mount.
func deviceAt(dir string) (device uint64, mounted bool) {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(Type)) // With no /proc there is no mount to find.
	for _, m := range slices.Backward(mounts) {
		if m.Mountpoint == dir {
			return unix.Mkdev(uint32(m.Major), uint32(m.Minor)), true
		}
	}
	return 0, false
}

// isDead reports whether dir is a FUSE mount whose device nobody has open.
func isDead(dir string) bool {
	err := unix.Statfs(dir, new(unix.Statfs_t))
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

func checkEmpty(dir string, options Options) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("mount point: %w", err)
	}
	if len(entries) > 0 && !options.MayHideFiles {
		return fmt.Errorf("mount point %s holds files, which the mount would hide", dir)
	}
	return nil
}

// dropInherited points this process's descriptors on a mount at /dev/null. A daemon that had a file
// open on its own mount could never exit, because it would wait for itself to answer the close.
func dropInherited(device uint64) error {
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	for _, entry := range descriptors {
		fd, _ := strconv.Atoi(entry.Name())
		var file unix.Statx_t
		if unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &file) == nil && unix.Mkdev(file.Dev_major, file.Dev_minor) == device {
			err = errors.Join(err, unix.Dup3(int(null.Fd()), fd, 0))
		}
	}
	return err
}

// try mounts and unmounts, which is the only way to learn whether that is permitted. It leaves nothing behind.
func try(dir string, options Options) error {
	var missing []string
	for above := dir; errors.Is(unix.Access(above, unix.F_OK), os.ErrNotExist); above = filepath.Dir(above) {
		missing = append(missing, above)
	}
	defer func() {
		for _, made := range missing {
			_ = os.Remove(made)
		}
	}()
	fd, err := kernel.Attach(dir, options.kernelOptions())
	if err != nil {
		return err
	}
	return errors.Join(unix.Close(fd), kernel.Detach(dir))
}

// mountAfresh mounts dir, in the place of any dead mount, and returns the device and the directory that it hides.
func mountAfresh(dir string, options Options) (fd int, bare *os.File, err error) {
	for isDead(dir) {
		if err := kernel.Detach(dir); err != nil {
			return 0, nil, fmt.Errorf("cannot detach the dead mount at %s: %w", dir, err)
		}
	}
	if err := checkEmpty(dir, options); err != nil {
		return 0, nil, err
	}
	if err = os.MkdirAll(dir, 0o755); err == nil {
		bare, err = os.Open(dir)
	}
	if err != nil {
		return 0, nil, fmt.Errorf("cannot mount %s: %w", dir, err)
	}
	fd, err = kernel.Attach(dir, options.kernelOptions())
	return fd, bare, err
}

// Resolve returns a path as an absolute one without symlinks, even if its end does not exist yet.
func Resolve(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(Resolve(dir), filepath.Base(path))
	}
	return path
}
