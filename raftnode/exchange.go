package raftnode

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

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

// send passes a message to its link, unless the follower can do without it, or without it for now.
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

// receive steps a message from another replica. The caller must dispatch.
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
