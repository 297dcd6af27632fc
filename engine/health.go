package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
)

// downFor is how long this node has been without a link to another.
func (e *Engine) downFor(node raftnode.NodeID) time.Duration {
	peer := e.host.Peer(node)
	if peer.Live {
		return 0
	}
	return time.Since(cmp.Or(peer.Since, e.host.Peer(e.identity.Node).Since))
}

// grace is how long a node may be away before its replicas are lost.
func (e *Engine) grace(m catalog.Member) time.Duration {
	// When a whole cluster is stopped, the last nodes have nobody left to tell.
	peer := e.host.Peer(m.ID)
	if m.Stopped || peer.Leaving || peer.Since.IsZero() && e.identity.StoppedOnPurpose {
		return e.config.MaintenanceGrace
	}
	return e.config.FailureGrace
}

func (e *Engine) lost(m catalog.Member) bool {
	return !e.host.Live(m.ID) && e.downFor(m.ID) >= e.grace(m)
}

// quorumFor is how long this node has had links to a majority of a log's replicas.
func (e *Engine) quorumFor(replicas []raftnode.ReplicaID) time.Duration {
	var upFor []time.Duration
	for _, replica := range replicas {
		if peer := e.host.Peer(replica.Node()); peer.Live {
			upFor = append(upFor, time.Since(peer.Since))
		}
	}
	if slices.Sort(upFor); len(upFor) <= len(replicas)/2 {
		return 0
	}
	return upFor[len(upFor)-1-len(replicas)/2]
}

// candidates returns the nodes that a new log may go on. If too few have room for a majority
// of its replicas it refuses, as asking the catalogue would take room too.
func (e *Engine) candidates(ctx context.Context, replicas int) (c catalog.Candidates, err error) {
	if !e.HasQuorum() { // or a node that has just started would place logs as if it were alone
		if err := e.Ready(ctx); err != nil {
			return c, err
		}
	}
	e.host.MeasureSpace() // room may have been made since the last heartbeat
	for _, m := range e.catalog.AllMembers() {
		switch peer := e.host.Peer(m.ID); {
		case m.State >= catalog.Removing || e.lost(m):
		case !peer.Live || peer.Full || peer.Leaving:
			c.Away = append(c.Away, m.ID)
		case m.ID == e.identity.Node:
			c.Live = slices.Insert(c.Live, 0, m.ID)
		default:
			c.Live = append(c.Live, m.ID)
		}
	}
	if len(c.Live) <= min(len(c.Live)+len(c.Away), replicas)/2 && e.anyFull() {
		return c, errcode.NoSpace.New("too few nodes have room on their disks")
	}
	return c, nil
}

func (e *Engine) anyFull() bool {
	return slices.ContainsFunc(e.catalog.AllMembers(), func(m catalog.Member) bool { return e.host.Full(m.ID) })
}

// hasRoom does not count a node that is down as full: with no quorum the right error is another.
func (e *Engine) hasRoom(voters []raftnode.ReplicaID) bool {
	e.host.MeasureSpace()
	return e.host.MajorityHasRoom(voters) || !e.host.MajorityLive(voters)
}
