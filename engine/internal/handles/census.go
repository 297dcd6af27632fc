package handles

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A node's readers are waited for this long after its link is lost, because it may be back at once.
// They are waited for as long again after it has restarted, because its mount has yet to resume them.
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
	Peer(node raftnode.NodeID) raftnode.PeerState
	LivePeers() []raftnode.NodeID
}

// Census asks all nodes about their handles. The handles of a node that cannot be reached do not count.
type Census struct {
	Cluster Cluster
	Links   Links
	Calls   *rpc.Calls
	// Retry repeats a call while it fails transiently.
	Retry func(ctx context.Context, try func() error) error
	// Version is the cluster version, which says what the other nodes understand.
	Version func() uint32
}

func (c *Census) askAll(ctx context.Context, method raftnode.Method, q rpc.Query) (total rpc.Usage, err error) {
	var mu sync.Mutex
	var asking errgroup.Group
	for _, node := range append(c.Links.LivePeers(), c.Cluster.Self()) {
		asking.Go(func() error {
			return c.Retry(ctx, func() error {
				reply, err := c.Calls.Ask(ctx, node, method, q, nil)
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

// Users counts those who would notice the deletion of a log: its readers, and the writers who opened it under the name that
// it has now. With an intent, each node first waits to hear of that, and so nobody opens the log uncounted until it is resolved.
func (c *Census) Users(ctx context.Context, log *catalog.Entry, intent uint64) (rpc.Usage, error) {
	q := rpc.Query{Log: log.ID, Lineage: log.Lineage}
	if c.Version() >= 2 {
		q.Name = &meta.Name{Dir: log.Parent, Name: log.Name}
		q.Intent = intent
	}
	return c.askAll(ctx, rpc.CountHandles, q)
}

// Readers counts the readers of a log that have not lapsed. With holders it also names the slowest.
func (c *Census) Readers(ctx context.Context, log tlog.ID, state *logstate.State, holders bool) (rpc.Usage, error) {
	q := rpc.Query{Log: log}
	if c.Version() >= 2 {
		q.Next = state.Next.Record
		q.IdleAfter = state.Attrs.Settings.IdleReaderTime()
		q.Holders = holders
		if state.Phase == logstate.Deleted {
			q.Next = math.MaxUint64 // A reader at the end keeps a deleted log too, so it must lapse too.
		}
	}
	return c.askAll(ctx, rpc.CountHandles, q)
}

// Reframe returns once the open writers of a lineage know that its framing may have changed.
func (c *Census) Reframe(ctx context.Context, lineage tlog.ID) (err error) {
	if c.Version() >= 2 {
		_, err = c.askAll(ctx, rpc.Reframe, rpc.Query{Lineage: lineage})
	}
	return err
}

// Incomplete reports whether a node went away or restarted so recently that its readers must still be reckoned with.
func (c *Census) Incomplete() bool {
	return slices.ContainsFunc(c.Cluster.Current(), func(m catalog.Member) bool {
		if !c.Links.Live(m.ID) {
			return c.Cluster.DownFor(m.ID) < readerLease
		}
		peer := c.Links.Peer(m.ID)
		return peer.Boot > 1 && time.Since(peer.Since) < readerLease
	})
}
