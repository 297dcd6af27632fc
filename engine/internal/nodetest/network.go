package nodetest

import (
	"context"
	"net"
	"sync"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/network"
)

// switchboard connects nodes whose addresses are their names.
type switchboard struct{ endpoints sync.Map }

// Networks returns the networks of some nodes that can reach each other, by their names, which are also their addresses.
func Networks(names ...string) map[string]network.Network {
	board, networks := &switchboard{}, map[string]network.Network{}
	for _, name := range names {
		networks[name] = board.listen(name)
	}
	return networks
}

// endpoint is one node's network.Network.
type endpoint struct {
	board    *switchboard
	name     string
	accepted chan call
	closed   context.Context
	close    context.CancelFunc
}

type call struct {
	conn net.Conn
	from string
}

func (b *switchboard) listen(name string) *endpoint {
	e := &endpoint{board: b, name: name, accepted: make(chan call)}
	e.closed, e.close = context.WithCancel(context.Background())
	b.endpoints.Store(name, e)
	return e
}

func (e *endpoint) Dial(ctx context.Context, address string) (net.Conn, string, error) {
	listening, ok := e.board.endpoints.Load(address)
	if !ok {
		return nil, "", syscall.ECONNREFUSED
	}
	far := listening.(*endpoint)
	here, there := net.Pipe()
	select {
	case far.accepted <- call{there, e.name}:
		return here, address, nil
	case <-far.closed.Done():
		return nil, "", syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, "", ctx.Err()
	}
}

func (e *endpoint) Accept() (net.Conn, string, error) {
	select {
	case c := <-e.accepted:
		return c.conn, c.from, nil
	case <-e.closed.Done():
		return nil, "", net.ErrClosed
	}
}

func (e *endpoint) Close() error {
	e.close()
	return nil
}
