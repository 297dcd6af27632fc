package names_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// loseWhileChanging stops two nodes, changes a log's placement, and has wiped nodes take their names before the change can be made.
func loseWhileChanging(t *testing.T, n *nodetest.Node, log tlog.ID, lost []*nodetest.Node, change func(*catalog.Placement)) {
	t.Helper()
	for _, gone := range lost {
		nodetest.Must(t, gone.Close())
	}
	entry, _ := n.Catalog.Get(log)
	next := entry.Placement
	next.Version++
	next.Replicas = slices.Clone(next.Replicas)
	change(&next)
	ops := []*catalog.Op{{Place: &catalog.Placing{Log: log, Placement: next}}}
	for _, gone := range lost {
		wiped := n.Catalog.Member(gone.Host.Node)
		wiped.Disk += "-wiped"
		ops = append(ops, &catalog.Op{Join: &wiped, JoinerVersion: tlog.LatestVersion})
	}
	for _, op := range ops {
		_, err := n.Router.ChangeCatalog(t.Context(), op)
		nodetest.Must(t, err)
	}
}

func byReplica(nodes []*nodetest.Node, log tlog.ID) (with, without []*nodetest.Node) {
	entry, _ := nodes[0].Catalog.Get(log)
	for _, n := range nodes {
		if entry.Placement.On(n.Host.Node) != 0 {
			with = append(with, n)
		} else {
			without = append(without, n)
		}
	}
	return with, without
}

func setReplicas(t *testing.T, nodes []*nodetest.Node, log tlog.ID, count int) {
	t.Helper()
	nodes[0].Set(log, "replicas", strconv.Itoa(count))
	nodetest.Eventually(t, "the replicas", func() bool {
		return !slices.ContainsFunc(nodes, func(n *nodetest.Node) bool {
			entry, _ := n.Catalog.Get(log)
			return entry == nil || !entry.Placement.Stable() || len(entry.Placement.Replicas) != count
		})
	})
}

func TestALogThatLosesItsNewReplicasStaysProtected(t *testing.T) {
	nodetest.Run(t, 5, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("log", "kept")
		nodes[0].Set(log, "protect", "until-archived")
		setReplicas(t, nodes, log, 1)
		with, without := byReplica(nodes, log)
		loseWhileChanging(t, with[0], log, without[:2], func(p *catalog.Placement) {
			for _, n := range without[:2] {
				p.Replicas = append(p.Replicas, raftnode.NewReplicaID(n.Host.Node, p.Version))
			}
		})
		nodetest.MustFail(t, with[0].Remove("log"), errcode.NotPermitted)
		with[0].WantRecords(log, "kept")
	})
}

func TestALogThatLosesItsMajorityWhileItsReplicasChangeCanBeRemoved(t *testing.T) {
	nodetest.Run(t, 5, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("log", "lost")
		setReplicas(t, nodes, log, 1)
		setReplicas(t, nodes, log, 3)
		with, without := byReplica(nodes, log)
		loseWhileChanging(t, with[0], log, with[1:], func(p *catalog.Placement) {
			p.Retiring = []raftnode.ReplicaID{p.On(with[1].Host.Node)}
			p.Replicas = append(p.Replicas, raftnode.NewReplicaID(without[0].Host.Node, p.Version))
		})
		nodetest.Must(t, with[0].Remove("log"))
	})
}
