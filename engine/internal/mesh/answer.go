package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

// half is the first connection of a link, waiting for the second.
type half struct {
	conn    net.Conn
	session uint64
}

// answer serves the handshake of a node that has dialled this one, and attaches a link once it has both connections.
func (m *Mesh) answer(conn net.Conn, proved string) {
	stop := context.AfterFunc(m.ctx, func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	reply := hello{Process: m.process}
	h, err := readHello(conn)
	switch {
	case err != nil:
	case h.Relay != "" && h.Relay == m.Identity().Name:
		if err = m.relay(conn, h, proved); err == nil {
			stop()
			return
		}
	default:
		err = m.judge(h, proved, &reply)
	}
	reply.version = m.Version()
	reply.Identity = m.Identity()
	if h != nil && h.Identity.Cluster == reply.Identity.Cluster {
		reply.Marks = m.marks()
	}
	if err != nil {
		reply.Refusal = err.Error()
		if !errors.Is(err, errNoClusterYet) && !errors.Is(err, errVersionNotAgreed) && !errors.Is(err, errCannotRelay) { // None is a fault of the caller's.
			m.warn("refused a node", proved, err)
		}
	} else if h.Purpose.joins() {
		reply.Identity.Seeds = m.cluster.Members()
	}
	if err == nil && h.Purpose == link && h.Conn == 0 {
		m.swapHalf(h.Identity.Node, half{conn, h.Session}) // This must come first, because the answer lets the caller dial again.
	}
	writeErr := writeHello(conn, &reply)
	closing := !stop()
	if closing || err != nil || writeErr != nil || h.Purpose != link {
		_ = conn.Close()
		return
	}
	_ = conn.SetDeadline(time.Time{})
	if h.Conn == 0 {
		return
	}
	m.mu.Lock()
	first, ok := m.halves[h.Identity.Node]
	ok = ok && first.session == h.Session
	if ok {
		delete(m.halves, h.Identity.Node)
		m.processes[h.Identity.Node] = h.Process
	}
	m.mu.Unlock()
	if !ok {
		_ = conn.Close()
		return
	}
	m.expelEarlierLives(h.Identity)
	m.cluster.Host().Attach(h.Identity.Node, h.Identity.Boot, [...]net.Conn{first.conn, conn})
}

// expelEarlierLives drops the members that a node has replaced. This node's catalogue may not say so yet, and the machine's clock would count twice.
func (m *Mesh) expelEarlierLives(node Identity) {
	for _, member := range m.cluster.Members() {
		if member.Name == node.Name && member.ID < node.Node {
			m.cluster.Host().Expel(member.ID)
		}
	}
}

func (m *Mesh) swapHalf(node raftnode.NodeID, h half) {
	m.mu.Lock()
	defer m.mu.Unlock()
	closeAll(m.halves[node].conn)
	m.halves[node] = h
}

var (
	errNoClusterYet     = errors.New("this node is not part of a cluster yet")
	errVersionNotAgreed = errors.New("a node that joins must speak the cluster's version")
)

// checkName refuses a caller that has not proved its name, to this node or to a member that relays its link.
func (m *Mesh) checkName(h *hello, proved string, reply *hello) error {
	m.mu.Lock()
	cluster := m.cluster
	m.mu.Unlock()
	switch {
	case h.Identity.Name == proved:
		return nil
	case h.Relay != proved || h.Purpose != link:
		reply.Final = true
		return fmt.Errorf("it calls itself %s, but its certificate is for %s", h.Identity.Name, proved)
	case cluster == nil:
		return errNoClusterYet
	case memberNamed(cluster, proved).ID == 0:
		return fmt.Errorf("it relays for %s, but %s is no member", h.Identity.Name, proved)
	}
	return nil
}

// judge returns the reason to refuse a hello, if there is one.
func (m *Mesh) judge(h *hello, proved string, reply *hello) error {
	if err := m.checkName(h, proved, reply); err != nil {
		return err
	}
	if err := m.checkMarks(h); err != nil {
		return err
	}
	m.mu.Lock()
	me, cluster, joinOnly := m.identity, m.cluster, m.JoinOnly
	process := m.processes[h.Identity.Node]
	m.mu.Unlock()
	them := h.Identity
	switch {
	case them.Cluster == "" && them.Peers != "" && me.Peers != "" && them.Peers != me.Peers:
		reply.Final = cluster != nil
		return fmt.Errorf("its peer list is %s, and this node's is %s", them.Peers, me.Peers)
	case them.Cluster == "" && joinOnly && cluster == nil:
		return fmt.Errorf("%w: it has lost its data, and waits to join again", errNoClusterYet)
	case them.Cluster == "" && h.Purpose == probe:
		return nil
	case cluster == nil:
		if them.Cluster != "" && h.To == me.Name {
			select {
			case m.callers <- h.Address:
			default:
			}
		}
		return errNoClusterYet
	case them.Cluster == "" && h.Purpose.joins():
		return m.admit(h, reply)
	case them.Cluster != me.Cluster:
		return fmt.Errorf("its data directory belongs to cluster %s, and this node's to cluster %s", them.Cluster, me.Cluster)
	}
	// A member that is unknown here has joined since this node's catalogue was last up to date.
	switch member := m.member(them.Node); {
	case them.Node == 0 || member.ID != 0 && member.Disk != them.Disk:
		return errors.New("no member has its data directory")
	case member.State == catalog.Removed:
		reply.Final = true
		return fmt.Errorf("%s has been removed from the cluster or replaced; it can join again with an empty data directory", them.Name)
	}
	if them.Node == me.Node || h.Purpose == link && cluster.Host().Live(them.Node) && process != h.Process {
		return fmt.Errorf("another process is already running as %s", them.Name)
	}
	return nil
}

func (m *Mesh) admit(h *hello, reply *hello) (err error) {
	// A build that knows the cluster's version learns it from this answer and asks again. An older one cannot read the answer.
	if h.version < m.Version() {
		return errVersionNotAgreed
	}
	joiner := catalog.Member{Name: h.Identity.Name, Address: h.Address, Disk: h.Identity.Disk}
	ctx, cancel := context.WithTimeout(m.ctx, handshakeTimeout-time.Second)
	defer cancel()
	// The link to a node that has just died may take a moment to be noticed.
	for waited := time.Duration(0); m.nameInUse(joiner); waited += redialPause {
		if waited > 2*time.Second {
			reply.Final = true
			return fmt.Errorf("a running node already has the name %s", joiner.Name)
		}
		time.Sleep(redialPause)
	}
	reply.Assigned, err = m.cluster.Admit(ctx, joiner, h.version, h.Purpose == rejoin)
	return err
}

func (m *Mesh) nameInUse(joiner catalog.Member) bool {
	for _, member := range m.cluster.Members() {
		if member.Name == joiner.Name && member.Disk != joiner.Disk && member.State != catalog.Removed && m.cluster.Host().Live(member.ID) {
			return true
		}
	}
	return false
}
