package raftnode

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// PeerState is what this node knows of another.
type PeerState struct {
	Live    bool
	Since   time.Time // when Live last changed; zero if the node has not been seen
	Boot    uint64    // counts the node's starts
	Full    bool
	Leaving bool // it said that it is stopping on purpose
}

type peer struct{ view atomic.Pointer[peerView] }

// peerView is replaced, under the host's lock, and never changed.
type peerView struct {
	PeerState
	link    *link
	clock   int64 // the node's, in Unix nanoseconds
	clockAt time.Time
}

var errReplaced = errors.New("the link was ended by this node")

func (h *Host) view(node NodeID) *peerView {
	if p := (*h.peers.Load())[node]; p != nil {
		return p.view.Load()
	}
	return &peerView{}
}

func (h *Host) link(node NodeID) *link { return h.view(node).link }

func (h *Host) links() (links []*link) {
	for _, p := range *h.peers.Load() {
		if l := p.view.Load().link; l != nil {
			links = append(links, l)
		}
	}
	return links
}

// Peer returns the state of a node, which may be this one.
func (h *Host) Peer(node NodeID) PeerState {
	if node == h.Node {
		return PeerState{Live: true, Since: h.started, Boot: h.Boot, Full: h.full.Load(), Leaving: h.leaving.Load()}
	}
	return h.view(node).PeerState
}

// Live reports whether a node is this one or has a link to it.
func (h *Host) Live(node NodeID) bool { return h.Peer(node).Live }

// Full reports whether a node has said that it has no room for records.
func (h *Host) Full(node NodeID) bool { return h.Peer(node).Full }

// MajorityHasRoom reports whether records can commit among these voters without a full disk's help.
func (h *Host) MajorityHasRoom(voters []ReplicaID) bool {
	return majority(voters, func(node NodeID) bool { return h.Live(node) && !h.Full(node) })
}

// MajorityLive reports whether this node can reach most of these voters.
func (h *Host) MajorityLive(voters []ReplicaID) bool { return majority(voters, h.Live) }

// majority reports whether most of the voters are on nodes that pass a test.
func majority(voters []ReplicaID, passes func(NodeID) bool) bool {
	count := 0
	for _, voter := range voters {
		if passes(voter.Node()) {
			count++
		}
	}
	return count > len(voters)/2
}

// LivePeers returns the other nodes that have a link to this one.
func (h *Host) LivePeers() (nodes []NodeID) {
	for _, l := range h.links() {
		nodes = append(nodes, l.node)
	}
	slices.Sort(nodes)
	return nodes
}

// Attach makes a link of connections to a node whose identity the caller has
// checked. It replaces any other, and the result is closed when it ends.
func (h *Host) Attach(node NodeID, boot uint64, conns [LinkConns]net.Conn) <-chan struct{} {
	l := &link{host: h, node: node, closed: make(chan struct{}), calls: map[uint64]chan []byte{}}
	h.mu.Lock()
	if h.ctx.Err() != nil {
		h.mu.Unlock()
		for _, conn := range conns {
			_ = conn.Close()
		}
		return h.ctx.Done()
	}
	old := h.link(node)
	peers := maps.Clone(*h.peers.Load())
	peers[node] = &peer{}
	peers[node].view.Store(&peerView{PeerState: PeerState{Live: true, Since: time.Now(), Boot: boot}, link: l})
	l.start(conns)
	h.peers.Store(&peers)
	h.mu.Unlock()
	if old != nil {
		old.close(errReplaced)
	}
	h.sendHeartbeats()
	h.Owner.PeerChanged(node)
	return l.closed
}

// Detach ends the link to a node.
func (h *Host) Detach(node NodeID) {
	if l := h.link(node); l != nil {
		l.close(errReplaced)
	}
}

// changeView updates what is known of a link's node, unless the link has been replaced.
func (h *Host) changeView(l *link, change func(*peerView)) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	view := *h.view(l.node)
	if view.link != l {
		return false
	}
	change(&view)
	(*h.peers.Load())[l.node].view.Store(&view)
	return true
}

func (h *Host) linkClosed(l *link, cause error) {
	if h.changeView(l, func(v *peerView) { v.link, v.Live, v.Full, v.Since = nil, false, false, time.Now() }) && h.ctx.Err() == nil {
		h.Logger.Info("lost the link to a node", "node", l.node, "cause", cause)
		h.Owner.PeerChanged(l.node)
	}
}

func (h *Host) heard(l *link, beat frame) {
	wasFull := h.Full(l.node)
	h.changeView(l, func(v *peerView) {
		v.Full, v.Leaving = beat.method&fullFlag != 0, beat.method&leavingFlag != 0
		v.clock, v.clockAt = int64(beat.id), time.Now()
	})
	if wasFull && !h.Full(l.node) {
		h.Owner.PeerChanged(l.node)
	}
}

// Now is this node's clock, unless that is more than a second from the median
// of all it can reach. Between two clocks the earlier wins: one that runs
// ahead would expire records, and commit times could never come back from it.
func (h *Host) Now() time.Time {
	own := h.Clock()
	var memory [8]int64
	clocks := append(memory[:0], own.UnixNano())
	for _, p := range *h.peers.Load() {
		if v := p.view.Load(); v.clock != 0 {
			clocks = append(clocks, v.clock+int64(time.Since(v.clockAt)))
		}
	}
	slices.Sort(clocks)
	if median := time.Unix(0, clocks[(len(clocks)-1)/2]); median.Sub(own).Abs() > time.Second {
		return median
	}
	return own
}
