package raftnode

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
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

func (g *Group) load(genesis *Genesis) {
	defer g.host.dispatch()
	defer close(g.loaded)
	g.machine = g.host.Owner.NewMachine(g.ID())
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.contain()
	g.storage.group, g.hard, g.readSerial = g, g.log.HardState(), rand.Uint64()
	if start, end := g.log.Bounds(); end.Index > 0 {
		g.last = end.Index - 1
		g.hard.Commit = max(g.hard.Commit, start.Index)
		g.restoreLatest()
		g.hard.Commit = max(g.hard.Commit, g.applied)
	}
	var err error
	g.raft, err = raft.NewRawNode(&raft.Config{
		ID: uint64(g.self()), ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks,
		Storage: &g.storage, Applied: g.applied, AsyncStorageWrites: true,
		MaxSizePerMsg: maxMessageBytes, MaxInflightMsgs: 256, MaxInflightBytes: maxInflightBytes,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
		Logger: raftLogger{},
	})
	must(err)
	g.log.SetSnapshotter(g.snapshotForFlush)
	if genesis != nil && g.last == 0 {
		g.found(genesis)
	}
	if len(g.members.Voters) == 1 && g.applied < g.last {
		g.needLeader() // no other node will come to say that the rest is committed
	}
	g.advance()
}

// must stops the group on an error that leaves its state unknown.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// contain turns a panic into the end of this one group. Raft panics on any storage error.
func (g *Group) contain() {
	cause := recover()
	if cause == nil {
		return
	}
	err, _ := cause.(error)
	if _, bug := cause.(runtime.Error); bug || err == nil {
		err = fmt.Errorf("%v\n%s", cause, debug.Stack())
	}
	if g.host.Store.Err() == nil && !errors.Is(err, tlog.ErrClosed) {
		g.host.Logger.Error("a replica stopped and will be loaded again", "log", g.ID(), "error", err)
	}
	g.host.RepairSoon(g.log, err)
	g.host.noteFault(g.ID())
	g.stopLocked(fmt.Errorf("%w: %w", ErrNoReplica, err))
	g.forgetWhenWritten(faultPause)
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

// route delivers the messages that waited for a write or an apply.
func (g *Group) route(messages []*raftpb.Message) {
	for _, m := range messages {
		if m.GetTo() == uint64(g.self()) {
			_ = g.raft.Step(m) // fails only if this replica has been removed meanwhile
		} else {
			g.send(m)
		}
	}
}

func (g *Group) send(m *raftpb.Message) {
	to := ReplicaID(m.GetTo()).Node()
	switch kind := m.GetType(); {
	case kind == raftpb.MsgSnap:
		// If the snapshot is lost, the probe that follows finds out.
		defer g.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
	case kind == raftpb.MsgPreVote: // see learnCommit
		m.Commit, m.RejectHint = new(g.hard.Commit), new(g.log.Term(g.hard.Commit))
	case kind == raftpb.MsgReadIndex:
		g.witnessRead(m)
	case kind != raftpb.MsgApp || g.ID() == SystemGroup:
	case len(m.Entries) == 0 && g.quietCommit:
		return // the next append or heartbeat carries the commit index, which halves the messages
	case g.host.Full(to) && hasRecords(m.Entries) && g.host.MajorityHasRoom(g.members.Voters):
		return
	case g.hold(m):
		return
	}
	g.host.sendRaft(to, g.ID(), m)
}

func hasRecords(entries []*raftpb.Entry) bool {
	for _, e := range entries {
		if _, runs, _ := tlog.SplitPayload(e.Data); len(runs) > 0 && e.GetType() == raftpb.EntryNormal {
			return true
		}
	}
	return false
}

// receive steps a message from another replica.
func (g *Group) receive(m *raftpb.Message) {
	g.step(func() {
		if m.GetTo() != uint64(g.self()) {
			return
		}
		switch m.GetType() {
		case raftpb.MsgPreVote, raftpb.MsgVote:
			if !g.hearCandidate(m) {
				return
			}
		case raftpb.MsgTimeoutNow:
			if !g.mayLead() {
				return
			}
		case raftpb.MsgHeartbeat:
			if m.GetCommit() > g.last && m.GetTerm() >= g.hard.Term {
				g.lostEntries(m.GetTerm())
				return
			}
		case raftpb.MsgReadIndex:
			if !g.ready && len(g.members.Voters) == 1 {
				return // Raft would answer from a commit index that may be from before a restart
			}
			if g.answerWitnessedRead(m) {
				return
			}
		case raftpb.MsgSnap:
			g.admitSelf(m)
		case raftpb.MsgAppResp:
			g.quietCommit = !m.GetReject()
		default:
		}
		_ = g.raft.Step(m) // fails only for a replica that is not a member
	})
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

func (g *Group) stop(cause error) {
	g.mu.Lock()
	defer g.unlock()
	g.stopLocked(cause)
	g.unloading = false
}

func (g *Group) stopLocked(cause error) {
	if !g.failure.CompareAndSwap(nil, &cause) {
		return
	}
	g.ready = false
	g.lead.Store(0)
	g.failProposed()
	g.failQueued(cause)
	g.failBarriers(cause)
	g.host.forgetUnwritten(g.unwritten)
	g.unwritten = nil
	g.host.setAwake(g, false)
	g.announce()
}

func (g *Group) unloadIfIdle() {
	<-g.loaded
	g.mu.Lock()
	defer g.unlock()
	if g.Err() != nil || g.ticking || g.writing || g.ID() == SystemGroup || time.Since(g.lastUsed) < unloadAfter {
		return
	}
	g.stopLocked(ErrNoReplica)
	g.log.SetSnapshotter(nil)
	g.host.forget(g)
}
