// Package fs shows a vfs.FileSystem as a directory, through FUSE. It turns requests
// into calls of that interface and errors into errnos, and holds no rules of its own.
//
// The kernel is told to cache nothing, because any other node may change anything. It does not check
// permissions either, because it would keep an owner from archiving a log that has no write bit.
//
// A mount outlives the process that serves it, and the next one takes it over with all that is open. See ledger.go.
//
// Each lock here is a leaf, apart from shared memory's own. That of an open directory is held while the directory is listed.
package fs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/holder"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// Type is the mount's type in /proc/mounts.
const Type = kernel.Type

const (
	// Close and Suspend wait this long for what open writers have buffered.
	closeTimeout = 5 * time.Second
	// Suspend waits this long for the requests under way, and leaves the rest to the next daemon.
	pauseTimeout = time.Second
)

// Options set up a mount. A mount is taken over only with the same Server, Cluster and AllowOther, and the same root.
type Options struct {
	// Source is the mount's source in /proc/mounts.
	Source string
	// Server says who serves the mount, in words that can follow "served by".
	Server string
	// Cluster is the id of the tree's cluster.
	Cluster    string
	AllowOther bool
	NoExec     bool
	// MayHideFiles admits a mount point that is not empty. Mount.Bare leads to its files.
	MayHideFiles bool
	// Timeout is how long a caller waits while the mount has no daemon, before it gets EIO. 0 waits for ever.
	Timeout time.Duration
	// HoldCommand is the arguments that make this program call Hold. The mount point is added to them.
	HoldCommand []string
	Logger      *slog.Logger
}

func (o *Options) kernelOptions() kernel.Options {
	return kernel.Options{Source: o.Source, AllowOther: o.AllowOther, NoExec: o.NoExec}
}

func (o *Options) holderConfig(dir string, device uint64) *holder.Config {
	terms := holder.Terms{Server: o.Server, AllowOther: o.AllowOther, Cluster: o.Cluster}
	return &holder.Config{Dir: dir, Device: device, Terms: terms, Timeout: o.Timeout, Command: o.HoldCommand}
}

// Mount is a mounted file system. The process must exit after Close or Suspend.
type Mount struct {
	dir     string
	device  uint64
	bare    *os.File
	fs      *fileSystem
	stop    context.CancelFunc
	unwatch func()
}

// fileSystem answers the kernel. Its exported methods are those of kernel.FileSystem.
type fileSystem struct {
	fuse.RawFileSystem
	tree       vfs.FileSystem
	logger     *slog.Logger
	logFailure rate.Sometimes
	loop       *kernel.Loop
	ledger     *ledger
	keeper     *keeper
	inodes     *inodes
	openers    *openers
	files      table[*file]
	dirs       table[*openDir]
	requests   requests
	notifier   *notifier
	measured   *lru.Cache[measurement, string]

	// atStake is ownersAtStake as of the takeover.
	atStake map[uint64]bool
	closing atomic.Bool
}

// connection is a mount's device and shared memory. link is nil if the mount is new, and so has no holder yet.
type connection struct {
	config *holder.Config
	holder.Held
	link *holder.Link
}

func connect(tree vfs.FileSystem, dir string, options Options) (c connection, err error) {
	device, mounted := deviceAt(dir)
	c.config = options.holderConfig(dir, device)
	c.config.Terms.Root = uint64(tree.Root())
	if mounted {
		if c.link, c.Held, err = holder.TakeOver(c.config); err == nil {
			return c, nil
		}
		if !errors.Is(err, holder.ErrNoHolder) || !isDead(dir) {
			return c, takeoverError(dir, err)
		}
	}
	if c.Memory, err = shm.Create(); err != nil {
		return c, err
	}
	c.Device, c.Bare, err = mountAfresh(dir, options)
	c.config.Device, _ = deviceAt(dir)
	return c, err
}

// New takes over the mount at dir, or mounts a tree there. It creates dir if need be.
func New(tree vfs.FileSystem, dir string, options Options) (_ *Mount, err error) {
	dir = Resolve(dir)
	c, err := connect(tree, dir, options)
	if err != nil {
		return nil, err
	}
	takesOver := c.link != nil
	defer func() {
		if err != nil && !takesOver {
			err = errors.Join(fmt.Errorf("cannot mount %s: %w", dir, err), unix.Close(c.Device), kernel.Detach(dir))
		}
	}()
	memory, left, err := shm.Open(c.Memory)
	if err != nil {
		return nil, err
	}
	f := newFileSystem(tree, c, newLedger(memory, left[shm.Mount]), options.Logger)
	backlog := kernel.Inherit(c.Device, memory, left[shm.Request])
	files, err := f.restore(left, backlog)
	if err != nil {
		return nil, err
	}
	if !takesOver {
		f.ledger.record.root.Attr = f.inodes.get(fuse.FUSE_ROOT_ID).attr
		f.ledger.record.space = statfsOf(vfs.Space{})
		if c.link, err = f.keeper.start(); err != nil {
			return nil, fmt.Errorf("cannot start the process that holds it: %w", err)
		}
	}
	f.keeper.adopt(c.link)

	ctx, stop := context.WithCancel(context.Background())
	m := &Mount{dir: dir, device: c.config.Device, bare: c.Bare, fs: f, stop: stop, unwatch: tree.Watch(f.notifier)}
	if takesOver {
		options.Logger.Info("took the mount over", "dir", dir, "open_files", len(files))
		go f.resumeAll(ctx, files)
		go f.notifier.catchUp(ctx, f.inodes.announced())
	}
	f.loop.Start(left[shm.Init], backlog)
	go f.keeper.run(ctx)
	go f.requests.watch(ctx.Done())
	go f.notifier.run(ctx)
	return m, nil
}

func newFileSystem(tree vfs.FileSystem, c connection, ledger *ledger, logger *slog.Logger) *fileSystem {
	f := &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), tree: tree, logger: logger, logFailure: rate.Sometimes{Interval: time.Second},
		ledger: ledger, inodes: newInodes(ledger), openers: newOpeners(ledger.noteBounce),
	}
	f.measured, _ = lru.New[measurement, string](256) // It fails only for a size below 1.
	f.keeper = &keeper{start: func() (*holder.Link, error) { return holder.Start(c.config, c.Held) }, logger: logger, gone: make(chan struct{})}
	f.notifier = newNotifier(c.config.Dir, tree, f.inodes, f.keeper)
	f.loop = kernel.NewLoop(c.Device, ledger.Memory, f, fuseOptions(logger))
	return f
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
func (m *Mount) Done() <-chan struct{} { return m.fs.loop.Ended() }

// Bare returns the directory that the mount hides. It must not be closed.
func (m *Mount) Bare() *os.File { return m.bare }

// IsAttached reports whether the mount is at its mount point. After Done it says that the mount was aborted, and not removed.
func (m *Mount) IsAttached() bool {
	device, mounted := deviceAt(m.dir)
	return mounted && device == m.device
}

// Suspend commits what open writers have buffered, and leaves the mount to the next daemon. Callers wait for that one.
func (m *Mount) Suspend() {
	f := m.fs
	pausing, cancel := context.WithTimeout(context.Background(), pauseTimeout)
	defer cancel()
	f.loop.Pause(pausing)
	m.unwatch()
	m.stop()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, file := range f.files.all() {
		if file.resumed.Load() {
			file.Drain(ctx, true) // A failure is kept for the handle's next call.
			f.saveProgress(file)
		}
	}
	f.loop.Freeze()
}

// Close ends the mount for good, and commits what open writers have buffered. Their later writes fail.
// A mount that has been aborted is left in place, so that nobody writes to the bare directory.
func (m *Mount) Close() (err error) {
	f := m.fs
	m.unwatch()
	f.closing.Store(true)
	m.stop() // The notifier is not waited for, because it may be held up by a write that only closing the engine will end.
	select {
	case <-m.Done():
	default:
		if m.IsAttached() {
			err = kernel.Detach(m.dir)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, file := range f.files.all() {
		if file.writes {
			err = errors.Join(err, f.sync(ctx, file))
		}
	}
	f.keeper.dismiss(ctx)
	return err
}

func (f *fileSystem) sync(ctx context.Context, file *file) error {
	if err := f.resume(ctx, file); err != nil {
		return err
	}
	return file.Sync(ctx)
}

func (f *fileSystem) String() string { return "tlogfs" }
