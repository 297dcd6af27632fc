package mesh

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
)

const (
	dialTimeout      = 2 * time.Second
	redialPause      = 100 * time.Millisecond
	startingTogether = time.Second
	// A node that waits to be dialled asks this often whether it is still a member.
	probePause = time.Second
)

// Cluster is the running node that a mesh links to the others.
type Cluster interface {
	Host() *raftnode.Host
	// Members returns all that this node has heard of, in order of id.
	Members() []catalog.Member
	// Admit adds a member, in place of any with its name.
	Admit(ctx context.Context, joiner catalog.Member) (raftnode.NodeID, error)
	// Expelled reports that the cluster has removed this node.
	Expelled(cause error)
}

// Config sets up a Mesh.
type Config struct {
	Network Network
	Address string            // where other nodes reach this one
	Peers   map[string]string // the founders' addresses, by name
	Join    string
	Logger  *slog.Logger
}

// Mesh answers other nodes' handshakes and keeps a link to each member. Of two members, the later dials.
type Mesh struct {
	Config
	process uint64
	began   time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// callers gets the address of a member of some cluster that takes this node for another, before it is in one.
	callers chan string

	mu        sync.Mutex
	identity  Identity
	cluster   Cluster
	dialing   map[raftnode.NodeID]bool
	processes map[raftnode.NodeID]uint64
	halves    map[raftnode.NodeID]half
	warned    map[string]string
}

// half is the first lane of a link, waiting for the second.
type half struct {
	conn    net.Conn
	session uint64
}

// New starts answering probes. The mesh owns the network from here on.
func New(config Config, identity Identity) *Mesh {
	m := &Mesh{
		Config: config, identity: identity, process: rand.Uint64(), dialing: map[raftnode.NodeID]bool{},
		processes: map[raftnode.NodeID]uint64{}, halves: map[raftnode.NodeID]half{}, warned: map[string]string{},
		callers: make(chan string, 1), began: time.Now(),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.workers.Go(func() {
		for {
			conn, name, err := m.Network.Accept()
			if err != nil {
				return
			}
			m.workers.Go(func() { m.answer(conn, name) })
		}
	})
	return m
}

// Close stops listening and dialling. Links that are up belong to the host.
func (m *Mesh) Close() error {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	err := m.Network.Close()
	m.workers.Wait()
	for _, h := range m.halves {
		_ = h.conn.Close()
	}
	return err
}

// Identity is who this node is.
func (m *Mesh) Identity() Identity {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.identity
}

// Start begins linking a node whose identity is complete and stored.
func (m *Mesh) Start(identity Identity, cluster Cluster) {
	m.mu.Lock()
	m.identity, m.cluster = identity, cluster
	m.mu.Unlock()
	m.MembersChanged()
}

// MembersChanged links to new members and drops removed ones.
func (m *Mesh) MembersChanged() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cluster == nil || m.ctx.Err() != nil {
		return
	}
	for _, member := range m.cluster.Members() {
		if member.State == catalog.Removed {
			m.cluster.Host().Detach(member.ID)
		} else if member.ID != m.identity.Node && !m.dialing[member.ID] {
			m.dialing[member.ID] = true
			m.workers.Go(func() { m.keepLinked(member.ID) })
		}
	}
}

// warn logs a problem with a node, unless it is the same as the last.
func (m *Mesh) warn(message, node string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	text := err.Error()
	if _, network := errors.AsType[*net.OpError](err); network {
		text = "network" // these name a new port each time
	}
	if m.warned[message+node] != text && m.ctx.Err() == nil {
		m.warned[message+node] = text
		m.Logger.Warn(message, "node", node, "error", err)
	}
}

// warnIfLasting passes over the first moments, in which nodes that start together find each other missing.
func (m *Mesh) warnIfLasting(message, node string, err error) {
	if time.Since(m.began) > startingTogether {
		m.warn(message, node, err)
	}
}

func (m *Mesh) keepLinked(id raftnode.NodeID) {
	host := m.cluster.Host()
	for {
		member, pause := m.cluster.Members()[id-1], redialPause
		var err error
		switch {
		case member.State == catalog.Removed:
			return
		case id < host.Node:
			err = m.dial(member)
		case !host.Live(id):
			_, _, err = m.greet(m.ctx, member.Address, member.Name, hello{Purpose: probe})
			fallthrough
		default:
			pause = probePause
		}
		if refused, ok := errors.AsType[*RefusedError](err); ok && refused.Final {
			m.cluster.Expelled(refused)
		} else if err != nil {
			m.warnIfLasting("cannot reach a node", member.Name, err)
		}
		select {
		case <-m.ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// dial links to a member and returns when the link ends.
func (m *Mesh) dial(member catalog.Member) error {
	var conns [raftnode.Lanes]net.Conn
	var boot uint64
	for lane, session := 0, rand.Uint64(); lane < len(conns); lane++ {
		conn, answer, err := m.greet(m.ctx, member.Address, member.Name, hello{Purpose: link, Lane: lane, Session: session})
		if conns[lane] = conn; err == nil && answer.Identity.Disk != member.Disk {
			err = fmt.Errorf("the node at %s has another data directory than the member it claims to be", member.Address)
		}
		if err != nil {
			closeAll(conns[:]...)
			return err
		}
		boot = answer.Identity.Boot
	}
	select {
	case <-m.cluster.Host().Attach(member.ID, boot, conns):
	case <-m.ctx.Done():
	}
	return nil
}

func closeAll(conns ...net.Conn) {
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

func (m *Mesh) answer(conn net.Conn, proved string) {
	stop := context.AfterFunc(m.ctx, func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	reply := hello{Process: m.process}
	h, err := readHello(conn)
	if err == nil {
		err = m.judge(h, proved, &reply)
	}
	if reply.Identity = m.Identity(); err != nil {
		reply.Refusal = err.Error()
		if !errors.Is(err, errNoClusterYet) { // which is no fault of the caller's
			m.warn("refused a node", proved, err)
		}
	} else if h.Purpose == join {
		reply.Identity.Seeds = m.cluster.Members()
	}
	if err == nil && h.Purpose == link && h.Lane == 0 {
		m.swapHalf(h.Identity.Node, half{conn, h.Session}) // before the answer lets the second lane come
	}
	if written := writeHello(conn, &reply); !stop() || err != nil || written != nil || h.Purpose != link {
		_ = conn.Close()
		return
	}
	if _ = conn.SetDeadline(time.Time{}); h.Lane == 0 {
		return
	}
	m.mu.Lock()
	first, ok := m.halves[h.Identity.Node]
	if ok = ok && first.session == h.Session; ok {
		delete(m.halves, h.Identity.Node)
		m.processes[h.Identity.Node] = h.Process
	}
	m.mu.Unlock()
	if !ok {
		_ = conn.Close()
		return
	}
	m.cluster.Host().Attach(h.Identity.Node, h.Identity.Boot, [...]net.Conn{first.conn, conn})
}

func (m *Mesh) swapHalf(node raftnode.NodeID, h half) {
	m.mu.Lock()
	defer m.mu.Unlock()
	closeAll(m.halves[node].conn)
	m.halves[node] = h
}

var errNoClusterYet = errors.New("this node is not part of a cluster yet")

// judge returns the reason to refuse a hello, if there is one.
func (m *Mesh) judge(h *hello, proved string, reply *hello) error {
	m.mu.Lock()
	me, cluster, them, process := m.identity, m.cluster, h.Identity, m.processes[h.Identity.Node]
	m.mu.Unlock()
	switch {
	case them.Name != proved:
		reply.Final = true
		return fmt.Errorf("it calls itself %s, but its certificate is for %s", them.Name, proved)
	case them.Cluster == "" && them.Peers != "" && me.Peers != "" && them.Peers != me.Peers:
		reply.Final = cluster != nil
		return fmt.Errorf("its peer list is %s, and this node's is %s", them.Peers, me.Peers)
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
	case them.Cluster == "" && h.Purpose == join:
		return m.admit(h, reply)
	case them.Cluster != me.Cluster:
		return fmt.Errorf("its data directory belongs to cluster %s, and this node's to cluster %s", them.Cluster, me.Cluster)
	}
	// A member with a higher id than any we know has joined since our catalogue was last up to date.
	if members := cluster.Members(); them.Node == 0 || int(them.Node) <= len(members) {
		if them.Node == 0 || members[them.Node-1].Disk != them.Disk {
			return errors.New("no member has its data directory")
		}
		if members[them.Node-1].State == catalog.Removed {
			reply.Final = true
			return fmt.Errorf("%s has been removed from the cluster or replaced; it can join again with an empty data directory", them.Name)
		}
	}
	if them.Node == me.Node || h.Purpose == link && cluster.Host().Live(them.Node) && process != h.Process {
		return fmt.Errorf("another process is already running as %s", them.Name)
	}
	return nil
}

func (m *Mesh) admit(h *hello, reply *hello) (err error) {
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
	reply.Assigned, err = m.cluster.Admit(ctx, joiner)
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
