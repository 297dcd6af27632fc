// Package spare is the room for calls that is kept beyond a limit which all logs share. Each log gets only a
// little of it, so the calls of a log that is stuck can fill the shared room and still leave some for the others.
package spare

import (
	"sync"

	"github.com/tlogfs/tlogfs/tlog"
)

// Room counts calls. It is safe for concurrent use, and its lock is a leaf.
type Room struct {
	Total, PerLog int

	mu    sync.Mutex
	taken int
	byLog map[tlog.ID]int
}

// Take reports whether there was room for one more call on a log. If so, Release must follow.
func (r *Room) Take(log tlog.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.taken >= r.Total || r.byLog[log] >= r.PerLog {
		return false
	}
	if r.byLog == nil {
		r.byLog = map[tlog.ID]int{}
	}
	r.taken++
	r.byLog[log]++
	return true
}

// Release ends a call.
func (r *Room) Release(log tlog.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.taken--
	r.byLog[log]--
	if r.byLog[log] == 0 {
		delete(r.byLog, log)
	}
}
