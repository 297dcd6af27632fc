// Package deferral delays a leader's appends to the followers that a majority can
// do without, so that many entries share one message and one sync on those nodes.
package deferral

import (
	"cmp"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// HoldTime is the longest that an append is held, and so the longest that a write waits if another follower stalls.
	HoldTime = 10 * time.Millisecond
	// Appends are not held beyond this size.
	holdBytes = 256 << 10
)

// Network sends appends, and remembers for all groups which nodes have been slow.
// All groups then defer the same nodes, so that their prompt appends share syncs too.
type Network interface {
	Send(group tlog.ID, m *raftpb.Message)
	NoteSlow(node cluster.NodeID)
	// SlowAt orders nodes by when they were last noted as slow.
	SlowAt(node cluster.NodeID) int64
}

// Candidate is a healthy follower, with the last index that it has acknowledged.
type Candidate struct {
	Replica cluster.ReplicaID
	Match   uint64
}

// Followers is one leader's deferred followers and the appends held for them.
type Followers struct {
	group   tlog.ID
	network Network

	deferred  []cluster.ReplicaID
	held      []*raftpb.Message
	heldBytes int64
	timing    bool // TakeTimer has asked for a timer that has not expired yet
}

// New returns a set with no deferred follower.
func New(group tlog.ID, network Network) *Followers {
	return &Followers{group: group, network: network}
}

// Choose defers as many candidates as a majority of the voters allows, those last seen to be slow first.
// A prompt follower counts as slow when a deferred one has overtaken it.
func (f *Followers) Choose(candidates []Candidate, voters int) {
	var deferredMatch uint64
	for _, c := range candidates {
		if slices.Contains(f.deferred, c.Replica) {
			deferredMatch = max(deferredMatch, c.Match)
		}
	}
	var ranked []cluster.ReplicaID
	for _, c := range candidates {
		if c.Match < deferredMatch && !slices.Contains(f.deferred, c.Replica) {
			f.network.NoteSlow(c.Replica.Node())
		}
		ranked = append(ranked, c.Replica)
	}
	slices.SortStableFunc(ranked, func(a, b cluster.ReplicaID) int {
		return cmp.Compare(f.network.SlowAt(a.Node()), f.network.SlowAt(b.Node()))
	})
	if deferred := ranked[min(len(ranked), voters/2):]; !slices.Equal(deferred, f.deferred) {
		f.deferred = deferred
		f.flush()
	}
}

// Reset sends what is held and defers nobody.
func (f *Followers) Reset() {
	f.deferred = nil
	f.flush()
}

// Hold reports whether it has taken an append to send later.
func (f *Followers) Hold(m *raftpb.Message, applied uint64) bool {
	if !slices.Contains(f.deferred, cluster.ReplicaID(m.GetTo())) {
		return false
	}
	// A probe is not held, nor an append to a follower that is catching up.
	// The follower would reject either if it overtook what is held.
	if len(m.Entries) == 0 || m.GetIndex() < applied {
		f.flush()
		return false
	}
	f.heldBytes += entry.Bytes(m.Entries)
	if f.heldBytes < holdBytes && f.merge(m) {
		return true
	}
	m.Entries = slices.Clip(m.Entries) // They may lie in Raft's own array, which a merge must not write to.
	f.held = append(f.held, m)
	return true
}

// merge adds an append to the held one that it continues, and reports whether there is one.
func (f *Followers) merge(m *raftpb.Message) bool {
	for _, before := range slices.Backward(f.held) {
		if before.GetTo() == m.GetTo() && before.GetTerm() == m.GetTerm() && before.GetIndex()+uint64(len(before.Entries)) == m.GetIndex() {
			before.Entries = append(before.Entries, m.Entries...)
			before.Commit = m.Commit
			return true
		}
	}
	return false
}

// FlushIfLarge sends what is held if that is much. It is called after the
// leader's own write, by when the prompt followers have been sent their appends.
func (f *Followers) FlushIfLarge() {
	if f.heldBytes >= holdBytes {
		f.flush()
	}
}

// TakeTimer reports whether the caller must see to it that TimerExpired is called within HoldTime.
func (f *Followers) TakeTimer() bool {
	if f.timing || len(f.held) == 0 {
		return false
	}
	f.timing = true
	return true
}

// TimerExpired sends what is held.
func (f *Followers) TimerExpired() {
	f.timing = false
	f.flush()
}

func (f *Followers) flush() {
	for _, m := range f.held {
		f.network.Send(f.group, m)
	}
	f.held = nil
	f.heldBytes = 0
}
