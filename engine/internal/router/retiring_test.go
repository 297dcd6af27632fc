package router_test

import (
	"slices"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
)

// The placement of a deleted log stays as it is, so a replica that left the group just before is kept, and never hears that it has left.
func TestANodeWhoseReplicaHasLeftTheGroupStillReachesTheLeader(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		leader, left := nodes[0], nodes[2]
		log := leader.Create("log", "a")
		cursor, err := leader.Fetcher.Open(t.Context(), meta.System, log, false)
		nodetest.Must(t, err)
		defer cursor.Close()
		nodetest.Must(t, leader.Remove("log"))

		entry, _ := leader.Catalog.Get(log)
		next := entry.Placement
		next.Version++
		next.Retiring = []raftnode.ReplicaID{next.On(left.Host.Node)}
		_, err = leader.Router.ChangeCatalog(t.Context(), &catalog.Op{Place: &catalog.Placing{Log: log, Placement: next}})
		nodetest.Must(t, err)
		leading, err := leader.Host.Group(log)
		nodetest.Must(t, err)
		nodetest.Eventually(t, "the replica has left", func() bool { return leading.Reconcile(raftnode.Members{Voters: next.Staying()}) })
		stale, err := left.Host.Group(log)
		nodetest.Must(t, err)
		stale.DistrustLeader()
		time.Sleep(5 * time.Second)
		if stale.Leader() != 0 || !slices.Contains(stale.Members().Voters, next.Retiring[0]) {
			t.Fatalf("the replica that has left knows of leader %d and of %v", stale.Leader(), stale.Members())
		}

		_, err = left.Router.LogState(t.Context(), log)
		nodetest.MustFail(t, err, errcode.Deleted)
	}, func(c *node.Config) { c.WriteTimeout = time.Second })
}
