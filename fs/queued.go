package fs

import (
	"bytes"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// queuedWrites are the small writes that wait in the engine with no goroutine of their own.
type queuedWrites struct {
	pending sync.WaitGroup

	mu      sync.Mutex
	threads map[uint64]uint32 // by request
}

// queueWrite starts a write if that needs no waiting.
func (l *loop) queueWrite(in *fuse.WriteIn, data []byte, beforeWait func()) (queued bool) {
	f, q := l.fs, &l.queued
	h := f.handles.get(in.Fh)
	w := h.writer(in.Flags&syscall.O_APPEND != 0).Load()
	if w == nil || f.closing.Load() || !w.CanStart() {
		return false
	}
	id, size := in.Unique, uint32(len(data))
	q.pending.Add(1)
	q.mu.Lock()
	if q.threads == nil {
		q.threads = map[uint64]uint32{}
	}
	q.threads[id] = in.Pid
	q.mu.Unlock()
	w.Start(f.writeOf(h, in, bytes.Clone(data)), beforeWait, func(err error) { l.answerWrite(id, size, f.status(err)) })
	return true
}

func (q *queuedWrites) thread(id uint64) (thread uint32, waiting bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	thread, waiting = q.threads[id]
	return thread, waiting
}

// answerWrite replies unless that has been done.
func (l *loop) answerWrite(id uint64, size uint32, status fuse.Status) {
	q := &l.queued
	q.mu.Lock()
	_, waiting := q.threads[id]
	delete(q.threads, id)
	q.mu.Unlock()
	if !waiting {
		return
	}
	reply := struct {
		fuse.OutHeader
		fuse.WriteOut
	}{fuse.OutHeader{Status: -int32(status), Unique: id}, fuse.WriteOut{Size: size}}
	if reply.Length = uint32(unsafe.Sizeof(reply)); !status.Ok() {
		reply.Length = uint32(unsafe.Sizeof(reply.OutHeader))
	}
	l.send(unsafe.Slice((*byte)(unsafe.Pointer(&reply)), reply.Length))
	q.pending.Done()
}

// interruptWrite reports whether a request is a queued write, and if so lets its process go should that be killed.
func (l *loop) interruptWrite(id uint64) bool {
	thread, waiting := l.queued.thread(id)
	if waiting {
		time.AfterFunc(deathCheckInterval, func() {
			if dying(thread) {
				l.answerWrite(id, 0, fuse.EINTR)
			} else {
				l.interruptWrite(id)
			}
		})
	}
	return waiting
}
