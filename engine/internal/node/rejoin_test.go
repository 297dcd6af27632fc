package node_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

func TestADistrustedMemberSetsItsDataAsideAndRejoins(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a", "one")
		n, old := nodes[2], nodes[2].Identity.Node
		n.RejoinAtNextStart("it went back in time")
		nodetest.Must(t, n.Reopen(t.Context()))
		if n.Identity.Node == old || !slices.Contains(n.Disk.Aside(), disk.TableFile) {
			t.Errorf("it is member %d, was %d, and has set aside %v", n.Identity.Node, old, n.Disk.Aside())
		}
		nodetest.Eventually(t, "it has its replica again", func() bool { return n.HasReplica(log) })
		n.WantRecords(log, "one")
	})
}

func TestAMemberDoesNotAbandonALogThatNeedsIt(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a", "one")
		nodes[0].Set(log, "replicas", "1")
		var holders []*nodetest.Node
		nodetest.Eventually(t, "one replica is left", func() bool {
			holders = slices.DeleteFunc(slices.Clone(nodes), func(n *nodetest.Node) bool { return !n.HasReplica(log) })
			return len(holders) == 1
		})
		n := holders[0]
		nodetest.Must(t, n.Store.Log(log).Flush())
		n.RejoinAtNextStart("it went back in time")
		err := n.Reopen(t.Context())
		if _, lost := errors.AsType[*tlog.LossError](err); !lost || !strings.Contains(err.Error(), "no majority without it") || len(n.Disk.Aside()) > 0 {
			t.Errorf("the start gives %v, and has set aside %v", err, n.Disk.Aside())
		}
	})
}
