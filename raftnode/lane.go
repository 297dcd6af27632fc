package raftnode

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxLaneBytes = 32 << 20 // queued for one connection
	// Frames are written together up to about this size.
	writeBytes = 128 << 10
	// Up to this much is written by whoever has it to send.
	eagerBytes = 32 << 10
	// Appends gather behind this many writes that have had no answer, for this long at most.
	maxUnanswered = 2
	gatherTime    = 2 * time.Millisecond
)

// EagerConn is a connection that can be written to without waiting, which saves waking a thread for a few bytes.
type EagerConn interface {
	// TryWrite takes all of p. Unless it reports that all has been sent, a Write must follow, if only of nothing.
	TryWrite(p []byte) (sent bool, err error)
}

// lane is one connection of a link, and the frames that wait for it.
type lane struct {
	link              *link
	conn              net.Conn
	eager             EagerConn   // conn, if it is one
	heard             atomic.Bool // since the last look
	quiet             int         // looks in a row that found nothing
	answeredSinceRead bool        // the reader's own
	due               atomic.Bool // it is in the host's dueLanes
	wake              chan struct{}
	later             *time.Timer
	// These belong to whoever set writing.
	frames []frame
	buffer []byte

	mu         sync.Mutex
	queue      []frame
	queueBytes int
	writing    bool
	hasAppends bool
	unanswered int // writes with appends, since the last answer to any
}

// dueLanes have frames that the next dispatch sends.
type dueLanes struct {
	mu    sync.Mutex
	lanes []*lane
}

func (l *lane) open(link *link, conn net.Conn) {
	l.link, l.conn, l.wake = link, conn, make(chan struct{}, 1)
	l.eager, _ = conn.(EagerConn)
	l.later = time.AfterFunc(gatherTime, l.flush)
}

// Read is called when the reader has used up all that had come, so it is time to act on that.
func (l *lane) Read(p []byte) (int, error) {
	l.answeredSinceRead = false
	l.link.host.dispatch()
	n, err := l.conn.Read(p)
	l.heard.Store(true)
	return n, err
}

// enqueue reports whether there was room, and whether the frame can wait. While the follower
// works on earlier appends of any group, later ones may as well gather: its answer sends them.
func (l *lane) enqueue(f frame) (queued, gathering bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queueBytes >= maxLaneBytes {
		return false, false
	}
	l.queue, l.queueBytes = append(l.queue, f), l.queueBytes+f.bytes()
	if len(f.message.GetEntries()) == 0 || l != &l.link.lanes[dataLane] {
		return true, false
	}
	l.hasAppends, gathering = true, l.unanswered >= maxUnanswered && l.queueBytes < writeBytes
	if gathering && len(l.queue) == 1 {
		l.later.Reset(gatherTime)
	}
	return true, gathering
}

// answered sends what has gathered. Answers that came together count as one.
func (l *lane) answered() {
	if l.answeredSinceRead {
		return
	}
	l.answeredSinceRead = true
	l.mu.Lock()
	l.unanswered = 0
	l.mu.Unlock()
	l.flush()
}

// send starts a frame on its way, and reports whether there was room.
func (l *lane) send(f frame) bool {
	queued, _ := l.enqueue(f)
	l.flush()
	return queued
}

// sendLater leaves a frame to the lane's goroutine, so that others can join it while that wakes.
func (l *lane) sendLater(f frame) {
	l.enqueue(f)
	if claimed, _ := l.claim(0); claimed {
		l.wake <- struct{}{}
	}
}

// add leaves a frame to the next dispatch, unless it is gathering.
func (l *lane) add(f frame) {
	if _, gathering := l.enqueue(f); !gathering && l.due.CompareAndSwap(false, true) {
		due := &l.link.host.due
		due.mu.Lock()
		defer due.mu.Unlock()
		due.lanes = append(due.lanes, l)
	}
}

func (h *Host) flushLanes() {
	var memory [8]*lane
	h.due.mu.Lock()
	lanes := append(memory[:0], h.due.lanes...)
	clear(h.due.lanes)
	h.due.lanes = h.due.lanes[:0]
	h.due.mu.Unlock()
	for _, l := range lanes {
		l.due.Store(false)
		l.flush()
	}
}

// claim makes the caller the one who writes, unless there is nothing to write or another
// is writing. If no more than takeBytes are queued, it also moves them to frames.
func (l *lane) claim(takeBytes int) (claimed, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing || len(l.queue) == 0 {
		return false, false
	}
	l.writing = true
	return true, l.queueBytes <= takeBytes && l.takeLocked()
}

// take moves the queue to frames. If there is nothing, it gives up the claim.
func (l *lane) take() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.takeLocked()
}

func (l *lane) takeLocked() bool {
	l.frames, l.queue, l.queueBytes = l.queue, l.frames[:0], 0
	if l.hasAppends {
		l.hasAppends = false
		l.unanswered++
	}
	l.writing = len(l.frames) > 0
	return l.writing
}

// flush starts the queue on its way without waiting.
func (l *lane) flush() {
	var takeBytes int
	if l.eager != nil {
		takeBytes = eagerBytes
	}
	if claimed, taken := l.claim(takeBytes); claimed && (!taken || l.writeEagerly()) {
		l.wake <- struct{}{}
	}
}

// writeEagerly reports whether it leaves something, and the claim, to the lane's goroutine.
func (l *lane) writeEagerly() (more bool) {
	var sent bool
	err := l.writeFrames(func(p []byte) (err error) {
		sent, err = l.eager.TryWrite(p)
		return err
	})
	if err != nil {
		go l.link.close(err)
		return false
	}
	return !sent || l.release()
}

// release gives up the claim, unless more has been queued.
func (l *lane) release() (more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writing = len(l.queue) > 0
	return l.writing
}

// writeAll is the lane's goroutine, which is handed the claim whenever writing may mean waiting.
func (l *lane) writeAll() error {
	write := func(p []byte) error {
		_, err := l.conn.Write(p)
		return err
	}
	for {
		select {
		case <-l.wake:
		case <-l.link.closed:
			return nil
		}
		var err error
		if l.eager != nil {
			err = write(nil) // what TryWrite has left
		}
		for err == nil && l.take() {
			err = l.writeFrames(write)
		}
		if err != nil {
			return err
		}
	}
}

func (l *lane) writeFrames(write func([]byte) error) (err error) {
	defer clear(l.frames)
	for i := 0; err == nil && i < len(l.frames); i++ {
		var last []byte
		if l.buffer, last = l.frames[i].append(l.buffer); len(last) < writeBytes {
			l.buffer, last = append(l.buffer, last...), nil
		}
		if l.frames[i] = (frame{}); last == nil && len(l.buffer) < writeBytes && i < len(l.frames)-1 {
			continue
		}
		if err = write(l.buffer); err == nil && last != nil {
			err = write(last)
		}
		if l.buffer = l.buffer[:0]; cap(l.buffer) > 2*maxMessageBytes {
			l.buffer = nil
		}
	}
	return err
}
