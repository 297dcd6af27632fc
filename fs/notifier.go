package fs

import (
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// notifier raises inotify events for appends that the kernel did not see. FUSE has no message for that, but
// setting a file's mtime through the mount raises IN_MODIFY. Its requests are known by their thread, and change nothing.
type notifier struct {
	dir    string
	tree   vfs.FileSystem
	inodes *inodes
	thread atomic.Uint32
	call   atomic.Pointer[call]
	due    notify.Signal

	mu    sync.Mutex
	grown map[tlog.ID]struct{}
}

// call is the system call that the notifier is making.
type call struct {
	path   []meta.Entry
	target *inode // which of the log's inodes the path should lead to; nil for the current one
}

func newNotifier(dir string, tree vfs.FileSystem, inodes *inodes) *notifier {
	return &notifier{dir: dir, tree: tree, inodes: inodes, due: notify.NewSignal(), grown: map[tlog.ID]struct{}{}}
}

func (n *notifier) sent(in *fuse.InHeader) bool { return in.Pid != 0 && in.Pid == n.thread.Load() }

func (n *notifier) grew(logs []tlog.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, log := range logs {
		n.grown[log] = struct{}{}
	}
	n.due.Raise()
}

func (n *notifier) takeGrown() []tlog.ID {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer clear(n.grown)
	return slices.Collect(maps.Keys(n.grown))
}

func (n *notifier) run(thread uint32, stop <-chan struct{}) {
	n.thread.Store(thread)
	for {
		select {
		case <-stop:
			return
		case <-n.due:
		}
		for _, log := range n.takeGrown() {
			select {
			case <-stop:
				return
			default:
				n.touch(log)
			}
		}
	}
}

func (n *notifier) touch(log tlog.ID) {
	path, _ := n.tree.Path(log)
	if len(path) == 0 {
		return
	}
	mtimeOnly := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}
	for _, target := range n.inodes.watchable(path[len(path)-1]) {
		n.call.Store(&call{path, target})
		_ = unix.UtimesNanoAt(unix.AT_FDCWD, filepath.Join(n.dir, meta.JoinNames(path)), mtimeOnly, unix.AT_SYMLINK_NOFOLLOW)
	}
}

// watchable returns the inodes of a log that may have a watch: the current one, and those still open for reading
// from before a trim. If the kernel knows only the log's directory, which may have one too, it returns one nil.
func (t *inodes) watchable(log meta.Entry) (targets []*inode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := t.shared[log.ID]
	for i, n := range all {
		if i == len(all)-1 || n.open > len(n.writers) {
			targets = append(targets, n)
		}
	}
	if len(all) == 0 && len(t.shared[log.Parent]) > 0 {
		return []*inode{nil}
	}
	return targets
}

func (n *notifier) lookup(in *fuse.InHeader, child string, out *fuse.EntryOut) fuse.Status {
	dir, call := n.inodes.get(in.NodeId), n.call.Load()
	i := slices.IndexFunc(call.path, func(e meta.Entry) bool { return dir != nil && e.Parent == dir.ref.ID && e.Name == child })
	if i < 0 {
		return fuse.ENOENT
	}
	n.inodes.foundByNotifier(call.path[i], call.target, out)
	return fuse.OK
}

func (t *inodes) foundByNotifier(entry meta.Entry, preferred *inode, out *fuse.EntryOut) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := preferred
	if n == nil || n.ref.ID != entry.ID || t.byID[n.id] == nil {
		n = t.currentLocked(entry.ID)
	}
	if n == nil {
		n = t.addSharedLocked(&vfs.Found{Info: meta.Info{Entry: entry}, Ref: vfs.Ref{ID: entry.ID}})
	}
	n.answerLocked(out)
}

func (n *notifier) attr(in *fuse.InHeader, out *fuse.AttrOut) fuse.Status {
	t := n.inodes
	t.mu.Lock()
	defer t.mu.Unlock()
	inode := t.byID[in.NodeId]
	if inode == nil {
		return fuse.ENOENT
	}
	out.Attr = inode.attr
	return fuse.OK
}
