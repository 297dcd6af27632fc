package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/watch"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// Watcher hears of the files that are created, renamed and removed in a directory, through any node, in the order of the changes.
// About 1 MiB of events can wait for it. Past that they are dropped, and it gets one of the kind meta.Missed in their place.
type Watcher struct{ feed *watch.Feed }

// WatchOptions say what a Watcher hears of.
type WatchOptions struct {
	// Recursive includes the directories below that the user may list. A directory that is moved is one event, whatever it holds.
	Recursive bool
}

// Watch begins to watch a directory that the user may list, wherever it is moved. The watcher hears of every change that is
// made after Watch returns, and must be closed. A file that is moved in from elsewhere is created, and one that is moved out is removed.
func (f *File) Watch(options WatchOptions) (*Watcher, error) {
	n := f.session.node
	feed, err := n.Watchers.Feed(n.Life, f.session.caller, f.ID, options.Recursive)
	if err != nil {
		return nil, err
	}
	return &Watcher{feed}, nil
}

// Next waits for events, and returns all that have come. It fails with Deleted once the
// directory has been deleted, and with Denied at the first change after the user has lost the right to list it.
func (w *Watcher) Next(ctx context.Context) ([]meta.Event, error) { return w.feed.Next(ctx) }

// Close ends the watch. It may be called during Next.
func (w *Watcher) Close() { w.feed.Close() }
