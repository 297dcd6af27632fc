package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	leaveTimeout = 2 * time.Second
	// A node that is leaving looks this often at whether the others are leaving too.
	leaveCheckInterval = 5 * time.Millisecond
)

var errShutDown = errcode.Unavailable.New("the node is shutting down")

// Close commits what pipelined writers have queued, hands off leadership and stops the node.
func (e *Engine) Close() error {
	if e.closing.Swap(true) {
		return nil
	}
	defer time.AfterFunc(2*leaveTimeout, e.store.StopWaitingForRoom).Stop()
	var err error
	if e.Err() == nil {
		if err = e.leave(); errors.Is(err, tlog.ErrGaveUp) {
			err = nil
		}
	}
	e.stop(errShutDown)
	return errors.Join(err, e.release())
}

func (e *Engine) leave() error {
	ctx, cancel := context.WithTimeout(e.ctx, leaveTimeout)
	defer cancel()
	_ = e.queuedBytes.waitFor(ctx, 0) // with no quorum they are lost, as pipelined writes may be
	if e.hasCompany() {
		e.handOver()
	}
	stored := e.identity
	stored.StoppedOnPurpose, stored.Clustered = true, e.hasCompany()
	return stored.save(e.store)
}

// handOver tells the cluster that this node stops on purpose. It waits for no node that is stopping as well.
func (e *Engine) handOver() {
	ctx, cancel := context.WithTimeout(e.ctx, leaveTimeout)
	defer cancel()
	if e.HasQuorum() {
		runWhile(ctx, e.HasQuorum, func(ctx context.Context) {
			// If this fails, the peers still hear Leave, and remember it for as long as they run.
			_, _ = e.changeCatalog(ctx, &catalog.Op{Member: &catalog.MemberChange{ID: e.identity.Node, Stopped: new(true)}})
		})
	}
	// An heir that turns out to be leaving does not take over, so the choice is made again.
	for again := true; again; {
		heirs := e.stayingPeers()
		unchanged := func() bool { return slices.Equal(heirs, e.stayingPeers()) }
		runWhile(ctx, unchanged, e.host.Leave)
		again = !unchanged() && ctx.Err() == nil
	}
}

func (e *Engine) stayingPeers() []raftnode.NodeID {
	return slices.DeleteFunc(e.host.LivePeers(), func(node raftnode.NodeID) bool { return e.host.Peer(node).Leaving })
}

// runWhile runs work with a context that ends soon after a condition no longer holds.
func runWhile(ctx context.Context, holds func() bool, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for ctx.Err() == nil && holds() {
			select {
			case <-time.After(leaveCheckInterval):
			case <-ctx.Done():
			}
		}
	}()
	work(ctx)
}

func (e *Engine) hasCompany() bool { return len(e.Nodes()) > 1 }

func (e *Engine) release() (err error) {
	if e.mesh != nil {
		err = e.mesh.Close()
	} else if e.config.Network != nil {
		err = e.config.Network.Close()
	}
	if e.host != nil {
		e.host.Close()
	}
	e.workers.Wait()
	if e.store != nil {
		err = errors.Join(err, e.store.Close())
	}
	if e.roots != nil {
		err = errors.Join(err, e.roots.Close())
	}
	return err
}
