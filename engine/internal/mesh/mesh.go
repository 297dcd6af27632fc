// Package mesh connects the nodes of a cluster: the handshake that checks who is at
// the other end, founding, joining, and keeping the links up, through a relay if need be.
//
// Mesh.mu is taken before the catalogue's lock and those of raftnode.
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

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rollback"
	"github.com/tlogfs/tlogfs/engine/network"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	dialTimeout      = 2 * time.Second
	handshakeTimeout = 5 * time.Second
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
	// Version is the cluster version.
	Version() uint32
	// Admit adds a member that has been told of a cluster version, in place of any with its name.
	// With rejoin it refuses while a log needs the member that would be replaced.
	Admit(ctx context.Context, joiner catalog.Member, version uint32, rejoin bool) (raftnode.NodeID, error)
	// Expelled reports that the cluster has removed this node.
	Expelled(cause error)
}

// Config sets up a Mesh.
type Config struct {
	Network network.Network
	Address string            // where other nodes reach this one
	Peers   map[string]string // the founders' addresses, by name
	Join    string
	// JoinOnly keeps a node that has lost its data from founding a cluster, and from being one of the founders.
	JoinOnly bool
	// Ledger is nil until the node is part of a cluster. Mesh.mu guards it and JoinOnly.
	Ledger *rollback.Ledger
	Logger *slog.Logger
}

// Mesh answers other nodes' handshakes and keeps a link to each member. Of two members, the one with the higher id dials.
type Mesh struct {
	Config
	process uint64
	began   time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// callers gets the address of a cluster member that dials this node while it is in no cluster, as after a wipe.
	callers    chan string
	relaySlots chan struct{}

	mu       sync.Mutex
	identity Identity
	cluster  Cluster
	// joinVersion is the version of the cluster that this node is joining, once it has been told.
	joinVersion uint32
	dialing     map[raftnode.NodeID]bool
	processes   map[raftnode.NodeID]uint64
	halves      map[raftnode.NodeID]half
	warned      map[string]string
}

// New starts answering probes. The mesh owns the network from here on.
func New(config Config, identity Identity) *Mesh {
	m := &Mesh{
		Config: config, identity: identity, process: rand.Uint64(), dialing: map[raftnode.NodeID]bool{},
		processes: map[raftnode.NodeID]uint64{}, halves: map[raftnode.NodeID]half{}, warned: map[string]string{},
		callers: make(chan string, 1), relaySlots: make(chan struct{}, maxRelayedConns), began: time.Now(),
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

// Version is the cluster version as far as this node knows.
func (m *Mesh) Version() uint32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cluster == nil {
		return max(m.joinVersion, 1)
	}
	return max(m.joinVersion, m.cluster.Version())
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
			m.cluster.Host().Expel(member.ID)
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
	if _, ofNetwork := errors.AsType[*net.OpError](err); ofNetwork {
		text = "network" // Such an error names a new port each time.
		if refused, ok := errors.AsType[*RefusedError](err); ok {
			text = refused.Error() // One node's being down must not hide what another says.
		}
	}
	if m.warned[message+node] != text && m.ctx.Err() == nil {
		m.warned[message+node] = text
		m.Logger.Warn(message, "node", node, "error", err)
	}
}

// warnIfLasting is warn, except in the first moments, in which nodes that start together find each other missing.
func (m *Mesh) warnIfLasting(message, node string, err error) {
	if time.Since(m.began) > startingTogether {
		m.warn(message, node, err)
	}
}

// member returns the zero Member for one that is unknown, as it may be for a while after the catalogue is loaded again.
func (m *Mesh) member(id raftnode.NodeID) catalog.Member {
	return catalog.MemberByID(m.cluster.Members(), id)
}

func (m *Mesh) keepLinked(id raftnode.NodeID) {
	host := m.cluster.Host()
	var relays relayChooser
	for {
		member := m.member(id)
		pause := redialPause
		var err error
		switch {
		case member.ID == 0:
		case member.State == catalog.Removed:
			return
		case id < host.Node:
			err = m.dial(member, &relays)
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
		if !backoff.Sleep(m.ctx, pause) {
			return
		}
	}
}

// dial links to a member, directly if it can, and returns when the link ends.
func (m *Mesh) dial(member catalog.Member, relays *relayChooser) error {
	way := route{address: member.Address, timeout: dialTimeout}
	relay := relays.next(m, member.ID)
	if relay.ID != 0 {
		way.timeout = shortDialTimeout
	}
	direct, err := m.connect(member, way)
	if _, answered := errors.AsType[*RefusedError](err); err != nil && !answered && relay.ID != 0 {
		relays.triedAt = time.Now()
		var relayErr error
		if direct, relayErr = m.linkThrough(relay, member); relayErr == nil {
			err = nil
		} else {
			relays.triedAt = time.Now() // However long that took, the next dial gets the full time, which a distant node needs.
		}
	}
	if direct == nil {
		return err
	}
	select {
	case <-m.cluster.Host().Attach(member.ID, direct.boot, direct.conns):
	case <-m.ctx.Done():
	}
	return nil
}

// connections are those of a link that has yet to be attached.
type connections struct {
	conns [raftnode.LinkConns]net.Conn
	boot  uint64
}

// connect makes the connections of a link to a member.
func (m *Mesh) connect(member catalog.Member, way route) (*connections, error) {
	var c connections
	session := rand.Uint64()
	for i := range c.conns {
		conn, answer, err := m.greetBy(m.ctx, way, member.Name, hello{Purpose: link, Conn: i, Session: session})
		c.conns[i] = conn
		if err == nil && answer.Identity.Disk != member.Disk {
			err = fmt.Errorf("the node at %s has another data directory than the member it claims to be", member.Address)
		}
		if err != nil {
			closeAll(c.conns[:]...)
			return nil, err
		}
		c.boot = answer.Identity.Boot
	}
	return &c, nil
}

func closeAll(conns ...net.Conn) {
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
}
