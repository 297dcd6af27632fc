package raftnode

import (
	"fmt"
	"slices"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// checkpoint is a group's whole state at one index. It begins every segment,
// so a replica that is new or has fallen behind a trim is sent the first one
// as its snapshot, and the rest of the segments as ordinary entries.
type checkpoint struct {
	Members Members
	State   []byte
	// Refounded says that this does not follow from the entries before it: see Refound.
	Refounded bool `cbor:",omitempty"`
}

func encode(value any) []byte {
	encoded, err := cbor.Marshal(value)
	must(err)
	return encoded
}

func decodeCheckpoint(e tlog.Entry) (c checkpoint, err error) {
	state, ok := e.Checkpoint()
	if !ok {
		return c, fmt.Errorf("entry %d is no checkpoint: %w", e.Index, tlog.ErrMalformed)
	}
	return c, cbor.Unmarshal(state, &c)
}

func convertIDs[To, From ~uint64](from []From) []To {
	to := make([]To, len(from))
	for i, id := range from {
		to[i] = To(id)
	}
	return to
}

func (m Members) confState() *raftpb.ConfState {
	return raftpb.EnsureConfState(&raftpb.ConfState{Voters: convertIDs[uint64](m.Voters), Learners: convertIDs[uint64](m.Learners)})
}

func membersOf(state *raftpb.ConfState) Members {
	return Members{convertIDs[ReplicaID](state.GetVoters()), convertIDs[ReplicaID](state.GetLearners())}
}

// Has reports whether a replica is a voter or a learner.
func (m Members) Has(replica ReplicaID) bool {
	return slices.Contains(m.Voters, replica) || slices.Contains(m.Learners, replica)
}

func snapshotOf(e tlog.Entry) *raftpb.Snapshot {
	c, err := decodeCheckpoint(e)
	must(err)
	return &raftpb.Snapshot{Data: e.Data, Metadata: &raftpb.SnapshotMetadata{Index: &e.Index, Term: &e.Term, ConfState: c.Members.confState()}}
}

func snapshotEntry(s *raftpb.Snapshot) tlog.Entry {
	return tlog.Entry{Index: s.GetMetadata().GetIndex(), Term: s.GetMetadata().GetTerm(), Data: s.GetData()}
}

// admitSelf lets a replica take a snapshot from before it was added, which Raft would refuse.
func (g *Group) admitSelf(m *raftpb.Message) {
	m.Snapshot = snapshotOf(snapshotEntry(m.Snapshot))
	if state := m.Snapshot.Metadata.ConfState; !membersOf(state).Has(g.self()) {
		state.Learners = append(state.Learners, uint64(g.self()))
	}
}

// nobody is a replica on no node, so that answers to it go nowhere.
const nobody uint64 = 1

// found gives a blank replica its first entry, as a snapshot from a leader that never was.
func (g *Group) found(genesis *Genesis) {
	state := encode(checkpoint{Members: Members{Voters: genesis.Voters}, State: genesis.State})
	first := tlog.Entry{Index: 1, Term: 1, Data: tlog.CheckpointPayload(genesis.Start, 0, state)}
	must(g.raft.Step(&raftpb.Message{Type: raftpb.MsgSnap.Enum(), From: new(nobody), Term: new(max(g.hard.Term, 1)), Snapshot: snapshotOf(first)}))
	must(g.raft.ForgetLeader())
	g.restoreCheckpoint(first)
}

func (g *Group) currentCheckpoint() []byte {
	return encode(checkpoint{Members: g.members, State: g.machine.Snapshot()})
}

func (g *Group) restore(c checkpoint, index uint64) {
	must(g.machine.Restore(c.State))
	g.members, g.applied = c.Members, index
}

func (g *Group) restoreCheckpoint(e tlog.Entry) {
	c, err := decodeCheckpoint(e)
	must(err)
	g.restore(c, e.Index)
}

// restoreLatest loads the newest state that is known to be committed.
func (g *Group) restoreLatest() {
	sealed, live := g.log.Segments()
	index := live.Start.Index
	if len(sealed) > 0 && (index > g.hard.Commit || live.End.Byte == 0) {
		index = sealed[len(sealed)-1].Start.Index
	}
	if c, at, ok := savedCheckpoint(g.log); ok && at >= index {
		g.restore(c, at)
		return
	}
	entries, err := g.log.Entries(index, index+1, 0)
	must(err)
	g.restoreCheckpoint(entries[0])
}

// snapshotForFlush returns the state, unless applying what has happened since
// the last one would be cheaper than saving it.
func (g *Group) snapshotForFlush() *tlog.Snapshot {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.appliedBytes == 0 || g.unloading || g.savedBytes > 64<<10 && g.appliedBytes < g.savedBytes/4 {
		return nil
	}
	state := g.currentCheckpoint()
	g.appliedBytes, g.savedBytes = 0, len(state)
	return &tlog.Snapshot{Index: g.applied, State: state}
}

// SavedState returns a machine's state without loading its group, or nil if it may be out of date.
func SavedState(log *tlog.Log) []byte {
	_, end := log.Bounds()
	if c, at, ok := savedCheckpoint(log); ok && at+1 == end.Index {
		return c.State
	}
	return nil
}

func savedCheckpoint(log *tlog.Log) (c checkpoint, index uint64, ok bool) {
	saved, ok := log.Snapshot()
	ok = ok && cbor.Unmarshal(saved.State, &c) == nil
	return c, saved.Index, ok
}
