package version_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/internal/version"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// cluster is three real nodes that stay at version 1 by themselves, and a stand-in for the build that each runs.
type cluster struct {
	nodes []*nodetest.Node
	runs  sync.Map // a *run for each node
	// beforeCall can make something happen between two steps of a rise.
	beforeCall func(raftnode.NodeID, raftnode.Method)
}

// run is one run of a node. The first release has no handler for the manager's calls.
type run struct {
	*rpc.Calls
	cluster *cluster
	peer    raftnode.PeerState
}

func (r *run) Ask(ctx context.Context, to raftnode.NodeID, method raftnode.Method, q rpc.Query, buffer *tlog.Buffer) (rpc.Reply, error) {
	r.cluster.beforeCall(to, method)
	if far := r.cluster.run(to); far.peer.Live {
		return far.Calls.Ask(ctx, to, method, q, buffer)
	}
	return rpc.Reply{}, raftnode.ErrUnreachable
}

func (c *cluster) run(id raftnode.NodeID) *run {
	stored, _ := c.runs.LoadOrStore(id, &run{})
	return stored.(*run)
}

// restart gives a node a build that knows a version, and returns its manager. Version 0 leaves the node down.
func (c *cluster) restart(id raftnode.NodeID, known uint32) (m *version.Manager) {
	n := c.nodes[id-1]
	r := &run{rpc.New(n.Life, id, nil), c, raftnode.PeerState{Live: known > 0, Boot: c.run(id).peer.Boot + 1}}
	if known > 1 {
		m = version.New(version.Config{
			Build: rpc.Build{Version: known}, Catalog: n.Catalog, Router: n.Router, Calls: r, RaiseDirectory: n.Store.RaiseVersion,
			Peer:      func(id raftnode.NodeID) raftnode.PeerState { return c.run(id).peer },
			LiveNodes: func() []raftnode.NodeID { return []raftnode.NodeID{1, 2, 3} },
		})
	}
	c.runs.Store(id, r)
	return m
}

// upgrade runs a test on a cluster whose first two nodes have been upgraded, and gives it the manager of the first.
func upgrade(t *testing.T, test func(*testing.T, *cluster, *version.Manager)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{beforeCall: func(raftnode.NodeID, raftnode.Method) {}}
		c.nodes = nodetest.StartCluster(t, 3, func(c *node.Config) { c.Build.Version = 1 })
		c.restart(2, 2)
		c.restart(3, 1)
		test(t, c, c.restart(1, 2))
	})
}

// want checks the cluster version, and that of each data directory. An older build refuses a directory that has risen.
func (c *cluster) want(t *testing.T, clusterVersion uint32, directories ...uint32) {
	t.Helper()
	time.Sleep(5 * time.Second)
	for i, n := range c.nodes {
		if n.Catalog.ClusterVersion() != clusterVersion || n.Store.Version() != directories[i] {
			t.Errorf("n%d has cluster version %d and directory version %d", i+1, n.Catalog.ClusterVersion(), n.Store.Version())
		}
	}
}

func wantRefusal(t *testing.T, err error, reason string) {
	t.Helper()
	if !errors.Is(err, errcode.Unsupported) || !strings.Contains(err.Error(), "needs cluster version 2") || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v, want a refusal because %s", err, reason)
	}
}

func (c *cluster) join(ctx context.Context, name string, told uint32) error {
	_, err := c.nodes[0].Router.ChangeCatalog(ctx, &catalog.Op{Join: &catalog.Member{Name: name, Disk: name}, JoinerVersion: told})
	return err
}

func TestTheVersionRisesOnlyWhenEveryMemberKnowsItAtOnce(t *testing.T) {
	upgrade(t, func(t *testing.T, c *cluster, m *version.Manager) {
		go m.Run(t.Context())
		c.want(t, 1, 1, 1, 1)
		wantRefusal(t, m.Require(t.Context(), 2, "it"), "n3 runs one that knows version 1")

		c.restart(2, 1) // The manager has seen this node run the new build.
		c.restart(3, 2)
		c.want(t, 1, 1, 1, 1)
		wantRefusal(t, m.Require(t.Context(), 2, "it"), "n2 runs one that knows version 1")

		c.restart(3, 0)
		c.restart(2, 2)
		c.want(t, 1, 1, 1, 1)
		wantRefusal(t, m.Require(t.Context(), 2, "it"), "n3 cannot be reached")
		if got := m.BuildOf(3).Version; got != 2 {
			t.Errorf("the last build of a node that is down is listed with version %d", got)
		}

		c.restart(3, 2)
		c.want(t, 2, 2, 2, 2)
		c.restart(3, 0)
		nodetest.Must(t, m.Require(t.Context(), 2, "it"))
	})
}

func TestANodeThatGoesBackDuringTheRiseStopsIt(t *testing.T) {
	upgrade(t, func(t *testing.T, c *cluster, m *version.Manager) {
		c.restart(3, 2)
		c.beforeCall = func(_ raftnode.NodeID, method raftnode.Method) {
			if method == rpc.PrepareVersion {
				c.restart(3, 1)
			}
		}
		wantRefusal(t, m.Require(t.Context(), 2, "it"), "n3 could not be prepared")
		c.want(t, 1, 2, 2, 1)
	})
}

func TestANodeThatJoinsDuringTheRiseStopsIt(t *testing.T) {
	upgrade(t, func(t *testing.T, c *cluster, m *version.Manager) {
		c.restart(3, 2)
		c.beforeCall = func(to raftnode.NodeID, method raftnode.Method) {
			if to == 3 && method == rpc.PrepareVersion {
				nodetest.Must(t, c.join(t.Context(), "n4", 0))
			}
		}
		wantRefusal(t, m.Require(t.Context(), 2, "it"), "a node has just joined")
		c.want(t, 1, 2, 2, 2)
	})
}

func TestAfterTheRiseOnlyANodeThatWasToldOfItJoins(t *testing.T) {
	upgrade(t, func(t *testing.T, c *cluster, m *version.Manager) {
		c.restart(3, 2)
		nodetest.Must(t, m.Require(t.Context(), 2, "it"))
		if err := c.join(t.Context(), "n4", 0); !errors.Is(err, errcode.Conflict) {
			t.Errorf("a joiner of version 1 got %v", err)
		}
		nodetest.Must(t, c.join(t.Context(), "n4", 2))
	})
}

func TestAnOldMemberHoldsBackANewSettingUntilItIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.StartCluster(t, 3, func(c *node.Config) {
			if c.Name == "n3" {
				c.Build.Version = 1
			}
		})[0]
		time.Sleep(time.Second) // A node can be ready before all of its links are up.
		log := n.Create("log", "a")
		change := meta.XattrChange{Name: meta.ControlPrefix + "retain.idle-reader", Value: "1h"}
		wantRefusal(t, n.Attrs.ChangeXattr(t.Context(), meta.System, log, change), "n3 runs one that knows version 1")
		for _, name := range []string{"rotate.every", "rotate.bytes", "archive.after", "expire.after", "protect"} {
			policy := meta.XattrChange{Name: meta.ControlPrefix + name, Value: "1d"}
			wantRefusal(t, n.Attrs.ChangeXattr(t.Context(), meta.System, meta.Root, policy), "n3 runs one that knows version 1")
		}
		nodetest.Must(t, n.Admin.SetState(t.Context(), meta.System, "n3", catalog.Removing))
		time.Sleep(10 * time.Second)
		nodetest.Must(t, n.Attrs.ChangeXattr(t.Context(), meta.System, log, change))
	})
}

func TestAStartingNodeWaitsForARiseOnlyWhileItMayCome(t *testing.T) {
	for name, c := range map[string]struct {
		third, want uint32 // the version that the third node knows when it comes up, and the cluster's afterwards
		took        time.Duration
	}{
		"the last member comes up":      {2, 2, time.Second},
		"it comes up with an old build": {1, 1, time.Second},
		"it stays down":                 {0, 1, 5 * time.Second},
	} {
		upgrade(t, func(t *testing.T, cluster *cluster, m *version.Manager) {
			cluster.restart(3, 0)
			time.AfterFunc(time.Second, func() { cluster.restart(3, c.third) })
			began := time.Now()
			m.AwaitRise(t.Context())
			m.AwaitRise(t.Context())
			if got, took := cluster.nodes[0].Catalog.ClusterVersion(), time.Since(began).Round(time.Second); got != c.want || took != c.took {
				t.Errorf("%s: the version is %d after %v", name, got, took)
			}
		})
	}
}
