package fs

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/engine"
)

// requests are those being served.
//
// The kernel interrupts a request for any signal at all. Answering EINTR would
// make the caller repeat a write that may yet commit, and programs do not
// expect it from a disk. So a request is given up only when its process is dying.
type requests struct {
	logFailure rate.Sometimes

	mu     sync.Mutex
	active map[*request]struct{}
}

// request is one request's context and caller.
type request struct {
	context.Context
	fs        *fileSystem
	caller    engine.Caller
	thread    uint32
	interrupt <-chan struct{}
	cancel    context.CancelFunc
}

// serve runs a handler and turns its error into a status.
func (f *fileSystem) serve(interrupt <-chan struct{}, in *fuse.InHeader, handle func(*request) error) fuse.Status {
	r := &request{fs: f, thread: in.Pid, interrupt: interrupt, caller: engine.Caller{UID: in.Uid, GID: in.Gid}}
	if r.Context, r.cancel = context.WithCancel(context.Background()); in.Uid != 0 {
		r.caller.LoadGroups = groupsOf(in.Pid)
	}
	rs := &f.requests
	rs.mu.Lock()
	if rs.active == nil {
		rs.active, rs.logFailure.Interval = map[*request]struct{}{}, time.Second
	}
	rs.active[r] = struct{}{}
	rs.mu.Unlock()
	defer func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		delete(rs.active, r)
	}()
	return f.status(handle(r))
}

func (rs *requests) watch(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-time.After(deathCheckInterval):
		}
		var interrupted []*request
		rs.mu.Lock()
		for r := range rs.active {
			select {
			case <-r.interrupt:
				interrupted = append(interrupted, r)
			default:
			}
		}
		rs.mu.Unlock()
		for _, r := range interrupted {
			if dying(r.thread) {
				r.cancel()
			}
		}
	}
}

const deathCheckInterval = 250 * time.Millisecond

// dying reports whether a thread has had a fatal signal, which the kernel marks as a pending SIGKILL.
func dying(thread uint32) bool {
	pending, _ := strconv.ParseUint(threadStatus(thread, "SigPnd"), 16, 64)
	return pending&(1<<(syscall.SIGKILL-1)) != 0
}

// threadStatus returns a field of /proc/TID/status, or "" if the thread cannot be seen.
func threadStatus(thread uint32, field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// groupsOf finds a thread's supplementary groups, which FUSE does not pass on.
func groupsOf(thread uint32) func() []uint32 {
	return func() (groups []uint32) {
		for field := range strings.FieldsSeq(threadStatus(thread, "Groups")) {
			if gid, err := strconv.ParseUint(field, 10, 32); err == nil {
				groups = append(groups, uint32(gid))
			}
		}
		return groups
	}
}
