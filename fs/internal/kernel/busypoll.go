package kernel

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	pollTime = 50 * time.Microsecond
	// After this long the poller yields, because the caller may be waiting for the very processor that it polls on.
	yieldAfter = 15 * time.Microsecond
	// A request counts as prompt if it came this soon after the last answer, which allows for waking a reader that did not poll.
	promptGap = 3 * pollTime
)

// busyPoller keeps one reader polling for a moment after each answer, for as long as requests keep coming
// promptly. Most programs make their next call at once, and waking a processor for it would take longer than serving it.
type busyPoller struct {
	answeredAt atomic.Int64 // since clockStart; 0 once the next request has come
	prompt     atomic.Bool
	polling    atomic.Bool
}

var clockStart = time.Now()

func (p *busyPoller) requestArrived() {
	if at := p.answeredAt.Swap(0); at != 0 {
		p.prompt.Store(time.Since(clockStart)-time.Duration(at) < promptGap)
	}
}

// poll returns when the device has a request, another reader has taken one, or time is up.
func (p *busyPoller) poll(device int) {
	began := time.Since(clockStart)
	p.answeredAt.Store(int64(began))
	if !p.prompt.Load() || p.polling.Swap(true) {
		return
	}
	defer p.polling.Store(false)
	// The system calls are raw because neither blocks, and Go's scheduler would treat the thread as if it did.
	watched, atOnce := unix.PollFd{Fd: int32(device), Events: unix.POLLIN}, unix.Timespec{}
	for spent := time.Duration(0); spent < pollTime && p.answeredAt.Load() != 0; spent = time.Since(clockStart) - began {
		if ready, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&watched)), 1, uintptr(unsafe.Pointer(&atOnce)), 0, 0, 0); ready != 0 {
			return
		}
		if spent > yieldAfter {
			unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
}
