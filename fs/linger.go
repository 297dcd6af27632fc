package fs

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lingerTime = 50 * time.Microsecond
	// After this long the caller may be waiting for the very processor that lingers.
	yieldAfter = 15 * time.Microsecond
	// A request counts as prompt if it came this soon, which allows for waking a reader that did not linger.
	promptGap = 3 * lingerTime
)

// lingerer keeps one reader awake for a moment after an answer, for as long as
// requests keep coming promptly. Most programs make their next call at once,
// and waking a processor for it would take longer than serving it.
type lingerer struct {
	answeredAt atomic.Int64 // on the monotonic clock; 0 once the next request has come
	prompt     atomic.Bool
	lingering  atomic.Bool
}

var clockStart = time.Now()

func (g *lingerer) arrived() {
	if at := g.answeredAt.Swap(0); at != 0 {
		g.prompt.Store(time.Since(clockStart)-time.Duration(at) < promptGap)
	}
}

// linger returns when the device has a request, another reader has taken one, or time is up.
func (g *lingerer) linger(device int) {
	began := time.Since(clockStart)
	if g.answeredAt.Store(int64(began)); !g.prompt.Load() || g.lingering.Swap(true) {
		return
	}
	defer g.lingering.Store(false)
	// Raw calls, as neither blocks and the scheduler would take this thread for one that does.
	poll, atOnce := unix.PollFd{Fd: int32(device), Events: unix.POLLIN}, unix.Timespec{}
	for spent := time.Duration(0); spent < lingerTime && g.answeredAt.Load() != 0; spent = time.Since(clockStart) - began {
		if ready, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&atOnce)), 0, 0, 0); ready != 0 {
			return
		}
		if spent > yieldAfter {
			unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
}
