package kernel

import (
	"os"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// Each request lies in shared memory from the moment that it is read until it has been answered. So whoever has the device
// next knows what the kernel is waiting for, and needs no help from it: only Linux 6.9 and later can send a request again.

// The padding of a request's header, which the kernel leaves 0, tells what has become of the request.
const (
	// inherited marks a request that another process has read.
	inherited = 1 << iota
	// begun marks one that a daemon has started on, and retried one that a second daemon has.
	begun
	retried
	// failed marks one that was answered with an error while there was no daemon.
	failed
)

// Inherited reports whether another process read a request, and so may have been sent its interrupt.
func Inherited(in *fuse.InHeader) bool { return in.Padding&inherited != 0 }

// Retried reports whether another daemon has worked on a request.
func Retried(in *fuse.InHeader) bool { return in.Padding&retried != 0 }

func begin(in *fuse.InHeader) {
	if in.Padding&begun != 0 {
		in.Padding |= retried
	}
	in.Padding |= begun
}

func header(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }

func requestIn(c shm.Cell) []byte { return c.Bytes()[:header(c.Bytes()).Length] }

// arm readies a buffer for read(2), so that a request counts as soon as the kernel has put it there.
func arm(buffer shm.Cell) {
	buffer.SetKind(shm.Scratch)
	*header(buffer.Bytes()) = fuse.InHeader{}
	buffer.SetKind(shm.Request)
}

// moveOut copies the request in a buffer to a cell of its own size.
func moveOut(memory *shm.Memory, buffer shm.Cell) shm.Cell {
	moved := memory.Put(shm.Request, 0, requestIn(buffer))
	buffer.SetKind(shm.Scratch)
	return moved
}

// Backlog is the requests that the last process left.
type Backlog struct {
	cells []shm.Cell
	// Unanswered has the ids of those whose callers have had no answer from a daemon. What such a request opened is open to nobody.
	Unanswered map[uint64]bool
}

// Inherit sorts out the cells of requests that the last process left, and frees those that need nothing more.
func Inherit(device int, memory *shm.Memory, cells []shm.Cell) Backlog {
	b := Backlog{Unanswered: map[uint64]bool{}}
	for _, c := range cells {
		in := header(c.Bytes())
		switch {
		case in.Length == 0, in.Opcode == opInterrupt, b.Unanswered[in.Unique]:
			memory.Free(c)
		case isForget(in) && in.Padding&begun != 0: // To count it twice would forget an inode that the kernel still has.
			memory.Free(c)
		case !isForget(in) && in.Padding&failed == 0 && !awaited(device, in.Unique):
			memory.Free(c)
		default:
			in.Padding |= inherited
			b.Unanswered[in.Unique] = true
			b.cells = append(b.cells, c)
		}
	}
	return b
}

func isForget(in *fuse.InHeader) bool { return in.Opcode == opForget || in.Opcode == opBatchForget }

// awaited reports whether the kernel waits for the answer to a request. It does not if that has been sent, or if the reader died
// while the request was being copied. The question is the answer to an interrupt, which changes nothing and fails for an unknown request.
func awaited(device int, id uint64) bool { return sendStatus(device, id|1, fuse.OK) == nil }

func sendStatus(device int, id uint64, status fuse.Status) error {
	_, err := unix.Write(device, Reply(id, status, nil))
	return err
}

// Reply encodes the answer to a request.
func Reply(id uint64, status fuse.Status, body []byte) []byte {
	out := fuse.OutHeader{Length: uint32(int(unsafe.Sizeof(fuse.OutHeader{})) + len(body)), Status: -int32(status), Unique: id}
	return append(shm.BytesOf(&out), body...)
}

// The kernel fails a request if its reader is killed while a page of the buffer is being faulted in. This much covers what stdio writes.
const residentBytes = 12 << 10

// bufferPool is a free list of buffers. Only the pages that are used cost memory, so a thousand readers can wait with one each.
type bufferPool struct {
	memory *shm.Memory
	free   chan shm.Cell
}

func (p *bufferPool) get() shm.Cell {
	select {
	case buffer := <-p.free:
		return buffer
	default:
	}
	buffer := p.memory.New(bufferBytes)
	for at := 0; at < residentBytes; at += os.Getpagesize() {
		buffer.Bytes()[at] = 0
	}
	return buffer
}

func (p *bufferPool) put(buffer shm.Cell) {
	buffer.SetKind(shm.Scratch)
	select {
	case p.free <- buffer:
	default:
		p.memory.Free(buffer)
	}
}
