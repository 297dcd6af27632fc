package client

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/api/pb"
)

// Event is a change of names. Its paths lead from the directory that is watched, and are raw bytes, already unescaped.
type Event = pb.Event

// The changes, as Event.Change gives them.
const (
	Created = pb.Event_CREATED
	Removed = pb.Event_REMOVED
	// Renamed also replaces any file that had the new name.
	Renamed = pb.Event_RENAMED
	// Missed says that some changes may have been left out. Listing the directory afterwards makes up for them.
	Missed = pb.Event_MISSED
)

// WatchOptions say what a Watcher hears of.
type WatchOptions struct {
	// Recursive includes the directories below that the user may list. A directory that is moved is one event, whatever it holds.
	Recursive bool
}

// Watcher hears of the files that are created, renamed and removed in a directory. If it falls too far behind,
// or has to carry on through another node, it gets a Missed event. It is not safe for concurrent use.
type Watcher struct {
	ctx     context.Context
	close   context.CancelFunc
	retry   retrier
	request *pb.WatchRequest
	stream  pb.Tlogfs_WatchClient
	hangUp  context.CancelFunc // ends the stream
	events  []*Event
	err     error
}

// Watch begins to watch a directory, wherever it is moved. The watcher hears of every change
// that is made after Watch returns, until ctx ends or it is closed.
func (f File) Watch(ctx context.Context, options WatchOptions) (*Watcher, error) {
	w := &Watcher{retry: f.client.newRetrier(), request: &pb.WatchRequest{Path: f.path, Id: f.id, Recursive: options.Recursive}}
	w.ctx, w.close = context.WithCancel(ctx)
	if err := w.open(); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *Watcher) open() error {
	for {
		ctx, cancel := context.WithCancel(w.ctx)
		watchdog := time.AfterFunc(w.retry.timeout(), cancel)
		var opened *pb.WatchResponse
		stream, err := w.retry.node.rpc.Watch(ctx, w.request)
		if err == nil {
			opened, err = stream.Recv()
		}
		watchdog.Stop()
		if err == nil {
			w.stream, w.hangUp = stream, cancel
			w.request.Path, w.request.Id = "", opened.Id
			return nil
		}
		cancel()
		if err := w.retry.failed(w.ctx, err); err != nil {
			return err
		}
	}
}

// Next waits for an event. It fails with Deleted once the directory has been deleted.
func (w *Watcher) Next() (*Event, error) {
	for len(w.events) == 0 {
		if w.err != nil {
			return nil, w.err
		}
		w.events, w.err = w.receive()
	}
	event := w.events[0]
	w.events = w.events[1:]
	event.Path, event.OldPath = pb.Unescape(event.Path), pb.Unescape(event.OldPath)
	if event.File != nil {
		event.File, _ = unescaped(event.File, nil)
	}
	return event, nil
}

func (w *Watcher) receive() ([]*Event, error) {
	response, err := w.stream.Recv()
	if err == nil {
		return response.Events, nil
	}
	w.hangUp()
	w.retry.progressed() // The time that the watcher has spent waiting does not count against it.
	if err := w.retry.failed(w.ctx, err); err != nil {
		return nil, err
	}
	if err := w.open(); err != nil {
		return nil, err
	}
	return []*Event{{Change: Missed}}, nil
}

// Close ends the watch. It may be called during Next.
func (w *Watcher) Close() { w.close() }
