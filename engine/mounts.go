package engine

import (
	"context"
	"time"
)

// These are what the server of client mounts needs besides a Grant.

// AllowClientMounts refuses while the cluster's version is too low for a handle to move between nodes.
func (e *Engine) AllowClientMounts(ctx context.Context) error {
	return e.node.Versions.Require(ctx, 2, "a mount on a host that is no member")
}

// WriteTimeout is how long a call waits for a quorum, or 0 for ever.
func (e *Engine) WriteTimeout() time.Duration { return e.node.Config.WriteTimeout }

// Locate names the nodes that hold a log, as far as this one knows without asking. The leader may be empty.
func (e *Engine) Locate(log ID) (leader string, replicas []string) {
	n := e.node
	entry, _ := n.Catalog.Get(log)
	if entry == nil {
		return "", nil
	}
	for _, replica := range entry.Placement.Replicas {
		replicas = append(replicas, n.Nodes.Name(replica.Node()))
	}
	if node := n.Router.LastLeader(log); node != 0 {
		leader = n.Nodes.Name(node)
	}
	return leader, replicas
}
