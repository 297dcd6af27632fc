package election

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3/tracker"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
)

// Leadership follows a writer that has had the log to itself for this many entries and this long.
const (
	followEntries = 16
	followAfter   = 500 * time.Millisecond
)

// Successor returns a leader's healthy follower with the longest log, or 0.
func Successor(node *rawnode.Node) (best cluster.ReplicaID) {
	if !node.IsLeader() {
		return 0
	}
	var bestMatch uint64
	node.EachProgress(func(id cluster.ReplicaID, p tracker.Progress) {
		if node.HealthyFollower(id, p) && p.Match >= bestMatch {
			best, bestMatch = id, p.Match
		}
	})
	return best
}

// Writer is the node that a leader's latest entries all came from. The zero value knows of none.
type Writer struct {
	node    cluster.NodeID
	entries int
	since   time.Time
}

// Count notes the origin of an entry.
func (w *Writer) Count(origin cluster.NodeID) {
	if origin != w.node {
		*w = Writer{node: origin, since: time.Now()}
	}
	w.entries++
}

// Successor returns the writer's replica if leadership should move there now, and otherwise 0.
func (w *Writer) Successor(leader *rawnode.Node) (successor cluster.ReplicaID) {
	if w.node == 0 || w.node == leader.Self.Node() || w.entries < followEntries || time.Since(w.since) < followAfter {
		return 0
	}
	i := slices.IndexFunc(leader.Members.Voters, func(r cluster.ReplicaID) bool { return r.Node() == w.node })
	leader.EachProgress(func(id cluster.ReplicaID, p tracker.Progress) {
		if i >= 0 && id == leader.Members.Voters[i] && leader.HealthyFollower(id, p) && p.Next > leader.Last {
			successor = id
		}
	})
	return successor
}
