package fs

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The opcodes that the loop looks at itself.
const (
	opForget      = 2
	opReadlink    = 5
	opRead        = 15
	opWrite       = 16
	opGetXattr    = 22
	opListXattr   = 23
	opReadDir     = 28
	opInterrupt   = 36
	opIoctl       = 39
	opBatchForget = 42
)

const (
	bufferBytes = ioBytes + 4096
	// Requests and replies up to this size are copied, and so hold no large buffer while they wait.
	smallBytes     = 16 << 10
	maxIdleReaders = 2
)

// loop reads the kernel's requests and has the library decode and dispatch them.
//
// It stands in for the library's own loop, which ties a goroutine and a 1 MiB
// buffer to each request until it is answered. Here a small append is only
// queued, and whoever commits its batch answers all its writers in a row.
type loop struct {
	fs       *fileSystem
	fd       int
	protocol *fuse.ProtocolServer
	readers  sync.WaitGroup
	idle     atomic.Int32
	spare    chan []byte
	queued   queuedWrites
	lingerer lingerer
	solo     solo
}

func newLoop(f *fileSystem, fd int, options *fuse.MountOptions) *loop {
	return &loop{fs: f, fd: fd, protocol: fuse.NewProtocolServer(f, options), spare: make(chan []byte, 16)}
}

// run serves until the mount is gone.
func (l *loop) run() {
	l.addReader()
	l.readers.Wait()
	l.queued.pending.Wait()
	_ = unix.Close(l.fd)
}

func (l *loop) addReader() {
	l.idle.Add(1)
	l.readers.Go(l.read)
}

// borrow returns a buffer outside Go's heap. Only the pages that are used cost
// memory, so a thousand readers can wait with one each.
func (l *loop) borrow() []byte {
	select {
	case buffer := <-l.spare:
		return buffer
	default:
	}
	buffer, err := unix.Mmap(-1, 0, bufferBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return make([]byte, bufferBytes) // Munmap will refuse it
	}
	return buffer
}

func (l *loop) giveBack(buffer []byte) {
	select {
	case l.spare <- buffer:
	default:
		_ = unix.Munmap(buffer)
	}
}

// read handles each request on the thread that read it, having made sure that another is reading, or soon will be.
func (l *loop) read() {
	buffer := l.borrow()
	defer func() { l.giveBack(buffer) }()
	var alone, waited bool
	stopReading := func() {
		if unread := l.idle.Add(-1) == 0; unread && alone {
			l.standBy()
		} else if unread {
			l.addReader()
		}
	}
	beforeWait := func() {
		waited = true
		stopReading()
		l.giveBack(buffer) // there may be one of these for each busy log
	}
	for {
		n, err := unix.Read(l.fd, buffer)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) { // the second: the request was withdrawn
			continue
		}
		if err != nil {
			l.idle.Add(-1)
			return
		}
		l.lingerer.arrived()
		request := buffer[:n]
		alone, waited = l.solo.note(header(request).Pid), false
		switch handled := l.shortcut(request, beforeWait); {
		case handled && !waited:
			continue
		case handled:
			buffer = l.borrow()
		case header(request).Opcode == opRead:
			stopReading()
			l.dispatch(bytes.Clone(request), buffer)
		default:
			stopReading()
			l.dispatch(request, nil)
		}
		// A reader that leaves must never have been counted, or the last other one would rely on it.
		if idle := l.idle.Load(); idle >= maxIdleReaders || idle > 0 && alone {
			return
		}
		l.idle.Add(1)
		l.lingerer.linger(l.fd)
	}
}

func header(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }

// shortcut deals with the requests that need not wait. If one must after all, it calls beforeWait.
func (l *loop) shortcut(request []byte, beforeWait func()) (handled bool) {
	switch header(request).Opcode {
	case opForget, opBatchForget:
		l.dispatch(request, nil)
		return true
	case opInterrupt:
		if !l.interruptWrite((*fuse.InterruptIn)(unsafe.Pointer(&request[0])).Unique) {
			l.dispatch(request, nil)
		}
		return true
	case opWrite:
		if len(request) <= smallBytes {
			return l.queueWrite((*fuse.WriteIn)(unsafe.Pointer(&request[0])), request[unsafe.Sizeof(fuse.WriteIn{}):], beforeWait)
		}
	}
	return false
}

func (l *loop) dispatch(request, reply []byte) {
	switch opcode := header(request).Opcode; {
	case reply != nil:
	case opcode == opGetXattr || opcode == opListXattr || opcode == opReadDir || opcode == opIoctl || opcode == opReadlink:
		reply = l.borrow()
		defer l.giveBack(reply)
	default:
		reply = make([]byte, 512)
	}
	if n, _ := l.protocol.HandleRequest([][]byte{request}, [][]byte{reply}); n > 0 {
		l.send(reply[:n])
	}
}

// send fails only if the request has been withdrawn or the mount is gone.
func (l *loop) send(reply []byte) { _, _ = unix.Write(l.fd, reply) }
