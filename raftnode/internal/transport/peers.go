package transport

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/clock"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
)

type peer struct{ view atomic.Pointer[peerView] }

// peerView is replaced under Transport.mu and never changed, so that readers need no lock.
type peerView struct {
	cluster.PeerState
	link  *link
	clock clock.Reading
}

var (
	unknownPeer peerView
	errEnded    = errors.New("the link was ended by this node")
)

func (t *Transport) view(node cluster.NodeID) *peerView {
	if p := (*t.peers.Load())[node]; p != nil {
		return p.view.Load()
	}
	return &unknownPeer
}

func (t *Transport) link(node cluster.NodeID) *link { return t.view(node).link }

func (t *Transport) links() (links []*link) {
	for _, p := range *t.peers.Load() {
		if l := p.view.Load().link; l != nil {
			links = append(links, l)
		}
	}
	return links
}

// Peer returns the state of a node, which may be this one.
func (t *Transport) Peer(node cluster.NodeID) cluster.PeerState {
	if node == t.config.Node {
		lacks, full := shortageOf(Method(t.shortage.Load()))
		return cluster.PeerState{Live: true, Since: t.started, Boot: t.config.Boot, Full: full, Lacks: lacks, Leaving: t.leaving.Load()}
	}
	return t.view(node).PeerState
}

// LivePeers returns the other nodes that have a link to this one, in order.
func (t *Transport) LivePeers() (nodes []cluster.NodeID) {
	for _, l := range t.links() {
		nodes = append(nodes, l.node)
	}
	slices.Sort(nodes)
	return nodes
}

// Now is this node's clock, checked against the clocks that heartbeats have brought.
func (t *Transport) Now() time.Time {
	var memory [8]clock.Reading
	return clock.Choose(t.config.Clock(), t.appendClocks(memory[:0]), t.passed.Load())
}

// NotePassed tells Now of a time, in Unix nanoseconds, that has passed.
func (t *Transport) NotePassed(unixNano int64) { t.passed.Store(unixNano) }

// AgreedNanos is the time that the clocks of a majority of so many members have reached, or 0 if too few have been heard.
func (t *Transport) AgreedNanos(members int) int64 {
	var memory [8]clock.Reading
	return clock.Agreed(t.config.Clock(), t.appendClocks(memory[:0]), members)
}

func (t *Transport) appendClocks(readings []clock.Reading) []clock.Reading {
	for _, p := range *t.peers.Load() {
		readings = append(readings, p.view.Load().clock)
	}
	return readings
}

// NoteSlow records that a node has been slow to acknowledge appends.
func (t *Transport) NoteSlow(node cluster.NodeID) {
	if l := t.link(node); l != nil {
		l.slowAt.Store(int64(time.Since(t.started)))
	}
}

// SlowAt returns a number that is larger the more recently a node was slow, or 0 if it has not been on its present link.
func (t *Transport) SlowAt(node cluster.NodeID) int64 {
	if l := t.link(node); l != nil {
		return l.slowAt.Load()
	}
	return 0
}

// Attach makes a link of connections to a node, in place of any other. The result is closed when the link ends.
func (t *Transport) Attach(node cluster.NodeID, boot uint64, conns [LinkConns]net.Conn) <-chan struct{} {
	t.mu.Lock()
	if t.isClosed() {
		t.mu.Unlock()
		for _, conn := range conns {
			_ = conn.Close()
		}
		return t.closed
	}
	old := t.link(node)
	l := newLink(t, node, conns)
	peers := maps.Clone(*t.peers.Load())
	peers[node] = &peer{}
	// The node's last clock counts until its first heartbeat, so that a new link leaves no moment in which a wrong clock wins.
	peers[node].view.Store(&peerView{PeerState: cluster.PeerState{Live: true, Since: time.Now(), Boot: boot}, link: l, clock: t.view(node).clock})
	t.peers.Store(&peers)
	l.start()
	t.mu.Unlock()
	if old != nil {
		old.close(errEnded)
	}
	t.sendHeartbeats()
	t.config.Handler.PeerChanged(node)
	return l.closed
}

// Detach ends the link to a node.
func (t *Transport) Detach(node cluster.NodeID) {
	if l := t.link(node); l != nil {
		l.close(errEnded)
	}
}

// Expel ends the link to a node that is no longer a member, and stops counting its clock.
func (t *Transport) Expel(node cluster.NodeID) {
	t.Detach(node)
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := (*t.peers.Load())[node]; p != nil {
		view := *p.view.Load()
		view.clock = clock.Reading{}
		p.view.Store(&view)
	}
}

// changeView updates what is known of a link's node. It reports false, and changes nothing, if the link has been replaced.
func (t *Transport) changeView(l *link, change func(*peerView)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	view := *t.view(l.node)
	if view.link != l {
		return false
	}
	change(&view)
	(*t.peers.Load())[l.node].view.Store(&view)
	return true
}

func (t *Transport) linkClosed(l *link, cause error) {
	wasCurrent := t.changeView(l, func(v *peerView) {
		v.link = nil
		v.PeerState = cluster.PeerState{Since: time.Now(), Boot: v.Boot, Leaving: v.Leaving}
	})
	if wasCurrent && !t.isClosed() {
		t.config.Logger.Info("lost the link to a node", "node", l.node, "cause", cause)
		t.config.Handler.PeerChanged(l.node)
	}
}
