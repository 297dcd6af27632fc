package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	// Small frames are copied together into chunks of this size.
	chunkBytes = 64 << 10
	readBytes  = 16 << 10
	maxYields  = 16
)

// Conn is one end of a connection. One goroutine at a time may call Receive, and any may send. Sending never waits.
//
// One goroutine at a time holds the claim to write. That is a sender while the write need not wait, and otherwise the connection's own.
type Conn struct {
	conn            net.Conn
	eager           raftnode.EagerConn // conn, if it is one
	reader          *bufio.Reader
	header          [headerBytes]byte
	scratch         [1024]byte // holds a short message
	maxMessageBytes int
	wake            notify.Signal // hands the claim to the connection's goroutine
	queuedBytes     atomic.Int64
	closed          chan struct{}
	closeOnce       sync.Once

	mu      sync.Mutex
	queue   []*Buffer
	claimed bool
}

// NewConn takes a connection over. It refuses longer messages than maxMessageBytes, and calls heard whenever bytes have come.
func NewConn(conn net.Conn, maxMessageBytes int, heard func()) *Conn {
	c := &Conn{conn: conn, maxMessageBytes: maxMessageBytes, wake: notify.NewSignal(), closed: make(chan struct{})}
	c.eager, _ = conn.(raftnode.EagerConn)
	c.reader = bufio.NewReaderSize(source{conn, heard}, readBytes)
	go c.writeUntilClosed()
	return c
}

type source struct {
	conn  net.Conn
	heard func()
}

func (s source) Read(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	if n > 0 {
		s.heard()
	}
	return n, err
}

// Receive waits for the next frame.
func (c *Conn) Receive() (f Received, err error) {
	if _, err := io.ReadFull(c.reader, c.header[:]); err != nil {
		return f, err
	}
	f = Received{Kind: Kind(c.header[0]), ID: binary.LittleEndian.Uint64(c.header[1:])}
	messageBytes, dataBytes := binary.LittleEndian.Uint32(c.header[9:]), binary.LittleEndian.Uint32(c.header[13:])
	if messageBytes > uint32(c.maxMessageBytes) || dataBytes > MaxDataBytes {
		return f, fmt.Errorf("%w: a frame with a message of %d bytes and %d bytes of data is too large", tlog.ErrMalformed, messageBytes, dataBytes)
	}
	if int(messageBytes) > len(c.scratch) {
		f.Message = make([]byte, messageBytes)
	} else {
		f.Message = c.scratch[:messageBytes]
	}
	if _, err = io.ReadFull(c.reader, f.Message); err == nil && dataBytes > 0 {
		f.Data = NewBuffer(int(dataBytes))
		_, err = io.ReadFull(c.reader, f.Data.bytes)
	}
	return f, err
}

// HasMore reports whether a part of the next frame has been read already. It is for the goroutine that calls Receive.
func (c *Conn) HasMore() bool { return c.reader.Buffered() > 0 }

// Send copies a frame and leaves it to the connection's goroutine, so that others can join it while that wakes.
func (c *Conn) Send(f Frame) {
	if c.enqueue(&f) {
		c.wake.Raise()
	}
}

// SendNow is Send for a frame that no other is likely to follow. It saves waking a thread by making the system call itself.
func (c *Conn) SendNow(f Frame) {
	if c.enqueue(&f) && (c.eager == nil || f.bytes() > chunkBytes || c.writeEagerly()) {
		c.wake.Raise()
	}
}

// QueuedBytes counts what has been sent and not yet written. Senders bound it.
func (c *Conn) QueuedBytes() int64 { return c.queuedBytes.Load() }

// enqueue reports whether the caller has got the claim.
func (c *Conn) enqueue(f *Frame) (claimed bool) {
	var large *Buffer
	if f.bytes() > chunkBytes {
		large = NewBuffer(f.bytes())
		f.appendTo(large.bytes[:0])
	}
	c.queuedBytes.Add(int64(f.bytes()))
	c.mu.Lock()
	defer c.mu.Unlock()
	if large != nil {
		c.queue = append(c.queue, large)
	} else {
		chunk := c.chunkLocked(f.bytes())
		chunk.bytes = f.appendTo(chunk.bytes)
	}
	claimed = !c.claimed
	c.claimed = true
	return claimed
}

// chunkLocked returns the queue's last buffer, which is a new one unless that has room.
func (c *Conn) chunkLocked(room int) *Buffer {
	if n := len(c.queue); n > 0 && len(c.queue[n-1].bytes)+room <= cap(c.queue[n-1].bytes) {
		return c.queue[n-1]
	}
	chunk := NewBuffer(chunkBytes)
	chunk.bytes = chunk.bytes[:0]
	c.queue = append(c.queue, chunk)
	return chunk
}

// take removes the first buffer from the queue. If there is none it gives up the claim.
func (c *Conn) take() *Buffer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) == 0 {
		c.claimed = false
		return nil
	}
	first := c.queue[0]
	c.queue = slices.Delete(c.queue, 0, 1)
	return first
}

func (c *Conn) written(b *Buffer, err error) {
	c.queuedBytes.Add(-int64(len(b.bytes)))
	b.Release()
	if err != nil {
		c.Close()
	}
}

// writeEagerly writes one buffer without waiting, and reports whether the claim must pass to the connection's goroutine.
func (c *Conn) writeEagerly() (more bool) {
	b := c.take()
	sent, err := c.eager.TryWrite(b.bytes)
	c.written(b, err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.claimed = !sent || len(c.queue) > 0
	return c.claimed
}

func (c *Conn) writeUntilClosed() {
	for {
		select {
		case <-c.wake:
		case <-c.closed:
			return
		}
		c.gather()
		if c.eager != nil {
			c.written(&Buffer{}, c.write(nil)) // This sends what TryWrite has left.
		}
		for b := c.take(); b != nil; b = c.take() {
			c.written(b, c.write(b.bytes))
		}
	}
}

// gather gives the processor away for as long as small frames keep coming, so that a burst of them shares one system call.
func (c *Conn) gather() {
	for seen, yields := int64(0), 0; yields < maxYields; yields++ {
		queued := c.queuedBytes.Load()
		if queued == seen || queued >= chunkBytes {
			return
		}
		seen = queued
		unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) //nolint:errcheck // It cannot fail.
	}
}

func (c *Conn) write(p []byte) error {
	_, err := c.conn.Write(p)
	return err
}

// Closed is closed by Close, and when a write fails.
func (c *Conn) Closed() <-chan struct{} { return c.closed }

// Close drops what has not been written, and makes Receive fail.
func (c *Conn) Close() {
	c.closeOnce.Do(func() {
		close(c.closed)
		go c.conn.Close() // Closing a socket waits for its reader, and the caller may hold a lock.
	})
}
