package barrier

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// LeaderProof is a replica's statement, made after a read began, that it has voted in no term after Term.
//
// Where that replica and the leader are a majority, it proves what the answer to a heartbeat
// would: no other leader had been elected when the read began. That halves the read's network hops.
type LeaderProof struct {
	_       struct{} `cbor:",toarray"`
	Replica cluster.ReplicaID
	Term    uint64
}

// ProofFrom returns a replica's proof, or the zero LeaderProof if it may have lost a vote.
// A vote is durable before it is cast, so the log alone is enough.
func ProofFrom(log *tlog.Log) LeaderProof {
	if log.Tail() != tlog.Intact {
		return LeaderProof{}
	}
	return LeaderProof{Replica: cluster.ReplicaID(log.Replica()), Term: log.HardState().Term}
}

// Proves reports whether another replica's proof shows that node still led when the read began.
func Proves(p LeaderProof, node *rawnode.Node) bool {
	voters := node.Members.Voters
	return node.Leading && p.Term == node.Hard.Term && len(voters) <= 3 && slices.Contains(voters, p.Replica) && node.IsVoter()
}

// AttachProof puts a follower's proof and commit index into its own ReadIndex request.
// They travel in LogTerm and Commit, which Raft does not use in that message.
func AttachProof(request *raftpb.Message, node *rawnode.Node, log *tlog.Log) {
	if request.GetFrom() == uint64(node.Self) {
		request.LogTerm = new(ProofFrom(log).Term)
		request.Commit = new(node.Hard.Commit)
	}
}

// AnswerByProof returns the answer to a ReadIndex request whose proof is enough, and otherwise nil.
// A follower that is behind is left to Raft, because it needs the heartbeats, which an idle leader would not send.
func AnswerByProof(request *raftpb.Message, node *rawnode.Node) *raftpb.Message {
	proof := LeaderProof{Replica: cluster.ReplicaID(request.GetFrom()), Term: request.GetLogTerm()}
	if request.GetCommit() < node.Hard.Commit || !Proves(proof, node) {
		return nil
	}
	return &raftpb.Message{
		Type: raftpb.MsgReadIndexResp.Enum(), To: request.From, From: new(uint64(node.Self)),
		Term: new(node.Hard.Term), Index: new(node.Hard.Commit), Entries: request.Entries,
	}
}
