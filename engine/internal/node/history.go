package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/identity"
	"github.com/tlogfs/tlogfs/engine/internal/rollback"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// noticeWrites has the store raise n.wrote. It comes before the store is opened.
func (n *Node) noticeWrites() {
	n.wrote = notify.NewSignal()
	if n.Config.Network == nil {
		return
	}
	observe := n.Config.Store.OnSync
	n.Config.Store.OnSync = func(took time.Duration) {
		n.wrote.Raise()
		if observe != nil {
			observe(took)
		}
	}
}

// openLedger does nothing for a node that has no network, or has yet to enter a cluster.
func (n *Node) openLedger(id identity.Identity) (err error) {
	c := &n.Config
	if c.Network != nil && id.Cluster != "" {
		n.Ledger, err = rollback.Open(rollback.Config{Store: n.Store, Cluster: id.Cluster, Name: id.Name, Disk: id.Disk, Clock: c.Clock, Logger: c.Logger})
	}
	return err
}

// rejoinIfPutBack asks the members within reach whether they know of a later state of this node, and rejoins if one does.
func (n *Node) rejoinIfPutBack(ctx context.Context) error {
	if n.mesh == nil {
		return nil
	}
	members := n.Ledger.Members()
	if members == nil {
		members = n.Identity.Seeds
	}
	n.mesh.Survey(ctx, members)
	verdict := n.Ledger.Verdict()
	if verdict == nil {
		return nil
	}
	err := n.Store.Distrust(verdict.Error())
	loss, lost := errors.AsType[*tlog.LossError](err)
	if !lost {
		return err
	}
	_ = n.Store.Close() // It reports the loss again.
	n.Store = nil
	if err := n.rejoin(ctx, loss); err != nil {
		return err
	}
	n.Ledger.Report(verdict.Incident)
	return nil
}

// awaitVerdict stops a running node whose history turns out not to be the cluster's.
func (n *Node) awaitVerdict() {
	select {
	case <-n.Ledger.Condemned():
		n.gossip.TellIncidents()
		n.RejoinAtNextStart(n.Ledger.Verdict().Error() + "; at its next start it sets its data aside and joins again")
	case <-n.Life.Done():
	}
}

func (n *Node) reportConflict(conflict raftnode.Conflict) {
	name, disk := n.Identity.Name, n.Identity.Disk
	if conflict.Loser != n.Identity.Node {
		loser := n.Nodes.Member(conflict.Loser)
		name, disk = loser.Name, loser.Disk
	}
	n.Ledger.Report(rollback.Incident{Node: name, Disk: disk, At: n.Host.Now().UnixNano(), Log: conflict.Group, Entry: conflict.Index})
}

func (m member) LivePeers() []raftnode.NodeID { return m.node.Host.LivePeers() }

func (m member) CanLoseANode() bool {
	n := m.node
	g, err := n.Host.Group(raftnode.SystemGroup)
	if err != nil || g.Leader() == 0 {
		return false
	}
	away := func(replica raftnode.ReplicaID) bool { return !n.Host.Live(replica.Node()) }
	voters := g.Members().Voters
	if len(voters) < 3 || slices.ContainsFunc(voters, away) {
		return false
	}
	return !slices.ContainsFunc(n.Catalog.Logs(), func(log *catalog.Entry) bool {
		p := &log.Placement
		indispensable := len(p.Replicas) < 3 && p.On(n.Identity.Node) != 0
		return indispensable || !p.Stable() || slices.ContainsFunc(p.Replicas, away)
	})
}
