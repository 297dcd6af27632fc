// Package transport carries Raft messages, calls and heartbeats between nodes, over one link to each.
//
// Raft messages are queued until the next Flush, so that those of many groups share a system call.
//
// Transport.mu may be held when a connection's lock is taken. All the other locks here are
// leaves, and none is held while the Handler runs or while a write to the network waits.
package transport

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Handler is told what comes from other nodes. Its methods run on a
// connection's reader, which all groups share, so they must not wait for a disk.
type Handler interface {
	Deliver(group tlog.ID, m *raftpb.Message)
	// Drained says that the reader has used up its input, so the work that Deliver has queued should start.
	Drained()
	// Serve owns the call's body.
	Serve(call Incoming)
	// PeerChanged reports that a link came up or went down, or that a full node has room again.
	PeerChanged(node cluster.NodeID)
}

// Config sets up a Transport.
type Config struct {
	Node    cluster.NodeID
	Boot    uint64
	Handler Handler
	Logger  *slog.Logger
	Clock   func() time.Time
	// MeasureShortage finds out whether this node has run out of something that records need.
	MeasureShortage func() (_ disk.Resource, full bool)
}

// Transport is a node's links to the others, and what it has heard over them.
type Transport struct {
	config   Config
	started  time.Time
	closed   chan struct{}
	workers  sync.WaitGroup
	shortage atomic.Uint32 // the bits of a heartbeat that say whether this node is full, and why
	leaving  atomic.Bool
	passed   atomic.Int64 // see NotePassed
	due      dueConnections

	mu    sync.Mutex                               // orders the changes to peers, and closing
	peers atomic.Pointer[map[cluster.NodeID]*peer] // The map is replaced and never changed.
}

// New returns a transport with no links.
func New(config Config) *Transport {
	t := &Transport{config: config, started: time.Now(), closed: make(chan struct{})}
	t.peers.Store(&map[cluster.NodeID]*peer{})
	t.workers.Go(t.watchLinks)
	return t
}

// Close ends every link and refuses new ones. It may be called more than once.
func (t *Transport) Close() {
	t.mu.Lock()
	if !t.isClosed() {
		close(t.closed)
	}
	t.mu.Unlock()
	for _, l := range t.links() {
		l.close(errEnded)
	}
}

// Wait follows Close, and returns once the Handler will not be called again.
func (t *Transport) Wait() { t.workers.Wait() }

func (t *Transport) isClosed() bool {
	select {
	case <-t.closed:
		return true
	default:
		return false
	}
}

// Send queues a Raft message for the next Flush. It drops the message if there is no link or no room, and Raft sends it again.
func (t *Transport) Send(group tlog.ID, m *raftpb.Message) {
	l := t.link(cluster.ReplicaID(m.GetTo()).Node())
	if l == nil {
		return
	}
	kind := m.GetType()
	bulk := kind == raftpb.MsgSnap || group != cluster.SystemGroup && (kind == raftpb.MsgApp || kind == raftpb.MsgAppResp)
	c := l.connection(bulk)
	if _, gathering := c.enqueue(frame{kind: raftFrame, id: uint64(group), message: m}); !gathering {
		t.due.add(c)
	}
}

// Flush starts the queued messages on their way. It does not wait for them.
func (t *Transport) Flush() { t.due.flush() }

// dueConnections have frames for the next Flush.
type dueConnections struct {
	mu   sync.Mutex
	list []*connection
}

func (d *dueConnections) add(c *connection) {
	if c.due.CompareAndSwap(false, true) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.list = append(d.list, c)
	}
}

func (d *dueConnections) flush() {
	var memory [8]*connection
	d.mu.Lock()
	due := append(memory[:0], d.list...)
	clear(d.list)
	d.list = d.list[:0]
	d.mu.Unlock()
	for _, c := range due {
		c.due.Store(false)
		c.flush()
	}
}
