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
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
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

	closing atomic.Bool
	stop    chan struct{}
	workers sync.WaitGroup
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

// detach unmounts at once, even while files are open.
func detach(dir string) error {
	if os.Geteuid() == 0 {
		return unix.Unmount(dir, unix.MNT_DETACH)
	}
	if output, err := exec.CommandContext(context.Background(), "fusermount3", "-uz", "--", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// New mounts an engine on dir, which it creates if need be.
func New(e *engine.Engine, dir string, options Options) (*Mount, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	dir = Resolve(dir)
	f := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), engine: e, logger: options.Logger, inodes: newInodes(), stop: make(chan struct{})}
	server, err := fuse.NewServer(f, dir, &fuse.MountOptions{
		Name: "tlogfs", FsName: options.Source, AllowOther: options.AllowOther, DirectMountStrict: os.Geteuid() == 0,
		MaxWrite: ioBytes, MaxBackground: 128, EnableLocks: true, DisableReadDirPlus: true, DisableSplice: true,
		// Each write under way holds a whole buffer of the library's.
		MaxInflightRequestBytes: 512 * ioBytes,
		// Without the second, the kernel asks for an attribute before every write.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_HANDLE_KILLPRIV_V2,
		Logger:            slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot mount %s: %w", dir, err)
	}
	m := &Mount{dir, f, make(chan struct{})}
	go func() { server.Serve(); close(m.done) }()
	// WaitMount opens a file in the mount, so it too must run on the notifier's thread.
	started := make(chan error)
	f.workers.Go(func() { f.runNotifier(dir, server.WaitMount, started) })
	f.workers.Go(func() { f.requests.watch(f.stop) })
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
	close(f.stop)
	f.workers.Wait()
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
