package fs

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/holder"
	"github.com/tlogfs/tlogfs/tlog"
)

// The notifier makes the system call that would have caused an event. Its requests are known by their thread. They change
// nothing, and are answered as if the change were still to come. Nobody else sees that, because the kernel caches no name.

// sizeTimeout bounds how long one log without a quorum holds up the events of others.
const sizeTimeout = 500 * time.Millisecond

// act is the system call that the notifier is making.
type act struct {
	// exist is every name that its lookups find.
	exist []meta.Entry
	// subject is the file that it is about, and inode which of that file's inodes it leads to; nil for the current one.
	subject meta.Entry
	inode   *inode
}

func subjectOf(change *meta.NameChange) meta.Entry {
	if len(change.Before) > 0 {
		return change.Before[len(change.Before)-1]
	}
	return change.After[len(change.After)-1]
}

func (n *notifier) pathTo(entries []meta.Entry) string {
	return filepath.Join(n.dir, meta.JoinNames(entries))
}

// watchable returns the inodes of a file that may have a watch. If the kernel knows only one of some directories, which may have one too, it returns one nil.
func (n *notifier) watchable(file tlog.ID, dirs ...tlog.ID) []*inode {
	all := n.inodes.sharedOf(file)
	if len(all) == 0 && slices.ContainsFunc(dirs, func(dir tlog.ID) bool { return len(n.inodes.sharedOf(dir)) > 0 }) {
		return []*inode{nil}
	}
	return all
}

// touch raises IN_MODIFY, which setting only the mtime does.
func (n *notifier) touch(log tlog.ID) {
	path, _ := n.tree.Path(log)
	if len(path) == 0 {
		return
	}
	subject := path[len(path)-1]
	targets := n.watchable(log, subject.Parent)
	n.learnSize(log, targets)
	for _, target := range targets {
		n.act.Store(&act{path, subject, target})
		n.keeper.act(holder.Call{Syscall: holder.Touch, Path: n.pathTo(path)})
	}
}

// learnSize lets the kernel have a log's new size with the event, because sendfile(2) stops at the size that it has.
func (n *notifier) learnSize(log tlog.ID, targets []*inode) {
	if !n.inodes.hasReaders(log) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), sizeTimeout)
	defer cancel()
	info, err := n.tree.Stat(ctx, vfs.Ref{ID: log})
	for _, target := range targets {
		if target != nil {
			_, _ = n.inodes.update(target, &info, err) // The event is raised with the old size if there is no new one.
		}
	}
}

func (n *notifier) lookUp(dir tlog.ID) {
	if path, _ := n.tree.Path(dir); len(path) > 0 {
		n.act.Store(&act{exist: path})
		n.keeper.act(holder.Call{Syscall: holder.Lstat, Path: n.pathTo(path)})
	}
}

// inCurrentDir returns a path with its directories as they are named now, since to look up an old name would move a directory back.
func (n *notifier) inCurrentDir(path []meta.Entry) []meta.Entry {
	if len(path) == 0 {
		return nil
	}
	last := path[len(path)-1]
	if dir, _ := n.tree.Path(last.Parent); len(dir) > 0 {
		return append(dir, last)
	}
	return path
}

func (n *notifier) replay(change meta.NameChange) {
	subject := subjectOf(&change)
	before, after := n.inCurrentDir(change.Before), n.inCurrentDir(change.After)
	exist := before
	if len(after) > 0 {
		exist = slices.Concat(before, after[:len(after)-1])
	}
	targets := n.watchable(subject.ID, lastName(before).Dir, lastName(after).Dir)
	if len(before) == 0 && len(targets) > 1 {
		targets = targets[len(targets)-1:]
	}
	if replaced := n.inodes.sharedOf(change.Replaced); len(replaced) > 0 {
		victim := after[len(after)-1]
		victim.ID = change.Replaced
		exist = append(exist, victim)
		if len(targets) == 0 {
			targets = []*inode{nil}
		}
	}
	for _, target := range targets {
		n.act.Store(&act{exist, subject, target})
		n.keeper.act(n.callFor(subject, before, after))
	}
	n.inodes.announce(&change)
}

func (n *notifier) callFor(subject meta.Entry, before, after []meta.Entry) holder.Call {
	switch {
	case len(before) > 0 && len(after) > 0:
		return holder.Call{Syscall: holder.Rename, From: n.pathTo(before), Path: n.pathTo(after)}
	case len(before) > 0 && subject.Kind == meta.Directory:
		return holder.Call{Syscall: holder.Rmdir, Path: n.pathTo(before)}
	case len(before) > 0:
		return holder.Call{Syscall: holder.Unlink, Path: n.pathTo(before)}
	case subject.Kind == meta.Directory:
		return holder.Call{Syscall: holder.Mkdir, Path: n.pathTo(after)}
	case subject.Kind == meta.Symlink:
		return holder.Call{Syscall: holder.Symlink, From: subject.Target, Path: n.pathTo(after)}
	}
	return holder.Call{Syscall: holder.Mknod, Path: n.pathTo(after)}
}

func (n *notifier) sent(in *fuse.InHeader) bool {
	return in.Pid != 0 && in.Pid == n.keeper.actorThread.Load()
}

func (n *notifier) lookup(in *fuse.InHeader, child string, out *fuse.EntryOut) fuse.Status {
	dir, act := n.inodes.get(in.NodeId), n.act.Load()
	if act == nil { // The last daemon asked for this call.
		return fuse.EIO
	}
	i := slices.IndexFunc(act.exist, func(e meta.Entry) bool { return dir != nil && e.Parent == dir.ref.ID && e.Name == child })
	if i < 0 {
		return fuse.ENOENT
	}
	n.inodes.foundByNotifier(act.exist[i], act.inode, out)
	return fuse.OK
}

func (n *notifier) created(out *fuse.EntryOut) fuse.Status {
	act := n.act.Load()
	if act == nil {
		return fuse.EIO
	}
	n.inodes.foundByNotifier(act.subject, act.inode, out)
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
		n = t.addLocked(&vfs.Found{Info: meta.Info{Entry: entry}, Ref: vfs.Ref{ID: entry.ID}}, true)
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
