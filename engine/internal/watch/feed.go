package watch

import (
	"context"
	"sync"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// A feed queues up to maxFeedBytes of events, each counted as its text and eventOverhead.
const maxFeedBytes, eventOverhead = 1 << 20, 128

var errFeedClosed = errcode.Interrupted.New("the watcher has been closed")

// Feed queues the changes of names in one directory for a consumer that may be slow. Its lock is taken after the hub's.
type Feed struct {
	stop  func()
	ready notify.Signal

	mu     sync.Mutex
	events []meta.Event
	bytes  int
	// full says that events are being dropped. The last one in the queue is then Missed.
	full bool
	err  error
}

// Feed begins to queue changes, if the caller may list the directory. The feed fails when life ends, and must be closed.
func (h *Hub) Feed(life context.Context, c meta.Caller, dir tlog.ID, recursive bool) (*Feed, error) {
	f := &Feed{ready: notify.NewSignal()}
	remove := h.Add(Subscription{
		Dir: dir, Shallow: !recursive, Caller: c, Lost: f.fail,
		NameChanged: func(change meta.NameChange) { f.add(eventOf(change)) },
		Skipped:     func() { f.add(meta.Event{Kind: meta.Missed}) },
	})
	forget := context.AfterFunc(life, func() { f.fail(errcode.Unavailable.New("%v", context.Cause(life))) })
	f.stop = func() {
		forget()
		remove()
	}
	// The directory is checked last, so that its deletion is either seen here or heard of.
	if _, err := h.catalog.Directory(c, dir, meta.Read|meta.Search); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func eventOf(change meta.NameChange) meta.Event {
	before, after := change.Before, change.After
	switch {
	case before == nil:
		return meta.Event{Kind: meta.Created, Path: meta.JoinNames(after), File: after[len(after)-1]}
	case after == nil:
		return meta.Event{Kind: meta.Removed, Path: meta.JoinNames(before), File: before[len(before)-1]}
	}
	return meta.Event{Kind: meta.Renamed, Path: meta.JoinNames(after), OldPath: meta.JoinNames(before), File: after[len(after)-1]}
}

func (f *Feed) add(event meta.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.full || f.err != nil {
		return
	}
	f.bytes += eventOverhead + len(event.Path) + len(event.OldPath) + len(event.File.Name) + len(event.File.Target)
	if f.bytes > maxFeedBytes {
		f.full = true
		event = meta.Event{Kind: meta.Missed}
	}
	f.events = append(f.events, event)
	f.ready.Raise()
}

func (f *Feed) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.err = err
	}
	f.ready.Raise()
}

// Next waits for events, and returns all that are queued. It returns a failure only after the events before it.
func (f *Feed) Next(ctx context.Context) ([]meta.Event, error) {
	for {
		if events, err := f.take(); events != nil || err != nil {
			return events, err
		}
		select {
		case <-f.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (f *Feed) take() ([]meta.Event, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	events := f.events
	if events == nil {
		return nil, f.err
	}
	f.events, f.bytes, f.full = nil, 0, false
	return events, nil
}

// Close ends the feed.
func (f *Feed) Close() {
	f.stop()
	f.fail(errFeedClosed)
}
