package appender_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestLogsWithNoQuorumHoldUpOnlyTheirOwnAppends(t *testing.T) {
	for _, stuck := range []int{1, 30} {
		nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
			n := nodes[0]
			healthy := n.Create("healthy")
			n.Set(healthy, "ack", "pipelined")
			n.Set(healthy, "replicas", "1")
			nodetest.Eventually(t, "the log has one replica", func() bool {
				entry, _ := n.Catalog.Get(healthy)
				return len(entry.Placement.Replicas) == 1 && entry.Placement.Stable()
			})
			at := slices.IndexFunc(nodes, func(n *nodetest.Node) bool {
				entry, _ := nodes[0].Catalog.Get(healthy)
				return entry.Placement.On(n.Identity.Node) != 0
			})
			n = nodes[at]
			w := n.OpenWriter(healthy)
			var writers []*appender.Writer
			for i := range stuck {
				log := n.Create(fmt.Sprint("stuck", i))
				n.Set(log, "ack", "pipelined")
				writers = append(writers, n.OpenWriter(log))
			}
			for _, other := range slices.Delete(slices.Clone(nodes), at, at+1) {
				nodetest.Must(t, other.Close())
			}
			time.Sleep(5 * time.Second)

			const writeBytes = 512 << 10
			var taken atomic.Int64
			for _, stuck := range writers {
				go func() {
					for t.Context().Err() == nil && stuck.Write(t.Context(), appender.Write{Data: make([]byte, writeBytes)}) == nil {
						taken.Add(writeBytes)
					}
				}()
			}
			time.Sleep(time.Second)
			if mib := taken.Load() >> 20; mib < 23 || mib > 48 {
				t.Errorf("%d logs with no quorum have taken %d MiB", stuck, mib)
			}
			began := time.Now()
			for range 3 {
				var run tlog.Run
				run.Add([]byte("batch"))
				_, err := w.StartBatch(t.Context(), appender.Batch{Runs: []tlog.Run{run}})()
				nodetest.Must(t, err)
				nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: make([]byte, writeBytes)}))
			}
			nodetest.Must(t, w.Sync(t.Context()))
			if took := time.Since(began); took > time.Second {
				t.Errorf("appends to another log took %v", took)
			}
		})
	}
}
