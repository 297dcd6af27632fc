package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	leaveTimeout = 2 * time.Second
	// A node that is leaving checks this often whether the others are leaving too.
	leaveCheckInterval = 5 * time.Millisecond
)

var errShutDown = errcode.Unavailable.New("the node is shutting down")

// Close commits what pipelined writers have queued, hands off leadership and stops the node.
func (n *Node) Close() error {
	if n.closing.Swap(true) {
		return nil
	}
	defer time.AfterFunc(2*leaveTimeout, n.Store.StopWaitingForRoom).Stop()
	var err error
	if n.Life.Err() == nil {
		err = n.leave()
	}
	if errors.Is(err, tlog.ErrGaveUp) {
		err = nil
	}
	n.stop(errShutDown)
	return errors.Join(err, n.release())
}

func (n *Node) leave() error {
	ctx, cancel := context.WithTimeout(n.Life, leaveTimeout)
	defer cancel()
	_ = n.Appender.Drain(ctx) // With no quorum the writes are lost, as pipelined writes may be.
	if n.HasPeers() && n.mesh != nil {
		n.handOver()
		n.gossip.Round(n.Life, false) // The last writes get their mark.
	}
	stored := n.Identity
	stored.StoppedOnPurpose = true
	stored.Clustered = n.HasPeers()
	return stored.Save(n.Store)
}

// handOver tells the cluster that this node stops on purpose. It waits for no node that is stopping as well.
func (n *Node) handOver() {
	ctx, cancel := context.WithTimeout(n.Life, leaveTimeout)
	defer cancel()
	if n.Router.HasQuorum() {
		runWhile(ctx, n.Router.HasQuorum, func(ctx context.Context) {
			// If this fails, the peers still hear Host.Leave, and remember it for as long as they run.
			_, _ = n.Router.ChangeCatalog(ctx, &catalog.Op{Member: &catalog.MemberChange{ID: n.Identity.Node, Stopped: new(true)}})
		})
	}
	// A node that turns out to be leaving too does not take over, so the new leaders are then chosen again.
	for {
		staying := n.stayingPeers()
		unchanged := func() bool { return slices.Equal(staying, n.stayingPeers()) }
		runWhile(ctx, unchanged, n.Host.Leave)
		if unchanged() || ctx.Err() != nil {
			return
		}
	}
}

func (n *Node) stayingPeers() []raftnode.NodeID {
	return slices.DeleteFunc(n.Host.LivePeers(), func(node raftnode.NodeID) bool { return n.Host.Peer(node).Leaving })
}

// runWhile runs work with a context that ends soon after a condition no longer holds.
func runWhile(ctx context.Context, holds func() bool, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for holds() && backoff.Sleep(ctx, leaveCheckInterval) {
		}
	}()
	work(ctx)
}

// release closes whatever has been opened.
func (n *Node) release() (err error) {
	if n.mesh != nil {
		err = n.mesh.Close()
	} else if n.Config.Network != nil {
		err = n.Config.Network.Close()
	}
	if n.Host != nil {
		n.Host.Close()
	}
	n.workers.Wait()
	if n.Store != nil {
		err = errors.Join(err, n.Store.Close())
	}
	if n.roots != nil {
		err = errors.Join(err, n.roots.Close())
	}
	return err
}
