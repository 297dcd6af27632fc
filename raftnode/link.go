package raftnode

import (
	"bufio"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// Lanes is the number of connections in a link. Heartbeats, votes and small
// calls have one to themselves, so that they never wait behind records.
const Lanes = 2

const (
	controlLane = iota
	dataLane
)

const (
	maxLaneBytes = 32 << 20 // queued for one connection
	// Frames are written together up to about this size.
	writeBytes    = 128 << 10
	maxUnanswered = 2
	// How long an unhurried frame may wait.
	unhurriedDelay = 2 * time.Millisecond
)

// link is the connections to one run of another node. If either fails, both are closed.
type link struct {
	host       *Host
	node       NodeID
	lanes      [Lanes]lane
	closed     chan struct{}
	closeOnce  sync.Once
	serving    atomic.Int32
	unanswered atomic.Int32 // appends, since the last answer to any

	mu       sync.Mutex
	calls    map[uint64]chan []byte
	lastCall uint64
}

type lane struct {
	conn  net.Conn
	heard atomic.Bool // since the last look
	quiet int         // looks in a row that found nothing
	wake  chan struct{}
	later *time.Timer

	mu         sync.Mutex
	queue      []frame
	queueBytes int
}

func (l *link) start(conns [Lanes]net.Conn) {
	for i, conn := range conns {
		lane := &l.lanes[i]
		lane.conn, lane.wake = conn, make(chan struct{}, 1)
		lane.later = time.AfterFunc(0, lane.wakeWriter)
	}
	for i := range l.lanes {
		l.host.workers.Go(func() { l.close(l.read(&l.lanes[i])) })
		l.host.workers.Go(func() { l.close(l.write(&l.lanes[i])) })
	}
}

func (l *link) close(cause error) {
	l.closeOnce.Do(func() {
		close(l.closed)
		l.host.linkClosed(l, cause)
		for i := range l.lanes {
			_ = l.lanes[i].conn.Close()
		}
	})
}

// send queues a frame, and reports whether there was room.
func (l *link) send(laneIndex int, f frame) bool {
	lane := &l.lanes[laneIndex]
	lane.mu.Lock()
	defer lane.mu.Unlock()
	if lane.queueBytes >= maxLaneBytes {
		return false
	}
	lane.queue, lane.queueBytes = append(lane.queue, f), lane.queueBytes+f.bytes()
	if !f.unhurried || lane.queueBytes >= writeBytes {
		lane.wakeWriter()
	} else if len(lane.queue) == 1 {
		lane.later.Reset(unhurriedDelay)
	}
	return true
}

func (lane *lane) wakeWriter() {
	select {
	case lane.wake <- struct{}{}:
	default:
	}
}

func (l *link) write(lane *lane) (err error) {
	var frames []frame
	var buffer []byte
	for {
		select {
		case <-lane.wake:
		case <-l.closed:
			return nil
		}
		lane.mu.Lock()
		frames, lane.queue, lane.queueBytes = lane.queue, frames[:0], 0
		lane.mu.Unlock()
		for i := range frames {
			var last []byte
			if buffer, last = frames[i].append(buffer); len(last) < writeBytes {
				buffer, last = append(buffer, last...), nil
			}
			if frames[i] = (frame{}); last == nil && len(buffer) < writeBytes && i < len(frames)-1 {
				continue
			}
			if _, err = lane.conn.Write(buffer); err == nil && last != nil {
				_, err = lane.conn.Write(last)
			}
			if err != nil {
				return err
			}
			if buffer = buffer[:0]; cap(buffer) > 2*maxMessageBytes {
				buffer = nil
			}
		}
	}
}

func (lane *lane) Read(p []byte) (int, error) {
	n, err := lane.conn.Read(p)
	lane.heard.Store(true)
	return n, err
}

func (l *link) read(lane *lane) error {
	reader := frameReader{from: l.node, source: bufio.NewReaderSize(lane, 16<<10)}
	for {
		f, err := reader.read()
		if errors.Is(err, tlog.ErrMalformed) {
			l.host.Logger.Warn("refused a frame and closed the link", "node", l.node, "error", err)
		}
		if err != nil {
			return err
		}
		switch f.kind {
		case heartbeatFrame:
			if lane == &l.lanes[controlLane] {
				l.host.heard(l, f)
			}
		case raftFrame:
			if f.message.GetType() == raftpb.MsgAppResp && l.unanswered.Swap(0) > maxUnanswered {
				l.lanes[dataLane].wakeWriter()
			}
			l.host.deliver(tlog.ID(f.id), f.message)
		case callFrame:
			l.serve(f)
		case replyFrame:
			l.finishCall(f)
		}
	}
}

func (h *Host) sendRaft(to NodeID, group tlog.ID, m *raftpb.Message, unhurried bool) {
	l := h.link(to)
	if l == nil {
		return
	}
	lane := controlLane
	if kind := m.GetType(); kind == raftpb.MsgSnap || group != SystemGroup && (kind == raftpb.MsgApp || kind == raftpb.MsgAppResp) {
		lane = dataLane
	}
	// While the follower works on earlier appends of any group, later ones may as well gather: its first answer sends them.
	if lane == dataLane && len(m.Entries) > 0 && !unhurried {
		unhurried = l.unanswered.Add(1) > maxUnanswered
	}
	l.send(lane, frame{kind: raftFrame, id: uint64(group), message: m, unhurried: unhurried}) // Raft sends again what is lost
}

const heartbeatInterval = 200 * time.Millisecond

// How many heartbeats each lane may miss. The data lane's wait behind records.
var allowedSilence = [Lanes]int{5, 50}

var errSilent = errors.New("no heartbeat came")

func (h *Host) watchLinks() {
	for {
		select {
		case <-h.ctx.Done():
			return
		case <-time.After(heartbeatInterval):
		}
		h.MeasureSpace()
		h.sendHeartbeats()
		// Counting looks, and not time, keeps a node that was itself paused from blaming the others.
		for _, l := range h.links() {
			for i := range l.lanes {
				if lane := &l.lanes[i]; lane.heard.Swap(false) {
					lane.quiet = 0
				} else if lane.quiet++; lane.quiet >= allowedSilence[i] {
					l.close(errSilent)
				}
			}
		}
	}
}

// MeasureSpace updates whether this node counts as full, which otherwise happens with each heartbeat.
func (h *Host) MeasureSpace() { h.full.Store(h.Store.Full()) }

func (h *Host) sendHeartbeats() {
	beat := frame{kind: heartbeatFrame, id: uint64(h.Clock().UnixNano())}
	if h.full.Load() {
		beat.method |= fullFlag
	}
	if h.leaving.Load() {
		beat.method |= leavingFlag
	}
	for _, l := range h.links() {
		for lane := range Lanes {
			l.send(lane, beat)
		}
	}
}
