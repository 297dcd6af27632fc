package transport

import (
	"bufio"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/tlog"
)

// LinkConns is the number of connections in a link. Heartbeats, votes and small
// calls have one to themselves, so that they never wait behind records.
const LinkConns = 2

const (
	controlConn = iota
	dataConn
)

// link is the connections to one run of another node. If either fails, both are closed.
type link struct {
	transport *Transport
	node      cluster.NodeID
	conns     [LinkConns]connection
	closed    chan struct{}
	closeOnce sync.Once
	serving   atomic.Int32 // the node's calls that have had no reply
	slowAt    atomic.Int64
	calls     pendingCalls
}

func newLink(t *Transport, node cluster.NodeID, conns [LinkConns]net.Conn) *link {
	l := &link{transport: t, node: node, closed: make(chan struct{})}
	l.calls.replies = map[uint64]chan []byte{}
	for i, conn := range conns {
		l.conns[i].open(conn, i == dataConn, l.close)
	}
	return l
}

func (l *link) start() {
	for i := range l.conns {
		c := &l.conns[i]
		l.transport.workers.Go(func() { l.close(l.read(c)) })
		l.transport.workers.Go(func() { l.close(c.writeUntil(l.closed)) })
	}
}

// connection returns the data connection for bulk traffic, and otherwise the control connection.
func (l *link) connection(bulk bool) *connection {
	if bulk {
		return &l.conns[dataConn]
	}
	return &l.conns[controlConn]
}

func (l *link) close(cause error) {
	l.closeOnce.Do(func() {
		close(l.closed)
		l.transport.linkClosed(l, cause)
		for i := range l.conns {
			_ = l.conns[i].conn.Close()
		}
	})
}

// source reads a connection. Its Read is called only when all earlier input has been used up.
type source struct {
	connection *connection
	handler    Handler
	// acknowledged says that the input since the last Read has had an answer to an append.
	acknowledged bool
}

func (s *source) Read(p []byte) (int, error) {
	s.acknowledged = false
	s.handler.Drained()
	n, err := s.connection.conn.Read(p)
	s.connection.heard.Store(true)
	return n, err
}

// read hands on a connection's frames until it fails. Before each wait for more input, source.Read calls Handler.Drained.
func (l *link) read(c *connection) error {
	handler := l.transport.config.Handler
	defer handler.Drained()
	input := &source{connection: c, handler: handler}
	reader := frameReader{from: l.node, source: bufio.NewReaderSize(input, 16<<10)}
	for {
		f, err := reader.read()
		if errors.Is(err, tlog.ErrMalformed) {
			l.transport.config.Logger.Warn("refused a frame and closed the link", "node", l.node, "error", err)
		}
		if err != nil {
			return err
		}
		switch f.kind {
		case heartbeatFrame:
			if !c.data { // Heartbeats on the data connection may be stale.
				l.transport.receiveHeartbeat(l, f)
			}
		case raftFrame:
			// Answers that came together count as one.
			if f.message.GetType() == raftpb.MsgAppResp && !input.acknowledged {
				input.acknowledged = true
				c.answered()
			}
			handler.Deliver(tlog.ID(f.id), f.message)
		case callFrame:
			l.serve(f)
		case replyFrame:
			l.calls.finish(f.id, f.body)
		}
	}
}
