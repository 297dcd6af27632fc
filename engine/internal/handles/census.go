package handles

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A node's readers are waited for this long after its link is lost, because it may be back at once.
const readerLease = 3 * time.Second

// Cluster is the nodes that a census asks.
type Cluster interface {
	Self() raftnode.NodeID
	Current() []catalog.Member
	DownFor(node raftnode.NodeID) time.Duration
}

// Links says which nodes can be reached.
type Links interface {
	Live(node raftnode.NodeID) bool
	LivePeers() []raftnode.NodeID
}

// Census adds up the handles of all nodes.
type Census struct {
	Cluster Cluster
	Links   Links
	Calls   *rpc.Calls
	// Retry repeats a call while it fails transiently.
	Retry func(ctx context.Context, try func() error) error
}

// Usage puts a query to every node that can be reached. The handles of a node that is gone do not count.
func (c *Census) Usage(ctx context.Context, q rpc.Query) (total rpc.Usage, err error) {
	var mu sync.Mutex
	var asking errgroup.Group
	for _, node := range append(c.Links.LivePeers(), c.Cluster.Self()) {
		asking.Go(func() error {
			return c.Retry(ctx, func() error {
				reply, err := c.Calls.Ask(ctx, node, rpc.CountHandles, q, nil)
				if errors.Is(err, raftnode.ErrUnreachable) && !c.Links.Live(node) {
					return nil
				}
				mu.Lock()
				defer mu.Unlock()
				total = merge(total, reply.Usage)
				return err
			})
		})
	}
	err = asking.Wait()
	return total, err
}

// Readers counts the readers of a log.
func (c *Census) Readers(ctx context.Context, log tlog.ID) (rpc.Usage, error) {
	return c.Usage(ctx, rpc.Query{Log: log})
}

// Incomplete reports whether a node went away so recently that its readers must still be reckoned with.
func (c *Census) Incomplete() bool {
	return slices.ContainsFunc(c.Cluster.Current(), func(m catalog.Member) bool {
		return !c.Links.Live(m.ID) && c.Cluster.DownFor(m.ID) < readerLease
	})
}
