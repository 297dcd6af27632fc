package fs

import (
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/catalog"
)

// notifier raises inotify events for appends that the kernel did not see. FUSE
// has no message for that, but setting a file's mtime through the mount fires
// IN_MODIFY. Its requests are known by their thread, and change nothing.
type notifier struct {
	thread atomic.Uint32
	target atomic.Pointer[inode] // which of a log's inodes the next lookup should find
	wake   chan struct{}

	mu    sync.Mutex
	grown map[engine.ID]struct{}
}

func (n *notifier) sent(in *fuse.InHeader) bool { return in.Pid != 0 && in.Pid == n.thread.Load() }

func (n *notifier) add(logs []engine.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, log := range logs {
		n.grown[log] = struct{}{}
	}
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// isolateThread gives this goroutine a thread with a descriptor table of its
// own, holding only what the Go runtime needs. A thread that waits for its own
// mount cannot be killed, and if it shared the FUSE descriptor it would keep
// that open after kill -9, and so wait for ever.
func isolateThread() error {
	runtime.LockOSThread() // and never unlock it, so that the thread ends with the goroutine
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return err
	}
	const dir = "/proc/thread-self/fd"
	// The os package would offer the descriptor to the runtime's poller, which knows the shared table only.
	listing, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(listing)
	var names []string
	for buffer := make([]byte, 4096); ; {
		n, err := unix.ReadDirent(listing, buffer)
		if err != nil {
			return err
		}
		if _, _, names = unix.ParseDirent(buffer[:n], -1, names); n == 0 {
			break
		}
	}
	for _, name := range names {
		target, _ := os.Readlink(filepath.Join(dir, name))
		if fd, _ := strconv.Atoi(name); fd > 2 && fd != listing && !strings.HasPrefix(target, "anon_inode:[event") {
			_ = unix.Close(fd)
		}
	}
	return nil
}

func (f *fileSystem) runNotifier(dir string, started chan<- error) {
	n := &f.notifier
	n.wake, n.grown = make(chan struct{}, 1), map[engine.ID]struct{}{}
	if unix.Gettid() == unix.Getpid() {
		// /proc/self shows the main thread's descriptors, and Go cannot end that thread. Holding it sends the work to another.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var other sync.WaitGroup
		other.Go(func() { f.runNotifier(dir, started) })
		other.Wait()
		return
	}
	err := isolateThread()
	n.thread.Store(uint32(unix.Gettid()))
	for started <- err; err == nil; {
		select {
		case <-f.stop:
			return
		case <-n.wake:
		}
		n.mu.Lock()
		logs := slices.Collect(maps.Keys(n.grown))
		clear(n.grown)
		n.mu.Unlock()
		for _, log := range logs {
			f.touch(dir, log)
		}
	}
}

func (f *fileSystem) touch(dir string, log engine.ID) {
	path, parent, ok := f.engine.Path(log)
	var targets []*inode
	f.inodes.with(func() {
		// A watch is on an inode that the kernel knows: the directory's, the current one, or one that is still open from before a trim.
		all := f.inodes.shared[log]
		for i, n := range all {
			if i == len(all)-1 || n.handles > len(n.writing) {
				targets = append(targets, n)
			}
		}
		if len(all) == 0 && len(f.inodes.shared[parent]) > 0 {
			targets = append(targets, nil)
		}
	})
	for _, n := range targets {
		if f.notifier.target.Store(n); ok && !f.closing.Load() {
			// If the log has just been renamed, this event is lost and the next is not.
			_ = unix.UtimesNanoAt(unix.AT_FDCWD, filepath.Join(dir, path), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, unix.AT_SYMLINK_NOFOLLOW)
		}
	}
}

func (f *fileSystem) lookupForNotifier(in *fuse.InHeader, child string, out *fuse.EntryOut) fuse.Status {
	dir := f.inodes.get(in.NodeId)
	if dir == nil {
		return fuse.ENOENT
	}
	entry, err := f.engine.LookupLocal(engine.Caller{}, dir.file, child)
	if err != nil || entry.Kind == catalog.Symlink {
		return fuse.ENOENT
	}
	t := f.inodes
	t.mu.Lock()
	defer t.mu.Unlock()
	n := f.notifier.target.Load()
	if n == nil || n.file != entry.ID || t.byID[n.id] == nil {
		n = t.currentLocked(entry.ID)
	}
	if n == nil {
		n = t.addLocked(entry)
		t.shared[n.file] = append(t.shared[n.file], n)
	}
	n.answerLocked(out)
	return fuse.OK
}

func (f *fileSystem) attrForNotifier(in *fuse.InHeader, out *fuse.AttrOut) fuse.Status {
	n := f.inodes.get(in.NodeId)
	if n == nil {
		return fuse.ENOENT
	}
	f.inodes.with(func() { out.Attr = n.attr })
	return fuse.OK
}
