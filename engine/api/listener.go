package api

import (
	"context"
	"net"
	"sync"

	"golang.org/x/sync/semaphore"
)

// limitedListener drops connections past a limit, where netutil's would leave
// them waiting, and leaves each one's type in sight of the authenticator.
type limitedListener struct {
	net.Listener
	room *semaphore.Weighted
}

func limit(listener net.Listener, connections int64) net.Listener {
	return limitedListener{listener, semaphore.NewWeighted(connections)}
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.room.TryAcquire(1) {
			open, cancel := context.WithCancel(context.Background())
			return &countedConn{conn, open, sync.OnceFunc(func() {
				cancel()
				l.room.Release(1)
			})}, nil
		}
		_ = conn.Close()
	}
}

type countedConn struct {
	net.Conn
	open    context.Context // ends with Close
	release func()
}

func (c *countedConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}
