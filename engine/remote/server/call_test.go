package server

import (
	"net"
	"testing"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestTheCallsOfOneLogLeaveRoomOnAConnectionForOthers(t *testing.T) {
	conn, _ := net.Pipe()
	c := newSession(&Server{}, conn, certs.Credential{})
	defer c.conn.Close()
	write := load{bytes: 1 << 20}
	var id uint64
	fill := func(log tlog.ID) (calls int) {
		for id++; c.reserveLocked(id, write, &handle{log: log}); id++ {
			calls++
		}
		return calls
	}
	if stuck, other := fill(2), fill(3); stuck != maxHeldBytes>>20+spareCallsPerLog || other != spareCallsPerLog {
		t.Errorf("one log has %d calls, and the next %d", stuck, other)
	}
	c.release(id-1, write)
	if again := fill(3); again != 1 {
		t.Errorf("the end of a call made room for %d", again)
	}
	for log := range tlog.ID(100) {
		fill(4 + log)
	}
	if c.heldBytes != maxHeldBytes+spareCalls<<20 {
		t.Errorf("the connection holds %d bytes", c.heldBytes)
	}
}
