package sim

import (
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/tlog/notify"
)

// retransmitInterval is how often bytes that a partition holds up are sent again.
const retransmitInterval = 200 * time.Millisecond

// stream is one end of a client mount's connection. Like TCP it loses nothing from the middle: a partition only
// holds bytes up. The network's lock guards it.
type stream struct {
	net.Conn // for the methods that a mount never calls
	network  *network
	name     string
	peer     *stream
	wake     notify.Signal
	inbox    []packet
	lastSent time.Time
	closed   bool
}

// newStream connects two machines, and returns the first one's end.
func (n *network) newStream(from, to string) *stream {
	here := &stream{network: n, name: from, wake: notify.NewSignal()}
	here.peer = &stream{network: n, name: to, wake: notify.NewSignal(), peer: here}
	return here
}

// partedSince reports whether a partition lies between a host and a node, in either direction, or has since some time.
func (n *network) partedSince(a, b string, since time.Time) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.cuts[[2]string{a, b}]+n.cuts[[2]string{b, a}] > 0 || n.changedAt[[2]string{a, b}].After(since)
}

func (s *stream) heldUp() bool { return s.network.cuts[[2]string{s.name, s.peer.name}] > 0 }

func (s *stream) send(data []byte) {
	if arrives := time.Now().Add(s.network.dice.duration(100*time.Microsecond, 2*time.Millisecond)); arrives.After(s.lastSent) {
		s.lastSent = arrives
	}
	s.peer.inbox = append(s.peer.inbox, packet{data, s.lastSent})
	if len(s.peer.inbox) == 1 {
		s.peer.wake.Raise()
	}
}

func (s *stream) Write(p []byte) (int, error) {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.peer.closed && !s.heldUp() && len(s.inbox) == 0:
		return 0, syscall.ECONNRESET
	case len(p) > 0:
		s.send(slices.Clone(p))
	}
	return len(p), nil
}

func (s *stream) Read(p []byte) (int, error) {
	for {
		n, wait, err := s.take(p)
		switch {
		case n > 0 || err != nil:
			return n, err
		case wait == 0:
			<-s.wake
			continue
		}
		select {
		case <-s.wake:
		case <-time.After(wait):
		}
	}
}

// take returns what has arrived, or else how long to wait for what is on its way.
func (s *stream) take(p []byte) (n int, wait time.Duration, err error) {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	switch {
	case s.closed:
		return 0, 0, net.ErrClosed
	case len(s.inbox) == 0:
		return 0, 0, nil
	case s.peer.heldUp():
		return 0, retransmitInterval, nil
	case time.Until(s.inbox[0].arrives) > 0:
		return 0, time.Until(s.inbox[0].arrives), nil
	case len(s.inbox[0].bytes) == 0:
		return 0, 0, io.EOF
	}
	n = copy(p, s.inbox[0].bytes)
	s.inbox[0].bytes = s.inbox[0].bytes[n:]
	if len(s.inbox[0].bytes) == 0 {
		s.inbox = s.inbox[1:]
	}
	return n, 0, nil
}

// Close discards what a partition has held up, as the product's sockets do. The peer then learns nothing until it writes.
func (s *stream) Close() error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	switch {
	case s.closed:
	case s.heldUp():
		s.peer.inbox = nil
	default:
		s.send(nil)
	}
	s.closed = true
	s.wake.Raise()
	return nil
}
