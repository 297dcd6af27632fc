package kernel

import (
	"errors"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/fs/internal/proc"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// ErrEnded says that the mount has been removed or aborted.
var ErrEnded = errors.New("the mount has ended")

// StandIn reads a device while there is no daemon, and leaves the requests in shared memory for the next one.
type StandIn struct {
	Device int
	Memory *shm.Memory
	// Timeout is how long a request waits before it fails with EIO. 0 waits for ever.
	Timeout time.Duration
	// Answer returns the reply to a request that must not wait, or nil.
	Answer func(request []byte) []byte

	buffer  shm.Cell
	waiting []waiter
	swept   time.Time
}

// A waiter is a thread of a caller, so the kernel bounds their number.
type waiter struct {
	cell  shm.Cell
	since time.Time
}

// Begin takes on the requests that the daemon left.
func (s *StandIn) Begin(backlog Backlog) error {
	s.buffer = s.Memory.New(bufferBytes)
	for _, c := range backlog.cells {
		if header(c.Bytes()).Padding&failed == 0 {
			s.admit(c)
		}
	}
	return unix.SetNonblock(s.Device, true)
}

// Serve works until another descriptor can be read. It fails with ErrEnded if the mount ends first.
func (s *StandIn) Serve(other int) error {
	watched := []unix.PollFd{{Fd: int32(s.Device), Events: unix.POLLIN}, {Fd: int32(other), Events: unix.POLLIN}}
	for watched[1].Revents == 0 {
		timeout := -1
		if len(s.waiting) > 0 {
			timeout = int(proc.CheckInterval.Milliseconds())
		}
		if _, err := unix.Poll(watched, timeout); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		arm(s.buffer)
		switch _, err := unix.Read(s.Device, s.buffer.Bytes()); {
		case err == nil:
			s.admit(moveOut(s.Memory, s.buffer))
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT):
			return ErrEnded
		}
		if time.Since(s.swept) >= proc.CheckInterval {
			s.swept = time.Now()
			s.waiting = slices.DeleteFunc(s.waiting, s.giveUp)
		}
	}
	return nil
}

func (s *StandIn) admit(c shm.Cell) {
	request := requestIn(c)
	switch in := header(request); {
	case in.Opcode == opInterrupt: // Whether the caller is dying is read from /proc.
		s.Memory.Free(c)
	case isForget(in), in.Opcode == opRelease, in.Opcode == opReleaseDir, in.Opcode == opInit: // No caller waits for these.
	default:
		if reply := s.Answer(request); reply != nil {
			_, _ = unix.Write(s.Device, reply)
			s.Memory.Free(c)
		} else {
			s.waiting = append(s.waiting, waiter{c, time.Now()})
		}
	}
}

// giveUp fails a request whose time is up or whose caller has been killed, and reports whether it did.
func (s *StandIn) giveUp(w waiter) bool {
	in := header(w.cell.Bytes())
	if overdue := s.Timeout > 0 && time.Since(w.since) >= s.Timeout; !overdue && !proc.Dying(in.Pid) {
		return false
	}
	in.Padding |= failed
	_ = sendStatus(s.Device, in.Unique, fuse.EIO)
	if in.Padding&begun == 0 { // Otherwise the next daemon may have a handle to drop.
		s.Memory.Free(w.cell)
	}
	return true
}
