package fs

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/holder"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// maxQueuedChanges is the kernel's default bound on a watcher's own queue. Changes past it raise no event.
const maxQueuedChanges = 16384

// notifier raises inotify events for what the kernel did not see. FUSE has no message
// for that, so a thread of the holder acts each change out through the mount; see replay.go.
type notifier struct {
	dir    string
	tree   vfs.FileSystem
	inodes *inodes
	keeper *keeper
	act    atomic.Pointer[act]
	due    notify.Signal

	mu      sync.Mutex
	pending events
	// underWay is the changes of names that the kernel has asked for, and will raise the events for if they succeed.
	underWay map[*ownChange]struct{}
}

// events is what is to be acted out.
type events struct {
	changes                     []meta.NameChange
	missed                      [][]meta.NameChange
	grown, detached, unreported map[tlog.ID]struct{}
}

func newEvents() events {
	return events{grown: map[tlog.ID]struct{}{}, detached: map[tlog.ID]struct{}{}, unreported: map[tlog.ID]struct{}{}}
}

type ownChange struct {
	from, to meta.Name
	seen     *meta.NameChange
}

func newNotifier(dir string, tree vfs.FileSystem, inodes *inodes, keeper *keeper) *notifier {
	return &notifier{dir: dir, tree: tree, inodes: inodes, keeper: keeper, due: notify.NewSignal(), pending: newEvents(), underWay: map[*ownChange]struct{}{}}
}

// Grew implements vfs.Watcher.
func (n *notifier) Grew(logs []tlog.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, log := range logs {
		n.pending.grown[log] = struct{}{}
	}
	n.due.Raise()
}

// Missed implements vfs.Watcher.
func (n *notifier) Missed(logs []tlog.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, log := range logs {
		n.pending.unreported[log] = struct{}{}
	}
	n.due.Raise()
}

// NameChanged implements vfs.Watcher.
func (n *notifier) NameChanged(change meta.NameChange) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for own := range n.underWay {
		if own.seen == nil && own.from == lastName(change.Before) && own.to == lastName(change.After) {
			own.seen = &change
			return
		}
	}
	n.queueLocked(change)
}

func lastName(path []meta.Entry) meta.Name {
	if len(path) == 0 {
		return meta.Name{}
	}
	return nameOf(path[len(path)-1])
}

func (n *notifier) queueLocked(change meta.NameChange) {
	if len(n.pending.changes) < maxQueuedChanges {
		n.pending.changes = append(n.pending.changes, change)
	}
	n.due.Raise()
}

// own runs a change of names that the kernel has asked for, so that its events are not raised twice. The
// kernel raises them on one inode, so for a log that has several the change is acted out all the same.
func (n *notifier) own(from, to name, change func() error) error {
	own := &ownChange{from: from.inTree(), to: to.inTree()}
	n.mu.Lock()
	n.underWay[own] = struct{}{}
	n.mu.Unlock()
	err := change()
	n.mu.Lock()
	delete(n.underWay, own)
	n.mu.Unlock()
	switch {
	case own.seen == nil:
	case err == nil && len(n.inodes.sharedOf(subjectOf(own.seen).ID)) <= 1:
		n.inodes.announce(own.seen)
	default:
		n.mu.Lock()
		defer n.mu.Unlock()
		n.queueLocked(*own.seen)
	}
	return err
}

// revisit has a directory looked up again.
func (n *notifier) revisit(dir tlog.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pending.detached[dir] = struct{}{}
	n.due.Raise()
}

func (n *notifier) take() events {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.pending
	n.pending = newEvents()
	return taken
}

func (n *notifier) run(ctx context.Context) {
	stop := ctx.Done()
	n.keeper.act(holder.Call{Syscall: holder.Nothing})
	for {
		select {
		case <-stop:
			return
		case <-n.due:
		}
		due := n.take()
		if len(due.unreported) > 0 {
			go n.catchUp(ctx, n.inodes.announcedAmong(maps.Keys(due.unreported)))
		}
		eachUntil(stop, slices.Values(due.changes), n.replay)
		eachUntil(stop, slices.Values(due.missed), n.replayMissed)
		eachUntil(stop, maps.Keys(due.detached), n.lookUp)
		eachUntil(stop, maps.Keys(due.grown), n.touch)
	}
}

func eachUntil[T any](stop <-chan struct{}, items iter.Seq[T], do func(T)) {
	for item := range items {
		select {
		case <-stop:
			return
		default:
			do(item)
		}
	}
}
