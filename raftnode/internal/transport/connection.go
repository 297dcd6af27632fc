package transport

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	// A connection refuses frames while this much is queued.
	maxQueueBytes = 32 << 20
	// Frames are written together up to about this size.
	writeBytes = 128 << 10
	// A queue up to this size is written on the goroutine that flushes it, if the connection is an EagerConn.
	eagerBytes = 32 << 10
	// Once this many writes of appends have had no answer, further appends gather for up to gatherTime.
	maxUnanswered = 2
	gatherTime    = 2 * time.Millisecond
)

// EagerConn is a connection that can be written to without waiting, which saves waking a thread for a few bytes.
type EagerConn interface {
	// TryWrite takes all of p. Unless it reports that all has been sent, a Write must follow, even an empty one.
	TryWrite(p []byte) (sent bool, err error)
}

// connection is one connection of a link, and the frames that wait for it.
//
// One goroutine at a time holds the claim to write. That is the flusher while
// the write need not wait, and otherwise the connection's own goroutine.
type connection struct {
	conn         net.Conn
	eager        EagerConn // conn, if it is one
	data         bool      // this is the link's data connection
	fail         func(error)
	heard        atomic.Bool   // something has been read since the last check for silence
	silentChecks int           // belongs to link.checkSilence
	due          atomic.Bool   // the connection is in dueConnections
	wake         notify.Signal // hands the claim to the connection's goroutine
	gatherTimer  *time.Timer

	// These belong to the holder of the claim.
	frames []frame
	buffer []byte

	mu         sync.Mutex
	queue      []frame
	queueBytes int
	claimed    bool
	hasAppends bool // the queue has an append with entries
	unanswered int  // the writes with appends since the last answer to any
}

func (c *connection) open(conn net.Conn, data bool, fail func(error)) {
	c.conn = conn
	c.eager, _ = conn.(EagerConn)
	c.data = data
	c.fail = fail
	c.wake = notify.NewSignal()
	c.gatherTimer = time.AfterFunc(gatherTime, c.flush)
}

// enqueue reports whether there was room, and whether the frame can wait. While the follower works on
// earlier appends of any group, later ones may as well gather, and its answer then sends them together.
func (c *connection) enqueue(f frame) (queued, gathering bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queueBytes >= maxQueueBytes {
		return false, false
	}
	c.queue = append(c.queue, f)
	c.queueBytes += f.bytes()
	if !c.data || len(f.message.GetEntries()) == 0 {
		return true, false
	}
	c.hasAppends = true
	gathering = c.unanswered >= maxUnanswered && c.queueBytes < writeBytes
	if gathering && len(c.queue) == 1 {
		c.gatherTimer.Reset(gatherTime)
	}
	return true, gathering
}

// answered sends the appends that have gathered, because the follower has answered one.
func (c *connection) answered() {
	c.mu.Lock()
	c.unanswered = 0
	c.mu.Unlock()
	c.flush()
}

// send starts a frame on its way, and reports whether there was room.
func (c *connection) send(f frame) bool {
	queued, _ := c.enqueue(f)
	c.flush()
	return queued
}

// sendLater leaves a frame to the connection's goroutine, so that others can join it while that wakes.
func (c *connection) sendLater(f frame) {
	c.enqueue(f)
	if claimed, _ := c.claim(0); claimed {
		c.wake.Raise()
	}
}

// flush starts the queue on its way without waiting.
func (c *connection) flush() {
	var takeBytes int
	if c.eager != nil {
		takeBytes = eagerBytes
	}
	claimed, taken := c.claim(takeBytes)
	if taken {
		claimed = c.writeEagerly()
	}
	if claimed {
		c.wake.Raise()
	}
}

// claim gives the caller the claim, unless there is nothing to write or another goroutine
// has it. If no more than takeBytes are queued, it also moves them to c.frames.
func (c *connection) claim(takeBytes int) (claimed, taken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.claimed || len(c.queue) == 0 {
		return false, false
	}
	c.claimed = true
	return true, c.queueBytes <= takeBytes && c.takeLocked()
}

// take moves the queue to c.frames. If the queue is empty, it gives up the claim and reports false.
func (c *connection) take() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.takeLocked()
}

func (c *connection) takeLocked() bool {
	c.frames, c.queue = c.queue, c.frames[:0]
	c.queueBytes = 0
	if c.hasAppends {
		c.hasAppends = false
		c.unanswered++
	}
	c.claimed = len(c.frames) > 0
	return c.claimed
}

// writeEagerly writes c.frames without waiting, and reports whether the claim must pass to the connection's goroutine.
func (c *connection) writeEagerly() (more bool) {
	var sent bool
	err := c.writeFrames(func(p []byte) (err error) {
		sent, err = c.eager.TryWrite(p)
		return err
	})
	if err != nil {
		go c.fail(err) // Closing the link calls the handler, and the flusher may be the handler.
		return false
	}
	return !sent || c.release()
}

// release gives up the claim, unless more has been queued.
func (c *connection) release() (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.claimed = len(c.queue) > 0
	return c.claimed
}

// writeUntil is the connection's goroutine.
func (c *connection) writeUntil(closed <-chan struct{}) error {
	write := func(p []byte) error {
		_, err := c.conn.Write(p)
		return err
	}
	for {
		select {
		case <-c.wake:
		case <-closed:
			return nil
		}
		var err error
		if c.eager != nil {
			err = write(nil) // This sends what TryWrite has left.
		}
		for err == nil && c.take() {
			err = c.writeFrames(write)
		}
		if err != nil {
			return err
		}
	}
}

// writeFrames copies small frames together, and writes a large body from where it lies.
func (c *connection) writeFrames(write func([]byte) error) (err error) {
	defer clear(c.frames)
	for i := 0; err == nil && i < len(c.frames); i++ {
		var last []byte
		c.buffer, last = c.frames[i].append(c.buffer)
		c.frames[i] = frame{}
		if len(last) < writeBytes {
			c.buffer = append(c.buffer, last...)
			last = nil
		}
		if last == nil && len(c.buffer) < writeBytes && i < len(c.frames)-1 {
			continue
		}
		err = write(c.buffer)
		if err == nil && last != nil {
			err = write(last)
		}
		c.buffer = c.buffer[:0]
		if cap(c.buffer) > 2*rawnode.MaxMessageBytes {
			c.buffer = nil
		}
	}
	return err
}
