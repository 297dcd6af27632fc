package fs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/fs/internal/kernel"
)

// Prepare clears away the mount of a daemon that was killed, and says why dir could not be mounted on.
func Prepare(dir string) error {
	entries, err := os.ReadDir(dir)
	for errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED) {
		if err := kernel.Detach(dir); err != nil {
			return fmt.Errorf("cannot detach the dead mount at %s: %w", dir, err)
		}
		entries, err = os.ReadDir(dir)
	}
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(Type))
	for _, m := range mounts {
		if m.Mountpoint == Resolve(dir) {
			return fmt.Errorf("mount point %s is in use by another tlogfs process", dir)
		}
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("mount point: %w", err)
	}
	if len(entries) > 0 {
		return fmt.Errorf("mount point %s holds files, which the mount would hide", dir)
	}
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("cannot use FUSE: /dev/fuse: %w (load the fuse module, or give the container the device)", err)
	}
	if _, err := exec.LookPath("fusermount3"); err != nil && os.Geteuid() != 0 {
		return fmt.Errorf("only root can mount without the fuse3 package: %w", err)
	}
	return nil
}

// Try mounts and unmounts, which is the only way to learn whether that is permitted. It leaves nothing behind.
func Try(dir string, options Options) error {
	dir = Resolve(dir)
	var missing []string
	for above := dir; errors.Is(unix.Access(above, unix.F_OK), os.ErrNotExist); above = filepath.Dir(above) {
		missing = append(missing, above)
	}
	defer func() {
		for _, made := range missing {
			_ = os.Remove(made)
		}
	}()
	fd, err := kernel.Attach(dir, options.Source, options.AllowOther)
	if err != nil {
		return err
	}
	return errors.Join(unix.Close(fd), kernel.Detach(dir))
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
