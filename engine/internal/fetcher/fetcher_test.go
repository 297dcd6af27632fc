package fetcher_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func open(t *testing.T, n *nodetest.Node, log tlog.ID) *fetcher.Cursor {
	t.Helper()
	cursor, err := n.Fetcher.Open(t.Context(), meta.System, log, false)
	nodetest.Must(t, err)
	return cursor
}

func TestEveryNodeReadsADeletedLogToItsEndFromOneReplica(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		nodes[0].Set(meta.Root, "replicas", "1")
		log := nodes[0].Create("a")
		var cursors []*fetcher.Cursor
		for _, n := range nodes {
			cursors = append(cursors, open(t, n, log))
		}
		records := make([]string, 30) // They take several chunks, of which some are read ahead.
		for i := range records {
			records[i] = strings.Repeat(fmt.Sprintf("%4d", i), 10<<10)
		}
		nodes[0].Append(log, records...)
		nodetest.Must(t, nodes[0].Remove("a"))
		time.Sleep(5 * time.Second)
		for _, cursor := range cursors {
			nodetest.Must(t, cursor.Refresh(t.Context()))
			var got []byte
			for next := tlog.AtRecord(0); cursor.State().Holds(next); {
				runs, err := cursor.Read(t.Context(), next)
				nodetest.Must(t, err)
				for _, run := range runs {
					got = append(got, run.Data...)
					next = tlog.AtRecord(run.End().Record)
				}
			}
			if want := strings.Join(records, ""); string(got) != want {
				t.Errorf("read %d bytes that are not the %d written", len(got), len(want))
			}
		}
	})
}

func TestARefusedOpenLeavesNoHandle(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "x")
		n.Chmod(log, 0o600)
		_, err := n.Fetcher.Open(t.Context(), meta.Caller{UID: 7, GID: 7}, log, false)
		nodetest.MustFail(t, err, errcode.Denied)
		open(t, n, log)
		nodetest.Must(t, n.Remove("a"))
		for _, local := range []bool{false, true} {
			_, err = n.Fetcher.Open(t.Context(), meta.System, log, local)
			nodetest.MustFail(t, err, errcode.Deleted)
		}
		if count := n.Handles.Count(); count != 1 {
			t.Errorf("%d handles are open", count)
		}
	})
}

func TestAWaitEndsWithARecordOrWithTheLogsDeletion(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a")
		ended := make(chan error, 2*len(nodes))
		for _, n := range nodes {
			for _, local := range []bool{false, true} {
				nodetest.Eventually(t, "the replica is ready", func() bool { _, err := n.Fetcher.LocalState(log); return err == nil })
				cursor, err := n.Fetcher.Open(t.Context(), meta.System, log, local)
				nodetest.Must(t, err)
				go func() {
					for record := range uint64(2) {
						_, err := cursor.Await(t.Context(), tlog.AtRecord(record))
						ended <- err
					}
				}()
			}
		}
		time.Sleep(10 * time.Second) // Each call to the leader times out, and is made again.
		nodes[0].Append(log, "x")
		for range cap(ended) {
			nodetest.Must(t, <-ended)
		}
		nodetest.Must(t, nodes[0].Remove("a"))
		for range cap(ended) {
			if err := <-ended; !errors.Is(err, io.EOF) {
				t.Errorf("the wait ended with %v", err)
			}
		}
	})
}

func TestALocalCursorNeedsNoQuorum(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a", "x")
		time.Sleep(time.Second)
		nodetest.Must(t, errors.Join(nodes[1].Close(), nodes[2].Close()))
		_, err := n.Fetcher.Open(t.Context(), meta.System, log, false)
		nodetest.MustFail(t, err, errcode.Unavailable)
		cursor, err := n.Fetcher.Open(t.Context(), meta.System, log, true)
		nodetest.Must(t, err)
		runs, err := cursor.Read(t.Context(), tlog.AtRecord(0))
		nodetest.Must(t, err)
		if string(runs[0].Data) != "x" {
			t.Errorf("read %q", runs[0].Data)
		}
	})
}

func TestAReaderThatIdledUntilItsLogWasPurgedIsToldThatRecordsHaveGone(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "x")
		n.Set(log, "retain.idle-reader", "5s")
		cursor := open(t, n, log)
		nodetest.Must(t, n.Remove("a"))
		nodetest.Eventually(t, "the log is purged", func() bool { return !n.HasReplica(log) })
		_, err := cursor.Read(t.Context(), tlog.AtRecord(0))
		nodetest.MustFail(t, err, errcode.Trimmed)
		_, err = cursor.Reaches(t.Context(), tlog.AtOffset(4096))
		nodetest.MustFail(t, err, errcode.Trimmed)
		if reason := n.Refusals.Reason(log, 0); !strings.Contains(reason, "idle") {
			t.Errorf("the reader is told %q", reason)
		}
	})
}
