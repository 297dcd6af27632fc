package fs

import (
	"context"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/fs/internal/proc"
)

// request is the context and the caller of one request.
type request struct {
	context.Context
	fs        *fileSystem
	caller    meta.Caller
	thread    uint32
	interrupt <-chan struct{}
	cancel    context.CancelFunc
}

// serve runs a handler and turns its error into a status.
func (f *fileSystem) serve(interrupt <-chan struct{}, in *fuse.InHeader, handle func(*request) error) fuse.Status {
	r := &request{fs: f, thread: in.Pid, interrupt: interrupt, caller: meta.Caller{UID: in.Uid, GID: in.Gid}}
	r.Context, r.cancel = context.WithCancel(context.Background())
	if in.Uid != 0 {
		r.caller.LoadGroups = func() []uint32 { return proc.Groups(r.thread) }
	}
	f.requests.add(r)
	defer f.requests.remove(r)
	return f.status(handle(r))
}

// onInode serves a request about one inode.
func (f *fileSystem) onInode(interrupt <-chan struct{}, in *fuse.InHeader, handle func(*request, *inode) error) fuse.Status {
	return f.serve(interrupt, in, func(r *request) error {
		n, err := r.inode(in.NodeId)
		if err != nil {
			return err
		}
		return handle(r, n)
	})
}

// untilSignal ends at any signal. It bounds the two waits that a signal may interrupt: for a record, and for a lock.
func (r *request) untilSignal() context.Context { return &fuse.Context{Cancel: r.interrupt} }

// requests are those being served.
//
// The kernel interrupts a request for any signal at all. Answering EINTR would make the caller repeat a write that
// may yet commit, and programs do not expect it from a disk. So a request is cancelled only when its process is dying.
type requests struct {
	mu     sync.Mutex
	active map[*request]struct{}
}

func (rs *requests) add(r *request) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.active == nil {
		rs.active = map[*request]struct{}{}
	}
	rs.active[r] = struct{}{}
}

func (rs *requests) remove(r *request) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.active, r)
}

func (rs *requests) interrupted() (interrupted []*request) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r := range rs.active {
		select {
		case <-r.interrupt:
			interrupted = append(interrupted, r)
		default:
		}
	}
	return interrupted
}

func (rs *requests) watch(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-time.After(proc.CheckInterval):
		}
		for _, r := range rs.interrupted() {
			if proc.Dying(r.thread) {
				r.cancel()
			}
		}
	}
}
