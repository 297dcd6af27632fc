// Package fs shows an engine as a directory, through FUSE. It turns requests
// into engine calls and errors into errnos, and holds no rules of its own.
//
// The kernel is told to cache nothing, as any other node may change anything.
// Permissions are checked by the engine and not by the kernel, which would keep
// an owner from archiving a log that has no write bit.
package fs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine"
)

// Type is the mount's type in /proc/mounts.
const Type = "fuse.tlogfs"

const ioBytes = 1 << 20

// Options set up a mount.
type Options struct {
	// Source is the mount's source in /proc/mounts.
	Source     string
	AllowOther bool
	Logger     *slog.Logger
}

// Mount is a mounted engine.
type Mount struct {
	dir  string
	fs   *fileSystem
	done chan struct{}
}

// fileSystem answers the kernel.
type fileSystem struct {
	fuse.RawFileSystem
	engine   *engine.Engine
	logger   *slog.Logger
	inodes   *inodes
	handles  handles
	locks    locks
	requests requests
	notifier notifier
	measured *lru.Cache[measurement, string]

	closing atomic.Bool
	stop    chan struct{}
}

// Prepare clears away the mount of a daemon that was killed, and says why dir could not be mounted on.
func Prepare(dir string) error {
	entries, err := os.ReadDir(dir)
	for errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED) {
		if err := detach(dir); err != nil {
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
	fd, err := attach(dir, options)
	if err != nil {
		return err
	}
	return errors.Join(unix.Close(fd), detach(dir))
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

// New mounts an engine on dir, which it creates if need be.
func New(e *engine.Engine, dir string, options Options) (*Mount, error) {
	dir = Resolve(dir)
	f := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), engine: e, logger: options.Logger, inodes: newInodes(), stop: make(chan struct{})}
	f.measured, _ = lru.New[measurement, string](256) // fails only for a size below 1
	fd, err := attach(dir, options)
	if err != nil {
		return nil, err
	}
	server := newLoop(f, fd, &fuse.MountOptions{
		MaxWrite: ioBytes, MaxBackground: 128, EnableLocks: true, DisableReadDirPlus: true,
		// Without the second, the kernel asks for an attribute before every write.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_HANDLE_KILLPRIV_V2,
		Logger:            slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug),
		PanicHandler: func(cause any) fuse.Status {
			options.Logger.Error("a request hit a bug", "cause", cause, "stack", string(debug.Stack()))
			return fuse.EIO
		},
	})
	m := &Mount{dir, f, make(chan struct{})}
	go func() { server.run(); close(m.done) }()
	started := make(chan error)
	go f.runNotifier(dir, started)
	go f.requests.watch(f.stop)
	if err := <-started; err != nil {
		return nil, errors.Join(fmt.Errorf("cannot mount %s: %w", dir, err), m.Close())
	}
	e.Watch(f.notifier.add)
	return m, nil
}

// Done is closed when the kernel has let go of the mount, as after umount(8).
func (m *Mount) Done() <-chan struct{} { return m.done }

// Close unmounts, and commits what open writers have buffered. Their later writes fail.
func (m *Mount) Close() (err error) {
	f := m.fs
	f.engine.Watch(nil)
	f.closing.Store(true)
	close(f.stop) // the notifier is not waited for: it may be held up by a write that only closing the engine will end
	select {
	case <-m.done:
	default:
		if err = detach(m.dir); errors.Is(err, syscall.EINVAL) { // somebody has detached it already
			err = nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for _, h := range f.handles.all() {
		err = errors.Join(err, h.eachWriter(func(w *engine.Writer) error { return w.Sync(ctx) }))
	}
	return err
}

func (f *fileSystem) String() string { return "tlogfs" }
