package raftnode

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/tlog"
)

const (
	tickInterval = 50 * time.Millisecond
	// A group that has been idle this long gives up its memory, and is loaded again on demand.
	unloadAfter = 10 * time.Minute
	// A group that failed is not loaded again for this long.
	faultPause = 500 * time.Millisecond
	// Nor does it lead for this long. If it has the longest log and cannot read
	// its end, it would otherwise win each election before the others could try.
	faultDistrust = 4 * time.Second
	// Followers drop appends while this much waits for the disk; Raft sends them again.
	maxUnwrittenBytes = 64 << 20
	maxParked         = 1024
)

// Config sets up a Host.
type Config struct {
	Node   NodeID
	Boot   uint64
	Store  *tlog.Store
	Owner  Owner
	Logger *slog.Logger
	Clock  func() time.Time
	// RebuildBytesPerSecond bounds what this node reads to fill new replicas.
	RebuildBytesPerSecond int
}

// Host is all the replicas on one node, and its links to the others.
type Host struct {
	Config
	rebuildRate    *rate.Limiter
	ctx            context.Context
	cancel         context.CancelFunc
	workers        sync.WaitGroup
	started        time.Time
	leaving        atomic.Bool
	full           atomic.Bool
	repairs        atomic.Uint64
	unwrittenBytes atomic.Int64
	peers          atomic.Pointer[map[NodeID]*peer] // replaced, under mu, and never changed
	wakeTicker     chan struct{}
	holders        holders
	due            dueLanes

	mu        sync.RWMutex
	groups    map[tlog.ID]*Group
	awake     map[*Group]struct{}
	parked    []parkedMessage
	backlogs  map[tlog.ID][]Proposal
	repairing map[tlog.ID]bool
	faultedAt map[tlog.ID]time.Time
}

// parkedMessage is for a group that this node has not heard of yet, as when the
// creator of a log campaigns before everyone has applied its creation.
type parkedMessage struct {
	group   tlog.ID
	message *raftpb.Message
}

// NewHost starts a host with no links and no group loaded.
func NewHost(config Config) *Host {
	h := &Host{
		Config: config, started: time.Now(),
		rebuildRate: rate.NewLimiter(rate.Limit(config.RebuildBytesPerSecond), max(config.RebuildBytesPerSecond/4, maxMessageBytes)),
		wakeTicker:  make(chan struct{}, 1),
		backlogs:    map[tlog.ID][]Proposal{},
		groups:      map[tlog.ID]*Group{}, awake: map[*Group]struct{}{}, repairing: map[tlog.ID]bool{}, faultedAt: map[tlog.ID]time.Time{},
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.peers.Store(&map[NodeID]*peer{})
	h.Store.AfterSync(h.flushLanes)
	h.workers.Go(h.tick)
	h.workers.Go(h.watchLinks)
	return h
}

// Close ends every link and stops every group. Disk writes that are under way end with the store.
func (h *Host) Close() {
	h.mu.Lock()
	h.cancel()
	h.mu.Unlock()
	for node := range *h.peers.Load() {
		h.Detach(node)
	}
	for _, g := range h.Loaded() {
		g.stop(ErrNoReplica)
	}
	h.workers.Wait()
}

// Loaded returns the groups that are in memory.
func (h *Host) Loaded() []*Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Values(h.groups))
}

// IfLoaded returns a group if it is in memory, and otherwise nil.
func (h *Host) IfLoaded(id tlog.ID) *Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.groups[id]
}

// Group returns this node's replica of a group, loading or creating it if need be.
func (h *Host) Group(id tlog.ID) (*Group, error) {
	g := h.IfLoaded(id)
	if g == nil {
		// The owner takes its own locks, so it cannot be asked under ours.
		replica, genesis := h.Owner.Placement(id)
		if g = h.adopt(id, replica); g == nil {
			return nil, ErrNoReplica
		}
		if g.log.Replica() != uint64(replica) {
			genesis = nil
		}
		g.loading.Do(func() { g.load(genesis) })
	}
	<-g.loaded
	return g, g.Err()
}

func (h *Host) adopt(id tlog.ID, replica ReplicaID) *Group {
	h.mu.Lock()
	defer h.mu.Unlock()
	if g := h.groups[id]; g != nil || h.ctx.Err() != nil {
		return g
	}
	if log := h.Store.Log(id); replica == 0 && (log == nil || log.Replica() == 0) {
		return nil
	}
	h.groups[id] = &Group{host: h, log: h.Store.Create(id, uint64(replica)), loaded: make(chan struct{})}
	h.groups[id].distrustedUntil = h.faultedAt[id].Add(faultDistrust)
	delete(h.faultedAt, id)
	return h.groups[id]
}

// Remove deletes this node's replica of a group. The owner must already have stopped placing it here.
func (h *Host) Remove(id tlog.ID) error {
	log := h.Store.Log(id)
	if log == nil {
		return nil
	}
	// The stopped group stays listed until its files are gone, so that nobody loads them meanwhile.
	g := h.adopt(id, ReplicaID(log.Replica()))
	if g == nil {
		return log.Remove()
	}
	g.loading.Do(func() {
		g.stop(ErrNoReplica) // before anyone can step it, as it has no Raft
		close(g.loaded)
	})
	g.stop(ErrNoReplica)
	if err := log.Remove(); err != nil {
		return err
	}
	time.AfterFunc(faultPause, func() { h.forget(g) }) // outlasts a Placement that was answered just before
	return nil
}

func (h *Host) noteFault(id tlog.ID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.faultedAt[id] = time.Now()
}

func (h *Host) forget(g *Group) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.groups[g.ID()] == g {
		delete(h.groups, g.ID())
	}
}

// dispatch starts the messages and writes that groups have queued on their way. It does not wait for them.
func (h *Host) dispatch() {
	h.flushLanes()
	h.Store.Sync()
}

// deliver steps a message from another node. The caller must dispatch.
func (h *Host) deliver(group tlog.ID, m *raftpb.Message) {
	if len(m.Entries) > 0 && group != SystemGroup && h.unwrittenBytes.Load() > maxUnwrittenBytes {
		return
	}
	if g, err := h.Group(group); err == nil {
		g.receive(m)
	} else if g == nil && len(m.Entries) == 0 && m.Snapshot == nil {
		h.mu.Lock()
		h.parked = append(h.parked[max(0, len(h.parked)+1-maxParked):], parkedMessage{group, m})
		h.mu.Unlock()
		if replica, _ := h.Owner.Placement(group); replica != 0 { // it was placed just now
			h.PlacementChanged()
		}
	}
}

// PlacementChanged delivers the messages that came for groups before they were placed here.
func (h *Host) PlacementChanged() {
	h.mu.Lock()
	parked := h.parked
	h.parked = nil
	h.mu.Unlock()
	if len(parked) == 0 {
		return
	}
	go func() {
		for _, p := range parked {
			if h.ctx.Err() == nil {
				h.deliver(p.group, p.message)
			}
		}
		h.dispatch()
	}()
}

func (h *Host) setAwake(g *Group, awake bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !awake {
		delete(h.awake, g)
		return
	}
	h.awake[g] = struct{}{}
	select {
	case h.wakeTicker <- struct{}{}:
	default:
	}
}

func (h *Host) tick() {
	sweep := time.NewTicker(unloadAfter / 2)
	defer sweep.Stop()
	var next <-chan time.Time
	for {
		wake := h.wakeTicker
		if next != nil {
			wake = nil
		}
		select {
		case <-h.ctx.Done():
			return
		case <-sweep.C:
			for _, g := range h.Loaded() {
				g.unloadIfIdle()
			}
		case <-wake:
			next = time.After(tickInterval)
		case <-next:
			h.mu.Lock()
			awake := slices.Collect(maps.Keys(h.awake))
			h.mu.Unlock()
			if next = nil; len(awake) > 0 {
				next = time.After(tickInterval)
			}
			for _, g := range awake {
				g.step(g.tick)
			}
			h.dispatch()
		}
	}
}

// Leave tells the other nodes that this one is stopping on purpose, and hands
// over the groups it leads that are in use. The rest elect a leader on demand.
func (h *Host) Leave(ctx context.Context) {
	h.leaving.Store(true)
	h.sendHeartbeats()
	var handing []*Group
	for _, g := range h.Loaded() {
		g.run(func() {
			if (g.ticking || g.ID() == SystemGroup) && g.handOff() {
				handing = append(handing, g)
			}
		})
	}
	for _, g := range handing {
		for changed := g.Changed(); g.Leader() == h.Node && ctx.Err() == nil; changed = g.Changed() {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}
