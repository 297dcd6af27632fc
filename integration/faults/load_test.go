package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	writePause = 50 * time.Millisecond
	readPause  = 250 * time.Millisecond
)

// load is a slow writer and a slow reader on each of some mounts, for each of some logs.
// They tolerate the errors that faults cause, and the logs' histories say whether the outcome is allowed.
type load struct {
	t       *testing.T
	logs    map[string]*history
	ctx     context.Context
	cancel  func()
	workers sync.WaitGroup

	handles, failedWrites, reads, lostLocks atomic.Int64
	// lockHolder is the mount that last said that it has the lock of contend.
	lockHolder atomic.Pointer[cluster.Node]
}

func startLoad(t *testing.T, nodes []*cluster.Node, names ...string) *load {
	l := &load{t: t, logs: map[string]*history{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	t.Cleanup(l.stop)
	for _, name := range names {
		h := newHistory()
		l.logs[name] = h
		for _, n := range nodes {
			l.workers.Go(func() { l.write(n.Path(name), h) })
			l.workers.Go(func() { l.read(n.Path(name), h) })
		}
	}
	return l
}

func (l *load) stop() {
	l.cancel()
	l.workers.Wait()
}

// expect fails the test for an error that no fault excuses, such as that of a dead mount.
func (l *load) expect(err error, excused ...syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	if err != nil && errno != syscall.EIO && !slices.Contains(excused, errno) && l.ctx.Err() == nil {
		l.t.Error(err)
		l.cancel()
	}
}

// write keeps one handle, which must stay usable after any error and through any restart.
func (l *load) write(path string, h *history) {
	for cluster.Sleep(l.ctx, writePause) {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			l.expect(err)
			continue
		}
		handle := int(l.handles.Add(1))
		for cluster.Sleep(l.ctx, writePause) {
			if err := h.write(handle, file.Write); err != nil {
				l.expect(err, syscall.ENOSPC)
				l.failedWrites.Add(1)
			}
		}
		file.Close()
	}
}

// contend adds a log to which the mounts take turns at writing, each under an exclusive lock.
func (l *load) contend(mounts []*cluster.Node, name string) {
	h := newHistory()
	h.exclusive = true
	l.logs[name] = h
	for _, n := range mounts {
		l.workers.Go(func() {
			for cluster.Sleep(l.ctx, readPause) {
				err := l.writeUnderLock(n, name, h)
				l.expect(err, syscall.EWOULDBLOCK, syscall.ENOLCK, syscall.ENOSPC)
				if errors.Is(err, syscall.ENOLCK) {
					l.lostLocks.Add(1)
				}
			}
		})
	}
}

func (l *load) writeUnderLock(n *cluster.Node, name string, h *history) error {
	file, err := os.OpenFile(n.Path(name), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := tryLock(file); err != nil {
		return err
	}
	l.lockHolder.Store(n)
	defer l.lockHolder.CompareAndSwap(n, nil)
	handle := int(l.handles.Add(1))
	for i := 0; i < 10 && err == nil && cluster.Sleep(l.ctx, writePause); i++ {
		err = h.write(handle, file.Write)
	}
	return err
}

func tryLock(file *os.File) error {
	return os.NewSyscallError("flock", syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB))
}

func (l *load) read(path string, h *history) {
	offset := 0
	for cluster.Sleep(l.ctx, readPause) {
		end, failure := l.readFrom(path, h, offset)
		offset = end
		l.expect(failure, syscall.ERANGE)
		if errors.Is(failure, syscall.ERANGE) {
			offset, _ = h.seenSoFar()
		}
	}
}

func (l *load) readFrom(path string, h *history, offset int) (end int, failure error) {
	end, failure, wrong := h.read(offset, func() ([]byte, error) { return os.ReadFile(fmt.Sprintf("%s@offset=%d", path, offset)) })
	if wrong != nil {
		l.t.Errorf("%s: %v", path, wrong)
		l.cancel()
	}
	if failure == nil {
		l.reads.Add(1)
	}
	return end, failure
}

// consume moves a log's pointer "seen" past what has been read, so that retention can trim no more than that.
func (l *load) consume(nodes []*cluster.Node, name string) {
	h := l.logs[name]
	l.workers.Go(func() {
		for turn := 0; cluster.Sleep(l.ctx, readPause); turn++ {
			_, records := h.seenSoFar()
			// A failure is ignored, because the next turn sets the pointer again.
			_ = cluster.SetAttr(nodes[turn%len(nodes)].Path(name), "pointer.seen", strconv.Itoa(records))
		}
	})
}

// progress waits until every log has had more writes acknowledged.
func (l *load) progress() {
	l.t.Helper()
	for name, h := range l.logs {
		h.mu.Lock()
		goal := len(h.writes) + 10
		h.mu.Unlock()
		cluster.Eventually(l.t, func() error {
			h.mu.Lock()
			defer h.mu.Unlock()
			if h.latest < goal {
				return fmt.Errorf("%s takes no writes", name)
			}
			return nil
		})
	}
}

// finish stops the load, demands that each of the nodes can write and read every log, and checks the histories.
func (l *load) finish(nodes []*cluster.Node) (acknowledged int) {
	l.t.Helper()
	l.stop()
	for name, h := range l.logs {
		for _, n := range nodes {
			cluster.Eventually(l.t, func() error {
				return h.write(int(l.handles.Add(1)), func(record []byte) (int, error) { return len(record), cluster.AppendTo(n.Path(name), string(record)) })
			})
		}
		for _, n := range nodes {
			cluster.Eventually(l.t, func() error {
				status, err := cluster.StatusOf(n.Path(name))
				if err == nil {
					_, err = l.readFrom(n.Path(name), h, int(status.BaseOffset))
				}
				return err
			})
		}
		count, err := h.check()
		acknowledged += count
		if err != nil {
			l.t.Fatalf("%s: %v", name, err)
		}
	}
	return acknowledged
}
