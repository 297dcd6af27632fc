package node_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// restart starts a node again on a disk that has lost all that was not synced.
func restart(t *testing.T, n *nodetest.Node) *nodetest.Node {
	n.Disk.Crash(rand.New(rand.NewPCG(1, 2)), 0)
	return nodetest.Start(t, func(c *node.Config) { c.Disk = n.Disk.Mount() })
}

func TestCloseCommitsPipelinedWritesAndRefusesLaterOnes(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a")
		n.Set(log, "ack", "pipelined")
		w := n.OpenWriter(log)
		records := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
		for _, record := range records {
			nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: []byte(record)}))
		}
		nodetest.Must(t, n.Close())
		nodetest.MustFail(t, w.Write(t.Context(), appender.Write{Data: []byte("late"), Sync: true}), errcode.Unavailable)
		restart(t, n).WantRecords(log, records...)
	})
}

func TestALogThatWasKeptForAReaderIsPurgedAfterACrash(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "x")
		_, err := n.Fetcher.Open(t.Context(), meta.System, log, false)
		nodetest.Must(t, err)
		nodetest.Must(t, n.Remove("a"))
		n = restart(t, n)
		nodetest.Eventually(t, "the log is purged", func() bool { return !n.HasReplica(log) && len(n.Catalog.Logs()) == 0 })
	})
}

func TestALogIsPurgedWhenItsReadersNodeHasGone(t *testing.T) {
	for gone := range 3 { // One of them leads the catalogue, and so was to purge the log.
		nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
			n := nodes[(gone+1)%3]
			log := n.Create("a", "x")
			_, err := nodes[gone].Fetcher.Open(t.Context(), meta.System, log, false)
			nodetest.Must(t, err)
			nodetest.Must(t, n.Remove("a"))
			nodetest.Must(t, nodes[gone].Close())
			nodetest.Eventually(t, "the log is purged", func() bool { return !n.HasReplica(log) })
		})
	}
}

func TestAFailedSyncStopsTheNode(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		w := n.OpenWriter(n.Create("a"))
		broken := errors.New("the disk is broken")
		n.Disk.BeforeSync(func() error { return broken })
		nodetest.MustFail(t, w.Write(t.Context(), appender.Write{Data: []byte("x")}), errcode.Unavailable)
		time.Sleep(time.Second)
		if cause := context.Cause(n.Life); !errors.Is(cause, broken) {
			t.Errorf("the node's life has the cause %v", cause)
		}
	})
}

func TestALogOutlivesANodeUnlessItIsSetToClose(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		byDefault, closing := n.Create("default"), n.Create("closing")
		n.Set(closing, "on-failure", "close")
		nodetest.Must(t, nodes[2].Close())
		time.Sleep(20 * time.Second)
		n.Append(byDefault, "x")
		_, err := n.Appender.Open(t.Context(), meta.System, closing, appender.Options{})
		nodetest.MustFail(t, err, errcode.Closed)
	}, func(c *node.Config) { c.FailureGrace, c.MaintenanceGrace = 5*time.Second, 5*time.Second })
}
