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

// LinkConns is the number of connections in a link. Heartbeats, votes and small
// calls have one to themselves, so that they never wait behind records.
const LinkConns = 2

const (
	controlLane = iota
	dataLane
)

// link is the connections to one run of another node. If either fails, both are closed.
type link struct {
	host      *Host
	node      NodeID
	lanes     [LinkConns]lane
	closed    chan struct{}
	closeOnce sync.Once
	serving   atomic.Int32
	slowAt    atomic.Int64 // see chooseSpares

	mu       sync.Mutex
	calls    map[uint64]chan []byte
	lastCall uint64
}

func (l *link) start(conns [LinkConns]net.Conn) {
	for i, conn := range conns {
		l.lanes[i].open(l, conn)
	}
	for i := range l.lanes {
		l.host.workers.Go(func() { l.close(l.read(&l.lanes[i])) })
		l.host.workers.Go(func() { l.close(l.lanes[i].writeAll()) })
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

func (l *link) read(lane *lane) error {
	defer l.host.dispatch()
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
			if f.message.GetType() == raftpb.MsgAppResp {
				lane.answered()
			}
			l.host.deliver(tlog.ID(f.id), f.message)
		case callFrame:
			l.serve(f)
		case replyFrame:
			l.finishCall(f)
		}
	}
}

// sendRaft queues a message for the next dispatch. Raft sends again what is lost.
func (h *Host) sendRaft(to NodeID, group tlog.ID, m *raftpb.Message) {
	l := h.link(to)
	if l == nil {
		return
	}
	lane := &l.lanes[controlLane]
	if kind := m.GetType(); kind == raftpb.MsgSnap || group != SystemGroup && (kind == raftpb.MsgApp || kind == raftpb.MsgAppResp) {
		lane = &l.lanes[dataLane]
	}
	lane.add(frame{kind: raftFrame, id: uint64(group), message: m})
}

const heartbeatInterval = 200 * time.Millisecond

// How many heartbeats each lane may miss. The data lane's wait behind records.
var allowedSilence = [LinkConns]int{5, 50}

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
		for lane := range LinkConns {
			l.lanes[lane].send(beat)
		}
	}
}
