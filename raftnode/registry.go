package raftnode

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// A group's backlog holds at most this many events, and all backlogs together this many bytes.
	maxBacklogEvents = 16 << 10
	maxBacklogBytes  = 64 << 20
	// A group that is slow to load can fill that, so short backlogs may take as much again.
	shortBacklogEvents = 4
	// The oldest parked message is dropped beyond this number.
	maxParked = 1024
)

var errBacklogFull = fmt.Errorf("%w: too much is waiting for it to load", ErrNoReplica)

// registry is a host's groups, and the events that wait for groups that are not in memory.
type registry struct {
	mu           sync.RWMutex
	closed       bool
	groups       map[tlog.ID]*Group
	faultedAt    map[tlog.ID]time.Time
	backlogs     map[tlog.ID][]pending // A group has a key here for as long as a goroutine drains its backlog.
	backlogBytes int64
	parked       []parkedMessage
}

// pending is a message or a proposal that waits for its group to load.
type pending struct {
	message  *raftpb.Message
	proposal *Proposal
}

func (p pending) bytes() int64 {
	const overhead = 256
	if p.proposal != nil {
		return overhead + int64(len(p.proposal.Payload))
	}
	return overhead + entry.Bytes(p.message.Entries) + int64(len(p.message.GetSnapshot().GetData()))
}

// parkedMessage is for a group that this node has not heard of yet, as when the
// creator of a log campaigns before every node has applied its creation.
type parkedMessage struct {
	group   tlog.ID
	message *raftpb.Message
}

func newRegistry() *registry {
	return &registry{groups: map[tlog.ID]*Group{}, faultedAt: map[tlog.ID]time.Time{}, backlogs: map[tlog.ID][]pending{}}
}

// close makes the registry refuse further groups and events.
func (r *registry) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

func (r *registry) all() []*Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.groups))
}

func (r *registry) get(id tlog.ID) *Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.groups[id]
}

// getOrAdd returns the registered group, or else registers what create returns, unless that is nil.
func (r *registry) getOrAdd(id tlog.ID, create func(faultedAt time.Time) *Group) (g *Group, created bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := r.groups[id]; g != nil || r.closed {
		return g, false
	}
	g = create(r.faultedAt[id])
	if g == nil {
		return nil, false
	}
	r.groups[id] = g
	delete(r.faultedAt, id)
	return g, true
}

func (r *registry) forget(g *Group) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.groups[g.ID()] == g {
		delete(r.groups, g.ID())
	}
}

func (r *registry) noteFault(id tlog.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faultedAt[id] = time.Now()
}

// ready returns a group that can take an event at once, without overtaking a backlog, and otherwise nil.
func (r *registry) ready(id tlog.ID) *Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	g := r.groups[id]
	if _, draining := r.backlogs[id]; draining || g == nil || !g.isLoaded() {
		return nil
	}
	return g
}

// enqueue adds an event to a group's backlog. If nobody is draining that, it calls
// startDrain under the lock, so that no goroutine is started after close has returned.
func (r *registry) enqueue(id tlog.ID, event pending, startDrain func()) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	backlog, draining := r.backlogs[id]
	if r.closed {
		return ErrNoReplica
	}
	mostBytes := int64(maxBacklogBytes)
	if len(backlog) < shortBacklogEvents {
		mostBytes *= 2
	}
	if len(backlog) >= maxBacklogEvents || r.backlogBytes >= mostBytes {
		return errBacklogFull
	}
	r.backlogs[id] = append(backlog, event)
	r.backlogBytes += event.bytes()
	if !draining {
		startDrain()
	}
	return nil
}

// takeBacklog empties a group's backlog. Later events still join the backlog, until endDrain.
func (r *registry) takeBacklog(id tlog.ID) []pending {
	r.mu.Lock()
	defer r.mu.Unlock()
	backlog := r.backlogs[id]
	r.backlogs[id] = nil
	for _, event := range backlog {
		r.backlogBytes -= event.bytes()
	}
	return backlog
}

// endDrain lets events go straight to the group again, and reports true, unless more have joined the backlog.
func (r *registry) endDrain(id tlog.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.backlogs[id]) > 0 {
		return false
	}
	delete(r.backlogs, id)
	return true
}

func (r *registry) park(group tlog.ID, m *raftpb.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.parked = append(r.parked[max(0, len(r.parked)+1-maxParked):], parkedMessage{group, m})
}

func (r *registry) takeParked() []parkedMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	parked := r.parked
	r.parked = nil
	return parked
}
