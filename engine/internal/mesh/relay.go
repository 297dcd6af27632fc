package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

// Two members that cannot reach each other make their link through a third, which passes on the hellos and then
// copies bytes. Nothing above the mesh can tell such a link from a direct one, so every guarantee holds over it.
const (
	// relayPause is the time between two attempts to find a relay, and between two attempts to do without one.
	relayPause = time.Second
	// A dial that has an alternative is given up after this long.
	shortDialTimeout = 500 * time.Millisecond
	// A relay has no queue. It holds one buffer for each direction of a connection, and reads no more until that is written.
	relayBufferBytes = 64 << 10
	maxRelayedConns  = 256
)

var errCannotRelay = errors.New("this node cannot relay the link")

// relayChooser takes the other members in turn as relays to one member.
type relayChooser struct {
	last    raftnode.NodeID
	triedAt time.Time
}

// next returns the member to try as a relay to target, or the zero Member if there is none or it is too soon.
func (c *relayChooser) next(m *Mesh, target raftnode.NodeID) catalog.Member {
	peers := slices.DeleteFunc(m.cluster.Host().LivePeers(), func(peer raftnode.NodeID) bool { return peer == target })
	if len(peers) == 0 || m.Version() < 2 || time.Since(c.triedAt) < relayPause {
		return catalog.Member{}
	}
	after, _ := slices.BinarySearch(peers, c.last+1)
	c.last = peers[after%len(peers)]
	return m.member(c.last)
}

// linkThrough links to a member through a relay. It returns when that link ends, or when there are direct connections to replace it.
func (m *Mesh) linkThrough(relay, member catalog.Member) (direct *connections, err error) {
	relayed, err := m.connect(member, route{address: relay.Address, relay: relay.Name, timeout: shortDialTimeout})
	if err != nil {
		return nil, err
	}
	ended := m.cluster.Host().Attach(member.ID, relayed.boot, relayed.conns)
	m.Logger.Warn("cannot reach a node directly, and linked to it through another", "node", member.Name, "through", relay.Name)
	for {
		select {
		case <-ended:
			return nil, nil
		case <-m.ctx.Done():
			return nil, nil
		case <-time.After(relayPause):
		}
		if direct, err := m.connect(member, route{address: member.Address, timeout: dialTimeout}); err == nil {
			m.Logger.Info("reached a node directly again", "node", member.Name)
			return direct, nil
		}
	}
}

// relay passes a caller's connection on to the member that its hello is for, and returns when either end has closed.
// It returns an error only if it has not answered the caller.
func (m *Mesh) relay(caller net.Conn, h *hello, proved string) error {
	target, err := m.relayTarget(h, proved)
	if err != nil {
		return err
	}
	select {
	case m.relaySlots <- struct{}{}:
		defer func() { <-m.relaySlots }()
	default:
		return fmt.Errorf("%w: it relays %d connections already", errCannotRelay, maxRelayedConns)
	}
	callee, answer, err := m.exchange(m.ctx, route{address: target.Address, timeout: shortDialTimeout}, target.Name, h)
	if err != nil {
		return fmt.Errorf("%w: %w", errCannotRelay, err)
	}
	hangUp := func() { closeAll(caller, callee) }
	defer hangUp()
	defer context.AfterFunc(m.ctx, hangUp)()
	if errors.Join(writeHello(caller, answer), caller.SetDeadline(time.Time{})) != nil {
		return nil //nolint:nilerr // The caller has gone, so there is nobody to tell.
	}
	pass := func(to, from net.Conn) {
		_, _ = io.CopyBuffer(to, from, make([]byte, relayBufferBytes)) // The ends of the link report its loss.
		hangUp()
	}
	m.workers.Go(func() { pass(caller, callee) })
	pass(callee, caller)
	return nil
}

// relayTarget returns the member that a caller may be relayed to. That member checks the rest of the caller's identity.
func (m *Mesh) relayTarget(h *hello, proved string) (catalog.Member, error) {
	m.mu.Lock()
	me, cluster := m.identity, m.cluster
	m.mu.Unlock()
	switch {
	case cluster == nil:
		return catalog.Member{}, errNoClusterYet
	case h.Purpose != link || h.Identity.Name != proved || h.Identity.Cluster != me.Cluster:
		return catalog.Member{}, errors.New("only a member's own link is relayed")
	}
	target := memberNamed(cluster, h.To)
	if target.ID == me.Node || !cluster.Host().Live(target.ID) {
		return catalog.Member{}, fmt.Errorf("%w: it has no link to %s", errCannotRelay, h.To)
	}
	return target, nil
}

// memberNamed returns the present member with a name, or the zero Member.
func memberNamed(cluster Cluster, name string) catalog.Member {
	for _, member := range catalog.NotRemoved(cluster.Members()) {
		if member.Name == name {
			return member
		}
	}
	return catalog.Member{}
}
