package rawnode

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
)

// nobody is a replica on no node, so that Raft's answers to it are sent nowhere.
const nobody uint64 = 1

// Found gives a blank replica its first entry, as a made-up snapshot from a leader that never existed.
// Raft's own Bootstrap would begin the log with changes of members, but a log must begin with a checkpoint.
func (n *Node) Found(first *raftpb.Snapshot) {
	fault.Must(n.Step(&raftpb.Message{Type: raftpb.MsgSnap.Enum(), From: new(nobody), Term: new(max(n.Hard.Term, 1)), Snapshot: first}))
	fault.Must(n.ForgetLeader())
}

// CommitTo raises the commit index with a made-up heartbeat, because Raft takes a commit index only
// from a leader. The caller must know that the entry which this replica has at index is committed.
// The replica also moves up to the term of whoever said so, so that no leader which it still accepts can lack that entry.
func (n *Node) CommitTo(index, term uint64) {
	fault.Must(n.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: new(nobody), Term: new(max(n.Hard.Term, term)), Commit: &index}))
	fault.Must(n.ForgetLeader())
}

// RaiseTerm moves to the term after past without a campaign. Raft has no call for that, but it
// adopts the higher term of any message, and MsgForgetLeader has no other effect.
func (n *Node) RaiseTerm(past uint64) {
	fault.Must(n.Step(&raftpb.Message{Type: raftpb.MsgForgetLeader.Enum(), From: new(raft.LocalAppendThread), Term: new(past + 1)}))
}

// SendHeartbeats makes a leader send its heartbeats now, and not at a later tick.
func (n *Node) SendHeartbeats() {
	fault.Must(n.Step(&raftpb.Message{Type: raftpb.MsgBeat.Enum(), From: new(raft.LocalAppendThread)}))
}

// SendAppends makes a leader offer each follower its next append now, and not after the next heartbeat.
// Raft has no call for that, but does it after every change of members, and ignores a change of replica 0.
// A made-up answer from the follower would work too, but would count as a sign of its life.
func (n *Node) SendAppends() {
	n.ApplyConfChange(SingleChange(raftpb.ConfChangeUpdateNode, 0))
}
