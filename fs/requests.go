package fs

import (
	"context"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/accounts"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
	"github.com/tlogfs/tlogfs/fs/internal/proc"
)

// request is the context and the caller of one request.
type request struct {
	context.Context
	fs        *fileSystem
	caller    meta.Caller
	thread    uint32
	interrupt <-chan struct{}
	// flushes says that the request may come from a process that is already ending, which gets no more signals.
	flushes bool
	began   time.Time
	cancel  context.CancelFunc
}

// alreadyInterrupted stands for an interrupt that another process may have been sent. /proc says whether it matters.
var alreadyInterrupted = func() <-chan struct{} {
	interrupt := make(chan struct{})
	close(interrupt)
	return interrupt
}()

// serve runs a handler and turns its error into a status.
func (f *fileSystem) serve(interrupt <-chan struct{}, in *fuse.InHeader, handle func(*request) error) fuse.Status {
	r := &request{fs: f, thread: in.Pid, interrupt: interrupt, caller: meta.Caller{UID: in.Uid, GID: in.Gid, Hidden: in.Pid == 0}}
	attempt := vfs.Attempt{Token: f.ledger.id + in.Unique, Retry: kernel.Retried(in)}
	r.Context, r.cancel = context.WithCancel(vfs.WithAttempt(context.Background(), attempt))
	if kernel.Inherited(in) && in.Pid != 0 {
		r.interrupt = alreadyInterrupted
	}
	defer r.cancel()
	r.flushes = in.Opcode == kernel.OpFlush
	r.began = time.Now()
	if in.Uid != 0 {
		r.caller.LoadGroups = r.groups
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

func (r *request) groups() []uint32 {
	if r.caller.Hidden { // The groups that a login would give must do.
		return accounts.Groups(r.caller.UID)
	}
	return proc.Groups(r.thread)
}

// process returns the id of the caller's process, or 0.
func (r *request) process() uint32 { return proc.Process(r.thread) }

// untilSignal bounds the two waits that a signal may interrupt: for a record, and for a lock. A signal
// that only stops the process does not end it, because programs do not expect EINTR from Ctrl-Z or a debugger.
func (r *request) untilSignal() context.Context {
	waiting, cancel := context.WithCancel(r)
	go func() {
		defer cancel()
		select {
		case <-r.interrupt:
		case <-waiting.Done():
		}
		for waiting.Err() == nil && !proc.Signalled(r.thread) {
			time.Sleep(proc.CheckInterval)
		}
	}()
	return waiting
}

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

// suspects returns the requests whose caller may have been killed.
func (rs *requests) suspects() (suspects []*request) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r := range rs.active {
		select {
		case <-r.interrupt:
			suspects = append(suspects, r)
		default:
			if r.flushes && time.Since(r.began) > proc.CheckInterval {
				suspects = append(suspects, r)
			}
		}
	}
	return suspects
}

func (rs *requests) watch(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-time.After(proc.CheckInterval):
		}
		for _, r := range rs.suspects() {
			if proc.Dying(r.thread) {
				r.cancel()
			}
		}
	}
}
