// Package holder keeps a mount alive between daemons.
//
// The kernel ends a mount when the last descriptor of its device is closed, so a second process, the holder, keeps one, and
// the shared memory with it. The daemon starts the holder, or finds it by an abstract socket and takes the mount over. There
// is no handing back: the holder stands in whenever its link to the daemon closes, so a clean stop and a crash take one path.
package holder

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/codec"
)

// Version covers the messages here and all that is in the shared memory. A daemon takes over only a mount whose version it knows.
const Version = 1

const (
	maxMessageBytes = 64 << 10
	// Each side answers at once, unless it has been stopped.
	messageTimeout = 2 * time.Second
)

// The descriptors that a holder is started with.
const (
	deviceFD = 3 + iota
	memoryFD
	listenerFD
	linkFD
	bareFD
)

// Terms are what must stay the same for as long as a mount lasts.
type Terms struct {
	// Server says who serves the mount, in words that can follow "served by".
	Server     string
	AllowOther bool
	Cluster    string
	Root       uint64
}

// hello is the holder's first message on a link. In every version it is an array that begins with the version.
type hello struct {
	_       struct{} `cbor:",toarray"`
	Version uint32
	Body    []byte
}

// greeting is the body of a hello.
type greeting struct {
	Terms Terms
	// Daemon is the process that has the mount, or 0.
	Daemon int
}

// claim takes a mount. A daemon that starts a holder sends it with no hello before it.
type claim struct {
	Terms   Terms
	Daemon  int
	Timeout time.Duration
}

// grant answers a claim. It comes with the device, the memory, the bare directory and the actor's socket.
type grant struct{ ActorThread uint32 }

const grantedFDs = 4

// end is the only message after a grant. It ends the holder, and so the mount.
type end struct{}

// socket carries messages and descriptors, with blocking calls. A thread with a descriptor table of its own cannot use package net.
type socket int

func socketPair() (a, b socket, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	return socket(pair[0]), socket(pair[1]), os.NewSyscallError("socketpair", err)
}

func (s socket) close() { _ = unix.Close(int(s)) }

func (s socket) send(message any, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(int(s), codec.Marshal(message), rights, nil, unix.MSG_NOSIGNAL)
}

var errClosed = errors.New("the other process has gone")

// receive waits for a message. A timeout of 0 waits for ever.
func (s socket) receive(message any, timeout time.Duration) (fds []int, err error) {
	limit := unix.NsecToTimeval(timeout.Nanoseconds())
	if err := unix.SetsockoptTimeval(int(s), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit); err != nil {
		return nil, err
	}
	size := 0
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		size, _, err = unix.Recvfrom(int(s), nil, unix.MSG_PEEK|unix.MSG_TRUNC)
	}
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, fmt.Errorf("no answer in %v", timeout)
	case err != nil, size == 0, size > maxMessageBytes:
		return nil, errClosed
	}
	data, control := make([]byte, size), make([]byte, unix.CmsgSpace(4*grantedFDs))
	_, controlBytes, _, _, err := unix.Recvmsg(int(s), data, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	return fds, codec.Unmarshal(data, message)
}

// isOwn reports whether the other end belongs to this user. An abstract socket has no mode that would see to that.
func (s socket) isOwn() bool {
	peer, err := unix.GetsockoptUcred(int(s), unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(peer.Uid) == os.Geteuid()
}
