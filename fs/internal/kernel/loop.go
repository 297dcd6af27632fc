// Package kernel is the FUSE device: mounting, unmounting, and the threads that read the kernel's requests.
//
// It stands in for go-fuse's own loop, which ties a goroutine and a 1 MiB buffer to each request until that
// is answered. Here a small write is only started, and whoever commits its batch answers all its writers in
// a row. go-fuse decodes and dispatches every other request. The one lock, that of the started writes, is a leaf.
package kernel

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// IOBytes is the most that one request reads or writes.
const IOBytes = 1 << 20

// OpFlush is the opcode of the request that comes with each close(2).
const OpFlush = 25

// The opcodes that the loop looks at itself.
const (
	opForget      = 2
	opReadlink    = 5
	opRead        = 15
	opWrite       = 16
	opGetXattr    = 22
	opListXattr   = 23
	opInit        = 26
	opReadDir     = 28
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

// loop is the readers of one device.
type loop struct {
	fs       FileSystem
	fd       int
	protocol *fuse.ProtocolServer
	readers  sync.WaitGroup
	// idle counts the readers that are in read(2), or will be without waiting for anything.
	idle    atomic.Int32
	buffers bufferPool
	started startedWrites
	poller  busyPoller
	solo    solo
}

// Serve answers the requests on a device until the mount is gone, and then closes the device.
func Serve(fd int, fs FileSystem, options *fuse.MountOptions) {
	l := &loop{fs: fs, fd: fd, protocol: fuse.NewProtocolServer(fs, options), buffers: make(bufferPool, 16)}
	l.addReader()
	l.readers.Wait()
	l.started.pending.Wait()
	_ = unix.Close(l.fd)
}

func (l *loop) addReader() {
	l.idle.Add(1)
	l.readers.Go(l.read)
}

// stopReading is called by a reader that is about to wait. It sees to it that another is reading, or soon will be.
func (l *loop) stopReading(alone bool) {
	switch {
	case l.idle.Add(-1) > 0:
	case alone:
		l.standBy()
	default:
		l.addReader()
	}
}

// read is one reader. It handles each request on the thread that read it.
func (l *loop) read() {
	buffer := l.buffers.get()
	defer func() { l.buffers.put(buffer) }()
	var alone, waited bool // alone says that the request's thread has lately had the mount to itself.
	// A request calls beforeWait before it blocks this reader, so that another reader takes over the device.
	beforeWait := func() {
		waited = true
		l.stopReading(alone)
		l.buffers.put(buffer) // There may be a reader that waits for each busy log.
	}
	for {
		n, err := unix.Read(l.fd, buffer)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) { // ENOENT means that the request was withdrawn.
			continue
		}
		if err != nil {
			l.idle.Add(-1)
			return
		}
		l.poller.requestArrived()
		request := buffer[:n]
		alone = l.solo.note(header(request).Pid)
		waited = false
		switch handled := l.handleQuickly(request, beforeWait); {
		case handled && !waited:
			continue
		case handled:
			buffer = l.buffers.get()
		case header(request).Opcode == opRead:
			l.stopReading(alone)
			l.dispatch(bytes.Clone(request), buffer)
		default:
			l.stopReading(alone)
			l.dispatch(request, nil)
		}
		// A reader that ends must not count itself as idle first, or the last other reader would rely on it.
		if idle := l.idle.Load(); idle >= maxIdleReaders || idle > 0 && alone {
			return
		}
		l.idle.Add(1)
		l.poller.poll(l.fd)
	}
}

func header(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }

// handleQuickly deals with the requests that as a rule need no waiting. If one does, it calls beforeWait.
func (l *loop) handleQuickly(request []byte, beforeWait func()) (handled bool) {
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
		in := (*fuse.WriteIn)(unsafe.Pointer(&request[0]))
		if len(request) <= smallWriteBytes && l.fs.CanStartWrite(in) {
			l.startWrite(in, request[unsafe.Sizeof(*in):], beforeWait)
			return true
		}
	}
	return false
}

// dispatch has go-fuse serve a request. With no buffer for the reply, it finds one.
func (l *loop) dispatch(request, reply []byte) {
	switch opcode := header(request).Opcode; {
	case reply != nil:
	case opcode == opGetXattr || opcode == opListXattr || opcode == opReadDir || opcode == opIoctl || opcode == opReadlink:
		reply = l.buffers.get()
		defer l.buffers.put(reply)
	default:
		reply = make([]byte, 512)
	}
	n, _ := l.protocol.HandleRequest([][]byte{request}, [][]byte{reply})
	if header(request).Opcode == opInit {
		// go-fuse allows only the pages that IOBytes fill. With large pages that would split a write into several records.
		(*fuse.InitOut)(unsafe.Pointer(&reply[unsafe.Sizeof(fuse.OutHeader{})])).MaxPages = maxPages
	}
	if n > 0 {
		l.send(reply[:n])
	}
}

// send fails only if the request has been withdrawn or the mount is gone.
func (l *loop) send(reply []byte) { _, _ = unix.Write(l.fd, reply) }

// bufferPool is a free list of buffers outside Go's heap. Only the pages that
// are used cost memory, so a thousand readers can wait with one each.
type bufferPool chan []byte

func (p bufferPool) get() []byte {
	select {
	case buffer := <-p:
		return buffer
	default:
	}
	buffer, err := unix.Mmap(-1, 0, bufferBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return make([]byte, bufferBytes) // Munmap will refuse it, and the collector will free it.
	}
	return buffer
}

func (p bufferPool) put(buffer []byte) {
	select {
	case p <- buffer:
	default:
		_ = unix.Munmap(buffer)
	}
}
