package transport

import (
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/clock"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

const heartbeatInterval = 200 * time.Millisecond

// allowedSilence is how many heartbeats each connection may miss. Those on the data connection wait behind records.
var allowedSilence = [LinkConns]int{controlConn: 5, dataConn: 50}

var errSilent = errors.New("no heartbeat came")

func (t *Transport) watchLinks() {
	for {
		select {
		case <-t.closed:
			return
		case <-time.After(heartbeatInterval):
		}
		t.MeasureSpace()
		t.sendHeartbeats()
		for _, l := range t.links() {
			l.checkSilence()
		}
	}
}

// checkSilence counts its own calls and not time, so that a node that was itself paused does not blame the others.
func (l *link) checkSilence() {
	for i := range l.conns {
		c := &l.conns[i]
		c.silentChecks++
		if c.heard.Swap(false) {
			c.silentChecks = 0
		}
		if c.silentChecks >= allowedSilence[i] {
			l.close(errSilent)
		}
	}
}

// MeasureSpace updates whether this node counts as full, which otherwise happens with each heartbeat.
func (t *Transport) MeasureSpace() { t.SetShortage(t.config.MeasureShortage()) }

// SetShortage says whether this node counts as full, and for want of what.
func (t *Transport) SetShortage(lacks disk.Resource, full bool) {
	var bits uint32
	if full {
		bits = fullFlag | uint32(lacks)<<lacksShift
	}
	t.shortage.Store(bits)
}

func shortageOf(bits Method) (_ disk.Resource, full bool) {
	return disk.Resource(bits >> lacksShift), bits&fullFlag != 0
}

// Leave tells the other nodes that this one is stopping on purpose.
func (t *Transport) Leave() {
	t.leaving.Store(true)
	t.sendHeartbeats()
}

func (t *Transport) sendHeartbeats() {
	beat := frame{kind: heartbeatFrame, id: uint64(t.config.Clock().UnixNano())}
	beat.method |= Method(t.shortage.Load())
	if t.leaving.Load() {
		beat.method |= leavingFlag
	}
	for _, l := range t.links() {
		for i := range l.conns {
			l.conns[i].send(beat)
		}
	}
}

func (t *Transport) receiveHeartbeat(l *link, beat frame) {
	wasFull := t.Peer(l.node).Full
	t.changeView(l, func(v *peerView) {
		v.Lacks, v.Full = shortageOf(beat.method)
		v.Leaving = beat.method&leavingFlag != 0
		v.clock = clock.Reading{UnixNano: int64(beat.id), At: time.Now()}
	})
	if wasFull && !t.Peer(l.node).Full {
		t.config.Handler.PeerChanged(l.node)
	}
}
