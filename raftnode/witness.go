package raftnode

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// LeaderProof is a replica's word, given after a read began, that it has voted in no term after Term.
//
// Where it and the leader are a majority, that proves what the answer to a
// heartbeat would: no other leader had been elected when the read began. It halves the read's hops.
type LeaderProof struct {
	_       struct{} `cbor:",toarray"`
	Replica ReplicaID
	Term    uint64
}

// LeaderProof gives this node's word, or the zero LeaderProof. A vote is durable before it is cast, so the group need not be loaded.
func (h *Host) LeaderProof(group tlog.ID) LeaderProof {
	log := h.Store.Log(group)
	if log == nil || log.Tail() != tlog.Intact {
		return LeaderProof{}
	}
	return LeaderProof{Replica: ReplicaID(log.Replica()), Term: log.HardState().Term}
}

// Current reports whether a witness shows that this replica has applied all that was committed when the read began.
func (g *Group) Current(w LeaderProof) (current bool) {
	if w.Replica == 0 || w.Replica == g.self() {
		return false
	}
	g.run(func() { current = g.provedLeader(w) && g.applied == g.hard.Commit })
	return current
}

func (g *Group) provedLeader(w LeaderProof) bool {
	voters := g.members.Voters
	return g.ready && w.Term == g.hard.Term && len(voters) <= 3 && slices.Contains(voters, w.Replica) && slices.Contains(voters, g.self())
}

// witnessRead puts this replica's word in its own ReadIndex request, which has no other use for these fields.
func (g *Group) witnessRead(m *raftpb.Message) {
	if m.GetFrom() == uint64(g.self()) {
		m.LogTerm, m.Commit = new(g.host.LeaderProof(g.ID()).Term), new(g.hard.Commit)
	}
}

// answerWitnessedRead reports whether it could answer a ReadIndex request without asking
// anybody. A follower that is behind gets the heartbeats, which an idle leader would not otherwise send it.
func (g *Group) answerWitnessedRead(m *raftpb.Message) bool {
	if m.GetCommit() < g.hard.Commit || !g.provedLeader(LeaderProof{Replica: ReplicaID(m.GetFrom()), Term: m.GetLogTerm()}) {
		return false
	}
	g.send(&raftpb.Message{
		Type: raftpb.MsgReadIndexResp.Enum(), To: m.From, From: new(uint64(g.self())),
		Term: new(g.hard.Term), Index: new(g.hard.Commit), Entries: m.Entries,
	})
	return true
}
