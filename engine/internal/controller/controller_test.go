package controller_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// converge is long enough for the controllers to finish all that is due.
const converge = 10 * time.Second

// holders returns the running nodes whose stores have a replica of a log.
func holders(nodes []*nodetest.Node, log tlog.ID) []*nodetest.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *nodetest.Node) bool { return n.Life.Err() != nil || n.Store.Log(log) == nil })
}

func wantReplicas(t *testing.T, nodes []*nodetest.Node, log tlog.ID, count int, records ...string) {
	t.Helper()
	time.Sleep(converge)
	have := holders(nodes, log)
	if len(have) != count {
		t.Fatalf("%d nodes have a replica, want %d", len(have), count)
	}
	for _, n := range have {
		entry, _ := n.Catalog.Get(log)
		if p := entry.Placement; !p.Stable() || len(p.Replicas) != count || !slices.Equal(n.Records(log), records) {
			t.Errorf("%s has %q, placed as %+v", n.Config.Name, n.Records(log), p)
		}
	}
}

func TestReplicasFollowTheSettingAndGoWithTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 3)
		log := nodes[0].Create("log", "a")
		nodes[1].Set(log, "replicas", "1")
		wantReplicas(t, nodes, log, 1, "a")
		nodes[1].Set(log, "replicas", "3")
		wantReplicas(t, nodes, log, 3, "a")
		nodetest.Must(t, nodes[2].Tree.Remove(t.Context(), meta.System, meta.Root, "log"))
		wantReplicas(t, nodes, log, 0)
	})
}

func TestANodeIsEmptiedBeforeItIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 4)
		time.Sleep(time.Second) // A node can be ready before all of its links are up.
		log := nodes[0].Create("log", "a")
		nodetest.Must(t, nodes[1].Admin.SetState(t.Context(), meta.System, "n1", catalog.Draining))
		wantReplicas(t, nodes[1:], log, 3, "a")
		if nodes[0].Store.Log(log) != nil || nodes[0].Life.Err() != nil {
			t.Error("a drained node must keep running, with no replica")
		}
		nodetest.Must(t, nodes[1].Admin.SetState(t.Context(), meta.System, "n1", catalog.Removing))
		time.Sleep(converge)
		if members := nodes[1].Nodes.Current(); len(members) != 3 || nodes[0].Life.Err() == nil {
			t.Errorf("the members are %+v, and the removed node stopped with %v", members, nodes[0].Life.Err())
		}
	})
}

func TestALostReplicaIsReplacedOnlyAfterTheGrace(t *testing.T) {
	for onFailure, want := range map[string]meta.Info{"repair": {State: meta.Open}, "close": {State: meta.Closed, CloseReason: "n1"}} {
		synctest.Test(t, func(t *testing.T) {
			nodes := nodetest.StartCluster(t, 4, func(c *node.Config) { c.MaintenanceGrace = 2 * converge })
			log := nodes[0].Create("log", "a")
			nodes[0].Set(log, "on-failure", onFailure)
			nodetest.Must(t, nodes[0].Close())
			time.Sleep(converge)
			if have := holders(nodes, log); len(have) != 2 {
				t.Errorf("within the grace %d running nodes have a replica", len(have))
			}
			time.Sleep(converge)
			wantReplicas(t, nodes, log, 3, "a")
			got, err := nodes[1].Tree.Stat(t.Context(), log)
			if err != nil || got.State != want.State || got.CloseReason != want.CloseReason {
				t.Errorf("on-failure=%s: the log is %s, by %q: %v", onFailure, got.State, got.CloseReason, err)
			}
		})
	}
}

func TestAnIdleLogIsTrimmedByTheNextLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 3)
		log := nodes[0].Create("log", "a")
		nodes[0].Set(log, "retain.age", "15s")
		wantReplicas(t, nodes, log, 3, "a")
		nodetest.Must(t, nodes[0].Close())
		time.Sleep(converge)
		if got := nodes[1].Records(log); len(got) != 0 {
			t.Errorf("the log still has %q", got)
		}
	})
}
