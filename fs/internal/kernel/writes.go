package kernel

import (
	"bytes"
	"sync"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/fs/internal/proc"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// startedWrites are the writes that have been started and not answered. None has a goroutine of its own.
type startedWrites struct {
	mu      sync.Mutex
	threads map[uint64]uint32 // the caller of each request
}

func (s *startedWrites) add(id uint64, thread uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.threads == nil {
		s.threads = map[uint64]uint32{}
	}
	s.threads[id] = thread
}

func (s *startedWrites) thread(id uint64) (thread uint32, waiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	thread, waiting = s.threads[id]
	return thread, waiting
}

// remove reports whether the write was still waiting for its answer.
func (s *startedWrites) remove(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, waiting := s.threads[id]
	delete(s.threads, id)
	return waiting
}

func (l *Loop) startWrite(request shm.Cell, beforeWait func()) {
	in := shm.As[fuse.WriteIn](request)
	id, data := in.Unique, request.Bytes()[unsafe.Sizeof(*in):]
	begin(&in.InHeader)
	l.working.Add(1)
	l.started.add(id, in.Pid)
	l.fs.StartWrite(in, bytes.Clone(data), beforeWait, func(status fuse.Status) {
		if l.answerWrite(id, uint32(len(data)), status) {
			l.memory.Free(request)
		}
		l.working.Add(-1)
	})
}

// answerWrite acknowledges a write to the kernel, or fails it, unless it has been answered already. It returns what send does.
func (l *Loop) answerWrite(id uint64, size uint32, status fuse.Status) bool {
	if !l.started.remove(id) {
		return true
	}
	reply := struct {
		fuse.OutHeader
		fuse.WriteOut
	}{fuse.OutHeader{Status: -int32(status), Unique: id}, fuse.WriteOut{Size: size}}
	reply.Length = uint32(unsafe.Sizeof(reply))
	if !status.Ok() {
		reply.Length = uint32(unsafe.Sizeof(reply.OutHeader))
	}
	return l.send(shm.BytesOf(&reply)[:reply.Length])
}

// interruptWrite reports whether a request is a started write. If so, the write is answered as soon as its process is dying.
func (l *Loop) interruptWrite(id uint64) bool {
	thread, waiting := l.started.thread(id)
	if waiting {
		time.AfterFunc(proc.CheckInterval, func() {
			if proc.Dying(thread) {
				l.answerWrite(id, 0, fuse.EINTR)
			} else {
				l.interruptWrite(id)
			}
		})
	}
	return waiting
}
