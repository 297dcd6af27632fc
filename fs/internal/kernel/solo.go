package kernel

import (
	"sync/atomic"
	"time"
)

const (
	soloRequests = 16
	// Another thread's request waits at most twice this long for a second reader.
	standByInterval = time.Millisecond
)

// solo notices when one thread has the mount to itself. One reader then serves it, because
// the kernel would wake a second for every request, which would only get in the way of the one that polls.
type solo struct {
	thread     atomic.Uint32
	streak     atomic.Uint64
	requests   atomic.Uint64
	standingBy atomic.Bool
}

// note counts a request, and reports whether its thread is alone.
func (s *solo) note(thread uint32) bool {
	s.requests.Add(1)
	if s.thread.Swap(thread) != thread {
		s.streak.Store(0)
	}
	return s.streak.Add(1) > soloRequests
}

// standBy adds a reader if the only one stays busy with a request.
func (l *Loop) standBy() {
	s := &l.solo
	if s.standingBy.Swap(true) {
		return
	}
	go func() {
		for seen := uint64(0); seen != s.requests.Load(); time.Sleep(standByInterval) {
			seen = s.requests.Load()
		}
		s.streak.Store(0)
		s.standingBy.Store(false)
		if l.idle.Load() == 0 {
			l.addReader()
		}
	}()
}
