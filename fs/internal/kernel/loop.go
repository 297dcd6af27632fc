// Package kernel is the FUSE device: mounting, unmounting, and the threads that read the kernel's requests.
//
// It stands in for go-fuse's own loop, which ties a goroutine and a 1 MiB buffer to each request until that
// is answered. Here a small write is only started, and whoever commits its batch answers all its writers in
// a row. go-fuse decodes and dispatches every other request. The one lock, that of the started writes, is a leaf.
package kernel

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/fs/internal/shm"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// IOBytes is the most that one request reads or writes.
const IOBytes = 1 << 20

// The opcodes that other packages look at. A flush comes with each close(2).
const (
	OpGetAttr = 3
	OpStatFs  = 17
	OpFlush   = 25
)

// The opcodes that the loop looks at itself.
const (
	opForget      = 2
	opReadlink    = 5
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opGetXattr    = 22
	opListXattr   = 23
	opInit        = 26
	opReadDir     = 28
	opReleaseDir  = 29
	opSetLkw      = 33
	opInterrupt   = 36
	opIoctl       = 39
	opBatchForget = 42
)

const (
	bufferBytes = IOBytes + 4096
	// A write whose request, with its headers, is up to this size is copied, so that it holds no large buffer while it waits.
	smallWriteBytes = 16 << 10
	maxIdleReaders  = 2
	// maxPages bounds the pages, or pieces of a writev(2), in one request. It is the most that the kernel allows.
	maxPages = 256
)

// FileSystem answers the kernel.
type FileSystem interface {
	fuse.RawFileSystem
	// CanStartWrite reports whether a write may be made with StartWrite.
	CanStartWrite(in *fuse.WriteIn) bool
	// StartWrite is Write without a goroutine that waits for it. It keeps data but not in.
	// It calls beforeWait if it is about to block. done may run on any goroutine.
	StartWrite(in *fuse.WriteIn, data []byte, beforeWait func(), done func(fuse.Status))
}

// Loop is the readers of one device.
type Loop struct {
	fs       FileSystem
	device   int
	memory   *shm.Memory
	protocol *fuse.ProtocolServer
	// idle counts the readers that are in read(2), or will be without waiting for anything.
	idle    atomic.Int32
	buffers bufferPool
	started startedWrites
	poller  busyPoller
	solo    solo

	// working counts the requests under way, but for those that may wait for ever.
	working        atomic.Int32
	paused, frozen atomic.Bool
	ended          chan struct{}
	end            func()
}

// NewLoop returns a loop that does not read yet.
func NewLoop(device int, memory *shm.Memory, fs FileSystem, options *fuse.MountOptions) *Loop {
	l := &Loop{
		fs: fs, device: device, memory: memory, protocol: fuse.NewProtocolServer(fs, options),
		buffers: bufferPool{memory, make(chan shm.Cell, 16)}, ended: make(chan struct{}),
	}
	l.end = sync.OnceFunc(func() { close(l.ended) })
	return l
}

// Start answers the backlog and all that comes after it. inits has the request with which the kernel began the mount, if a daemon has had it.
func (l *Loop) Start(inits []shm.Cell, backlog Backlog) {
	for _, c := range inits {
		l.protocol.HandleRequest([][]byte{c.Bytes()}, [][]byte{make([]byte, 512)}) // go-fuse learns from it how to decode the others.
	}
	for _, c := range backlog.cells {
		serve := func() {
			if header(c.Bytes()).Padding&failed != 0 || l.dispatch(requestIn(c), nil) {
				l.memory.Free(c)
			}
		}
		if isForget(header(c.Bytes())) { // There may be one for every inode.
			serve()
		} else {
			go serve()
		}
	}
	l.addReader()
}

// Ended is closed when the mount has been removed or aborted.
func (l *Loop) Ended() <-chan struct{} { return l.ended }

// Pause leaves new requests to the next daemon, and gives those under way until ctx ends to be answered.
func (l *Loop) Pause(ctx context.Context) {
	l.paused.Store(true)
	for l.working.Load() > 0 && backoff.Sleep(ctx, time.Millisecond) {
	}
}

// Freeze leaves every unanswered request to the next daemon, so that no caller sees the errors of one that is stopping.
func (l *Loop) Freeze() { l.frozen.Store(true) }

// Frozen reports whether Freeze has been called.
func (l *Loop) Frozen() bool { return l.frozen.Load() }

func (l *Loop) addReader() {
	l.idle.Add(1)
	go l.read()
}

// stopReading is called by a reader that is about to wait. It sees to it that another is reading, or soon will be.
func (l *Loop) stopReading(alone bool) {
	switch {
	case l.idle.Add(-1) > 0:
	case alone:
		l.standBy()
	default:
		l.addReader()
	}
}

// read is one reader. It handles each request on the thread that read it.
func (l *Loop) read() {
	buffer := l.buffers.get()
	var alone, waited bool // alone says that the request's thread has lately had the mount to itself.
	// A request calls beforeWait before it blocks this reader, so that another reader takes over the device.
	beforeWait := func() {
		waited = true
		l.stopReading(alone)
		l.buffers.put(buffer) // There may be a reader that waits for each busy log.
	}
	for {
		arm(buffer)
		_, err := unix.Read(l.device, buffer.Bytes())
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) { // ENOENT means that the request was withdrawn.
			continue
		}
		if err != nil {
			l.end()
			return
		}
		if l.paused.Load() { // The request stays in the buffer, for the next daemon.
			return
		}
		l.poller.requestArrived()
		in := header(buffer.Bytes())
		alone = l.solo.note(in.Pid)
		waited = false
		switch handled := l.handleQuickly(buffer, beforeWait); {
		case handled && !waited:
			continue
		case handled:
			buffer = l.buffers.get()
		case in.Opcode == opRead:
			l.stopReading(alone)
			if moved := moveOut(l.memory, buffer); l.dispatch(requestIn(moved), buffer.Bytes()) {
				l.memory.Free(moved)
			}
		default:
			l.stopReading(alone)
			if !l.dispatch(requestIn(buffer), nil) {
				return
			}
		}
		// A reader that ends must not count itself as idle first, or the last other reader would rely on it.
		if idle := l.idle.Load(); idle >= maxIdleReaders || idle > 0 && alone {
			l.buffers.put(buffer)
			return
		}
		l.idle.Add(1)
		l.poller.poll(l.device)
	}
}

// handleQuickly deals with the requests that as a rule need no waiting. If one does, it calls beforeWait.
func (l *Loop) handleQuickly(buffer shm.Cell, beforeWait func()) (handled bool) {
	request := requestIn(buffer)
	switch header(request).Opcode {
	case opForget, opBatchForget:
		l.dispatch(request, nil)
		return true
	case opInterrupt:
		if !l.interruptWrite(shm.As[fuse.InterruptIn](buffer).Unique) {
			l.dispatch(request, nil)
		}
		return true
	case opWrite:
		if len(request) <= smallWriteBytes && l.fs.CanStartWrite(shm.As[fuse.WriteIn](buffer)) {
			l.startWrite(moveOut(l.memory, buffer), beforeWait)
			return true
		}
	}
	return false
}

// dispatch has go-fuse serve a request. With no buffer for the reply, it finds one. It returns false if the request is left to the next daemon.
func (l *Loop) dispatch(request, reply []byte) (done bool) {
	opcode := header(request).Opcode
	if opcode != opRead && opcode != opSetLkw {
		l.working.Add(1)
		defer l.working.Add(-1)
	}
	switch {
	case reply != nil:
	case opcode == opRead || opcode == opGetXattr || opcode == opListXattr || opcode == opReadDir || opcode == opIoctl || opcode == opReadlink:
		buffer := l.buffers.get()
		defer l.buffers.put(buffer)
		reply = buffer.Bytes()
	default:
		reply = make([]byte, 512)
	}
	begin(header(request))
	n, _ := l.protocol.HandleRequest([][]byte{request}, [][]byte{reply})
	if opcode == opInit {
		l.memory.Put(shm.Init, 1, request)
		// go-fuse allows only the pages that IOBytes fill. With large pages that would split a write into several records.
		(*fuse.InitOut)(unsafe.Pointer(&reply[unsafe.Sizeof(fuse.OutHeader{})])).MaxPages = maxPages
	}
	return n == 0 || l.send(reply[:n])
}

// send returns false if the loop is frozen. The write fails only if the request has been withdrawn or the mount is gone.
func (l *Loop) send(reply []byte) bool {
	if l.Frozen() {
		return false
	}
	_, _ = unix.Write(l.device, reply)
	return true
}
