package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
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
// They tolerate any error, and the logs' histories say whether the outcome is allowed.
type load struct {
	t       *testing.T
	logs    map[string]*history
	ctx     context.Context
	cancel  func()
	workers sync.WaitGroup

	handles, failedWrites, reads atomic.Int64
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

// write keeps its handle after EIO and ENOSPC, because a handle must stay usable after those errors.
func (l *load) write(path string, h *history) {
	for cluster.Sleep(l.ctx, writePause) {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			continue
		}
		handle := int(l.handles.Add(1))
		for (err == nil || errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENOSPC)) && cluster.Sleep(l.ctx, writePause) {
			if err = h.write(handle, file.Write); err != nil {
				l.failedWrites.Add(1)
			}
		}
		file.Close()
	}
}

func (l *load) read(path string, h *history) {
	offset := 0
	for cluster.Sleep(l.ctx, readPause) {
		end, failure := l.readFrom(path, h, offset)
		offset = end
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
	l.workers.Go(func() {
		for turn := 0; cluster.Sleep(l.ctx, readPause); turn++ {
			_, records := l.logs[name].seenSoFar()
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
