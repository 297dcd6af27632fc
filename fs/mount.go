// Package fs shows a vfs.FileSystem as a directory, through FUSE. It turns requests
// into calls of that interface and errors into errnos, and holds no rules of its own.
//
// The kernel is told to cache nothing, because any other node may change anything. It does not check
// permissions either, because it would keep an owner from archiving a log that has no write bit.
//
// Each lock here is a leaf, but for that of an open directory, which is held while the directory is listed.
package fs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
)

// Type is the mount's type in /proc/mounts.
const Type = kernel.Type

// Close waits this long for what open writers have buffered.
const closeTimeout = 5 * time.Second

// Options set up a mount.
type Options struct {
	// Source is the mount's source in /proc/mounts.
	Source     string
	AllowOther bool
	Logger     *slog.Logger
}

// Mount is a mounted file system.
type Mount struct {
	dir     string
	fs      *fileSystem
	done    chan struct{}
	unwatch func()
}

// fileSystem answers the kernel. Its exported methods are those of kernel.FileSystem.
type fileSystem struct {
	fuse.RawFileSystem
	tree       vfs.FileSystem
	logger     *slog.Logger
	logFailure rate.Sometimes
	inodes     *inodes
	openers    *openers
	files      table[*file]
	dirs       table[*openDir]
	requests   requests
	notifier   *notifier
	measured   *lru.Cache[measurement, string]

	closing atomic.Bool
	stop    chan struct{}
}

// New mounts a tree on dir, which it creates if need be.
func New(tree vfs.FileSystem, dir string, options Options) (*Mount, error) {
	dir = Resolve(dir)
	f := &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), tree: tree, logger: options.Logger,
		logFailure: rate.Sometimes{Interval: time.Second}, inodes: newInodes(), openers: newOpeners(), stop: make(chan struct{}),
	}
	f.measured, _ = lru.New[measurement, string](256) // It fails only for a size below 1.
	f.notifier = newNotifier(dir, tree, f.inodes)
	fd, err := kernel.Attach(dir, options.Source, options.AllowOther)
	if err != nil {
		return nil, err
	}
	m := &Mount{dir, f, make(chan struct{}), func() {}}
	go func() {
		defer close(m.done)
		kernel.Serve(fd, f, fuseOptions(options.Logger))
	}()
	go f.requests.watch(f.stop)
	if err := kernel.GoIsolated(func(thread uint32) { f.notifier.run(thread, f.stop) }); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot mount %s: %w", dir, err), m.Close())
	}
	m.unwatch = tree.Watch(f.notifier)
	return m, nil
}

func fuseOptions(logger *slog.Logger) *fuse.MountOptions {
	return &fuse.MountOptions{
		MaxWrite: kernel.IOBytes, MaxBackground: 128, EnableLocks: true, DisableReadDirPlus: true,
		// Without CAP_HANDLE_KILLPRIV_V2 the kernel asks for an attribute before every write.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_HANDLE_KILLPRIV_V2,
		Logger:            slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
		PanicHandler: func(cause any) fuse.Status {
			logger.Error("a request hit a bug", "cause", cause, "stack", string(debug.Stack()))
			return fuse.EIO
		},
	}
}

// Done is closed when the kernel has let go of the mount, as after umount(8).
func (m *Mount) Done() <-chan struct{} { return m.done }

// Close unmounts, and commits what open writers have buffered. Their later writes fail.
func (m *Mount) Close() (err error) {
	f := m.fs
	m.unwatch()
	f.closing.Store(true)
	close(f.stop) // The notifier is not waited for, because it may be held up by a write that only closing the engine will end.
	select {
	case <-m.done:
	default:
		err = kernel.Detach(m.dir)
	}
	if errors.Is(err, syscall.EINVAL) { // Somebody has detached it already.
		err = nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, file := range f.files.all() {
		err = errors.Join(err, file.Sync(ctx))
	}
	return err
}

func (f *fileSystem) String() string { return "tlogfs" }
