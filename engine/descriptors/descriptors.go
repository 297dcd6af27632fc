// Package descriptors shares out the file descriptors of a node's process, so that
// clients can never take those that the storage, the other nodes and the operator need.
package descriptors

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	// Fewest is the lowest limit under which a node runs.
	Fewest = 64
	// fixed covers the standard streams, the poller, the listeners, the mount, the journal and state.db.
	fixed = 24
	// ample is a limit under which no share is short of what its user would take anyway.
	ample = 1 << 20
)

// Shares is how many descriptors each use may have open. What they leave is for links to other nodes and for archives.
type Shares struct {
	Segments int
	// Handshakes are the TCP connections that have yet to prove who they are.
	Handshakes int
	// Socket and API are the connections of the API on the node's own socket, and over TLS.
	Socket, API     int
	Mounts, Metrics int
}

// Divide shares out a limit, of which it leaves at least a fifth and the fixed descriptors.
func Divide(limit int) Shares {
	rest := max(limit, Fewest) - fixed
	s := Shares{
		Segments: rest / 4, Handshakes: min(256, rest/16), Metrics: min(64, rest/32),
		Socket: min(1024, rest/8), API: min(1024, rest/8),
	}
	s.Mounts = rest*4/5 - s.Segments - s.Handshakes - s.Metrics - s.Socket - s.API
	return s
}

// OfProcess divides this process's limit, which the Go runtime has raised as far as it may.
func OfProcess() Shares { return Divide(limit()) }

// Check refuses a limit that is too low for a node.
func Check() error {
	if n := limit(); n < Fewest {
		return fmt.Errorf("the process may open %d file descriptors, and a node needs %d; raise ulimit -n or LimitNOFILE", n, Fewest)
	}
	return nil
}

func limit() int {
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) != nil {
		return ample
	}
	return int(min(files.Cur, ample))
}
