package upgrade

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// firstRelease is the commit whose formats every later build must read.
const firstRelease = "8444f4f3f54b91dffc368ba54be9dae0899cba55"

type build string

const (
	oldBuild build = "old"
	newBuild build = "new"
)

// A step restarts one node with a build.
type step struct {
	node  string
	build build
	// wipe empties the node's data directory, so that nodes of the other build must rebuild its replicas.
	wipe bool
	// change has every kind of change made through every node afterwards.
	change bool
}

// mixedSteps each leave at least one node on the old build. They end with n1 as the only one.
var mixedSteps = []step{
	{node: "n1", build: newBuild, change: true},
	{node: "n1", build: newBuild, wipe: true},
	{node: "n2", build: newBuild, change: true},
	{node: "n1", build: oldBuild},
	// After this step every node has run the new build, though never all at once.
	{node: "n3", build: newBuild},
	{node: "n1", build: oldBuild, wipe: true, change: true},
	{node: "n3", build: oldBuild},
	{node: "n3", build: newBuild},
}

// upgrade is the cluster under test, with all that it is expected to hold.
type upgrade struct {
	*cluster.Cluster
	t        *testing.T
	binaries map[build]string
	expected snapshot
	load     *load
	locks    *locks
	// rounds counts the calls of changeThroughEveryNode, to give each its own names.
	rounds int
}

func TestUpgradeFromTheFirstRelease(t *testing.T) {
	u := startOldCluster(t)
	u.rotateWithOldBuild()
	u.fill()
	u.load = newLoad(t, u.Nodes[0])
	u.locks = newLocks(t, u.Cluster)
	for _, n := range u.Nodes {
		u.load.start(n)
		u.locks.acquire(n)
	}
	u.check()

	for _, s := range mixedSteps {
		u.apply(s)
		u.checkVersionStays()
	}
	u.checkNewCertificates()
	u.checkClientMountsAreRefused()
	u.apply(step{node: "n1", build: newBuild})
	u.awaitVersionRise()
	u.changeThroughEveryNode()
	u.check()

	for _, n := range u.Nodes {
		u.load.stop(n)
	}
	u.restartAll()
	u.load.check(u.Nodes)
	u.finishStuckArchive()
	u.checkTree()
	u.checkOldLogsRepair()
	u.checkSeriesBeginsAtTheUpgrade()
	u.checkOldLogsStillWork()
	u.awaitVersionRise()
	u.checkOldBuildCannotJoin()
}

// checkOldLogsRepair checks that the new default holds for the logs that the first release would have closed.
func (u *upgrade) checkOldLogsRepair() {
	walk(u.t, u.Nodes[0].Mount, func(path string, info os.FileInfo) {
		if info.Mode().IsRegular() {
			cluster.Must(u.t, cluster.AttrIs(path, "on-failure", "repair")())
		}
	})
}

func startOldCluster(t *testing.T) *upgrade {
	cluster.Need(t, "fuse")
	old, err := cluster.BinaryAt(firstRelease)
	if errors.Is(err, cluster.ErrNoCommit) {
		t.Skipf("the upgrade test is skipped: %v", err)
	}
	cluster.Must(t, err)
	current, err := cluster.Binary()
	cluster.Must(t, err)
	c := cluster.ForTest(t, cluster.Config{
		Nodes:     3,
		Args:      []string{"--segment-size=8KiB"},
		Configure: func(n *cluster.Node) { n.Binary = old },
	})
	return &upgrade{Cluster: c, t: t, binaries: map[build]string{oldBuild: old, newBuild: current}, expected: snapshot{}}
}

// apply restarts a node as docs/cluster.md says, while the load goes on through the other nodes.
func (u *upgrade) apply(s step) {
	t := u.t
	t.Logf("%s: %+v", time.Now().Format(time.StampMilli), s)
	n := u.Node(s.node)
	u.load.stop(n)
	if s.build == oldBuild { // The first release cannot take a mount over.
		cluster.Must(t, n.Interrupt())
	} else {
		cluster.Must(t, n.Stop())
	}
	u.load.awaitProgress()
	if s.wipe {
		cluster.Must(t, n.Wipe())
	}
	n.Binary = u.binaries[s.build]
	cluster.Must(t, n.Start())
	if output := n.Output(); strings.Contains(output, "cannot be trusted") {
		t.Fatalf("the node took the other build's files for a loss:\n%s", output)
	}
	u.load.start(n)
	u.locks.acquire(n)
	u.awaitReplicas()
	if s.change {
		u.changeThroughEveryNode()
	}
	u.check()
}

func (u *upgrade) check() {
	u.load.awaitProgress()
	u.locks.check()
	u.checkTree()
}

// awaitReplicas waits until the catalogue and every log have all their voters, so that the next node may stop.
func (u *upgrade) awaitReplicas() {
	n := u.Nodes[0]
	cluster.Eventually(u.t, func() error {
		members, err := n.Members()
		notVoting := func(m cluster.Member) bool { return m.Health != "up" || m.Catalogue == "learner" }
		if err == nil && (len(members) != len(u.Nodes) || slices.ContainsFunc(members, notVoting)) {
			return fmt.Errorf("the members are %+v", members)
		}
		return err
	})
	walk(u.t, n.Mount, func(path string, info os.FileInfo) {
		if !info.Mode().IsRegular() {
			return
		}
		count := len(u.Nodes)
		if path == n.Path(unreplicatedLog) {
			count = 1
		}
		cluster.Eventually(u.t, cluster.Replicated(path, count))
	})
}

// restartAll stops every node, checks its data directory with both builds, and starts it again. The destination
// of the stuck archive is repaired meanwhile, so that the test need not wait out the job's backoff.
func (u *upgrade) restartAll() {
	u.awaitStuckArchive()
	for _, n := range u.Nodes {
		cluster.Must(u.t, n.Interrupt())
		u.checkOldBuildRefusesData(n)
		n.MustCLI(u.t, "verify", n.Data)
	}
	cluster.Must(u.t, os.Remove(u.blockedDestination()))
	cluster.Must(u.t, u.Start())
}
