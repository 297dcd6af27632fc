package holder

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// processName does not contain "tlogfs", so that whoever kills the daemon by name leaves the mount alive.
const processName = "tlog-holder"

// Answerer is given the cells that a daemon has left, and returns kernel.StandIn.Answer.
type Answerer func(left map[shm.Kind][]shm.Cell) func(request []byte) []byte

// holder is the state of the holding process, which has one goroutine beside its actor.
type holder struct {
	memory   *os.File
	answerer Answerer
	actor    actor
	claim    claim // the latest
}

// Run is the holding process. It returns when the mount has ended.
func Run(answerer Answerer) error {
	if !socket(linkFD).isOwn() {
		return errors.New("this command is started by the daemon, and not by hand")
	}
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // The name is only for people.
	h := &holder{memory: os.NewFile(memoryFD, "shared memory"), answerer: answerer}
	err := h.actor.start()
	if err != nil {
		return err
	}
	link := socket(linkFD)
	if _, err := link.receive(&h.claim, 0); err != nil {
		return err
	}
	for err == nil {
		if err = h.attend(link); err == nil {
			link, err = h.standIn()
		}
	}
	if errors.Is(err, kernel.ErrEnded) {
		return nil
	}
	return err
}

// attend grants the mount to a daemon, and turns others away until that one has gone.
func (h *holder) attend(link socket) error {
	if link.send(grant{h.actor.thread}, deviceFD, memoryFD, bareFD, int(h.actor.calls)) != nil {
		link.close()
		return nil
	}
	for {
		watched := []unix.PollFd{{Fd: int32(link), Events: unix.POLLIN}, {Fd: listenerFD, Events: unix.POLLIN}}
		switch _, err := unix.Poll(watched, -1); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case watched[0].Revents != 0:
			if _, err := link.receive(&end{}, 0); err == nil {
				return kernel.ErrEnded // The link closes with the process, which tells the daemon that nothing is left.
			}
			link.close()
			return nil
		default:
			if rival, ok := h.greet(h.claim.Daemon); ok {
				rival.close()
			}
		}
	}
}

// standIn has the device until a daemon claims it.
func (h *holder) standIn() (socket, error) {
	memory, left, err := shm.Open(h.memory)
	if err != nil {
		return 0, err
	}
	defer memory.Unmap()
	answer := h.answerer(left)
	s := kernel.StandIn{Device: deviceFD, Memory: memory, Timeout: h.claim.Timeout, Answer: func(request []byte) []byte {
		// Only the daemon that asked for an act knew how to answer its requests.
		if in := (*fuse.InHeader)(unsafe.Pointer(&request[0])); in.Pid == h.actor.thread {
			return kernel.Reply(in.Unique, fuse.EIO, nil)
		}
		return answer(request)
	}}
	if err := s.Begin(kernel.Inherit(deviceFD, memory, left[shm.Request])); err != nil {
		return 0, err
	}
	for {
		if err := s.Serve(listenerFD); err != nil {
			return 0, err
		}
		link, ok := h.greet(0)
		if !ok {
			continue
		}
		var c claim
		if _, err := link.receive(&c, messageTimeout); err == nil && c.Terms == h.claim.Terms {
			h.claim = c
			return link, nil
		}
		link.close()
	}
}

// greet accepts a connection, if it is from this user.
func (h *holder) greet(daemon int) (_ socket, ok bool) {
	fd, _, err := unix.Accept4(listenerFD, unix.SOCK_CLOEXEC)
	if err != nil {
		return 0, false
	}
	link := socket(fd)
	if !link.isOwn() || link.send(hello{Version: Version, Body: codec.Marshal(greeting{h.claim.Terms, daemon})}) != nil {
		link.close()
		return 0, false
	}
	return link, true
}

// actor is the thread that makes system calls on the mount for the daemon. A thread that waits for a FUSE request cannot be
// killed, so one in the daemon would keep a dead daemon from exiting, and its successor from locking the data directory.
type actor struct {
	thread uint32
	// calls is the daemons' end of its socket.
	calls socket
}

func (a *actor) start() (err error) {
	own, calls, err := socketPair()
	if err != nil {
		return err
	}
	defer own.close()
	a.calls = calls
	a.thread, err = goIsolated(int(own), func() {
		for {
			var call numberedCall
			if _, err := own.receive(&call, 0); err != nil {
				return
			}
			call.perform()
			_ = own.send(call.Number) // The daemon may have gone.
		}
	})
	if err != nil {
		return fmt.Errorf("cannot start a thread: %w", err)
	}
	return nil
}
