package replica

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/barrier"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/deferral"
	"github.com/tlogfs/tlogfs/raftnode/internal/election"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// outbox passes Raft's messages to the network, except the appends that a follower can do without or wait for.
type outbox struct {
	log      *tlog.Log
	node     *rawnode.Node
	network  Network
	elector  *election.Elector
	deferred *deferral.Followers
	// commitOnly is set during an event after which an empty append can only be news of the commit index.
	commitOnly bool
}

// route delivers the messages that waited for a write or an apply, some of which are for this replica.
func (o *outbox) route(messages []*raftpb.Message) {
	for _, m := range messages {
		if m.GetTo() == uint64(o.node.Self) {
			_ = o.node.Step(m) // This fails only if the replica has been removed meanwhile.
		} else {
			o.send(m)
		}
	}
}

func (o *outbox) send(m *raftpb.Message) {
	switch m.GetType() {
	case raftpb.MsgSnap:
		// If the snapshot is lost, the probe that follows finds that out.
		o.node.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
	case raftpb.MsgPreVote:
		o.elector.AttachCommit(m)
	case raftpb.MsgReadIndex:
		barrier.AttachProof(m, o.node, o.log)
	case raftpb.MsgApp:
		if !o.node.System && (o.needless(m) || o.deferred.Hold(m, o.node.Applied)) {
			return
		}
	default:
	}
	o.network.Send(o.log.ID(), m)
}

// needless reports whether an append can be dropped.
func (o *outbox) needless(m *raftpb.Message) bool {
	if len(m.Entries) == 0 {
		return o.commitOnly // The next append or heartbeat carries the commit index, which halves the messages.
	}
	full := o.network.Peer(cluster.ReplicaID(m.GetTo()).Node()).Full
	return full && hasRecords(m.Entries) && cluster.MajorityHasRoom(o.network, o.node.Members.Voters)
}

func hasRecords(entries []*raftpb.Entry) bool {
	for _, e := range entries {
		if _, runs, _ := tlog.SplitPayload(e.Data); len(runs) > 0 && e.GetType() == raftpb.EntryNormal {
			return true
		}
	}
	return false
}
