package raftnode

import (
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/tlogfs/tlogfs/tlog"
)

const (
	electionTicks    = 10
	heartbeatTicks   = 2
	maxMessageBytes  = 1 << 20
	maxInflightBytes = 8 << 20
)

// Group is this node's replica of one Raft group.
type Group struct {
	host    *Host
	log     *tlog.Log
	loading sync.Once
	loaded  chan struct{}
	machine Machine
	failure atomic.Pointer[error] // set once, when the group stops
	lead    atomic.Uint64

	mu      sync.Mutex
	raft    *raft.RawNode
	storage storage
	role    raft.StateType
	hard    tlog.HardState
	members Members
	last    uint64 // index of the last entry, written or not
	applied uint64
	// ready says that this replica leads and its machine has been told so.
	ready    bool
	changed  chan struct{}
	lastUsed time.Time
	// quietCommit is set while handling an event that can only move the commit index.
	quietCommit bool

	writer
	proposer
	barriers
	election
	doubter
	spares
}

// ID is the group's id, which is also its log's.
func (g *Group) ID() tlog.ID { return g.log.ID() }

// Log is the group's Raft log.
func (g *Group) Log() *tlog.Log { return g.log }

// Machine is the group's state as this replica has applied it.
func (g *Group) Machine() Machine { <-g.loaded; return g.machine }

func (g *Group) self() ReplicaID { return ReplicaID(g.log.Replica()) }

// Leader is the live node that this replica takes for the leader, or 0.
func (g *Group) Leader() NodeID {
	if node := ReplicaID(g.lead.Load()).Node(); g.host.Live(node) {
		return node
	}
	return 0
}

// Err is nil while the group runs. After that, Host.Group may load it again.
func (g *Group) Err() error {
	if err := g.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Changed returns a channel that is closed when the state or the leader next changes, or the group stops.
func (g *Group) Changed() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.changed == nil {
		g.changed = make(chan struct{})
	}
	changed := g.changed
	if g.Err() != nil {
		g.announce()
	}
	return changed
}

func (g *Group) announce() {
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// run handles one event, and all that Raft has to do as a result.
func (g *Group) run(event func()) (ran bool) {
	defer g.host.dispatch()
	return g.step(event)
}

// step is run, but leaves messages and writes queued for the caller to dispatch with those of other events.
func (g *Group) step(event func()) (ran bool) {
	<-g.loaded
	g.mu.Lock()
	defer g.unlock()
	defer g.contain()
	if g.Err() != nil {
		return false
	}
	ran = true
	event()
	g.advance()
	return ran
}

// unlock gives the answers that were reached under the lock.
func (g *Group) unlock() {
	answers := g.answers
	g.answers = nil
	g.mu.Unlock()
	for _, a := range answers {
		a.done(a.result, a.err)
	}
}

func (g *Group) advance() {
	for {
		for g.raft.HasReady() {
			g.handle(g.raft.Ready())
		}
		g.quietCommit = false
		if !g.campaignIfDue() && !g.propose() && !g.requestReadIndex() {
			break
		}
	}
	g.startWrite()
	if !g.ticking && g.busy() {
		g.ticking = true
		g.host.setAwake(g, true)
	}
}

func (g *Group) handle(rd raft.Ready) {
	term := g.hard.Term
	if rd.HardState != nil {
		g.hard = tlog.HardState{Term: rd.GetTerm(), Vote: rd.GetVote(), Commit: rd.GetCommit()}
	}
	if rd.Snapshot != nil {
		g.last = rd.Snapshot.GetMetadata().GetIndex()
	}
	if len(rd.Entries) > 0 {
		g.last = rd.Entries[len(rd.Entries)-1].GetIndex()
	}
	if rd.SoftState != nil {
		g.role = rd.RaftState
		g.lead.Store(rd.Lead)
	}
	if rd.SoftState != nil || term != g.hard.Term {
		g.leaderChanged()
	}
	for _, state := range rd.ReadStates {
		g.readIndexKnown(state)
	}
	for _, m := range rd.Messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			g.queueWrite(m)
		case raft.LocalApplyThread:
			g.apply(m.Entries)
			g.route(m.Responses)
		default:
			g.send(m)
		}
	}
}

func (g *Group) leaderChanged() {
	g.ready, g.origin = false, origin{}
	g.setSpares(nil)
	g.failProposed()
	if leader := g.Leader(); leader != 0 && leader != g.host.Node {
		g.failQueued(NotLeaderError{leader})
		g.awakeTicks, g.campaignIn, g.campaigned = 0, 0, false
	}
	g.restartBarriers()
	g.announce()
}

func (g *Group) apply(entries []*raftpb.Entry) {
	for _, e := range entries {
		var result any
		switch entry := fromRaft(e); {
		case entry.Config:
			var change raftpb.ConfChangeV2
			must(proto.Unmarshal(e.Data, &change))
			g.members, g.membersUnsaved = membersOf(g.raft.ApplyConfChange(&change)), true
		case len(e.Data) > 0:
			if _, checkpoint := entry.Checkpoint(); checkpoint {
				g.applyCheckpoint(entry)
			} else {
				var err error
				result, err = g.machine.Apply(e.Data)
				must(err)
			}
		}
		g.applied = e.GetIndex()
		g.appliedBytes += 1 + len(e.Data)
		g.finishProposal(result)
	}
	if g.role == raft.StateLeader {
		g.awakeTicks = max(g.awakeTicks, 2*heartbeatTicks) // to tell the followers
		if !g.ready && g.applied == g.last && entries[len(entries)-1].GetTerm() == g.hard.Term {
			g.takeLead()
		}
	}
	g.storage.evict()
	g.finishBarriers()
	g.announce()
}
