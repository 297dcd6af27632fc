package retention_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const records = 20

func smallSegments(c *node.Config) { c.SegmentBytes = 4 << 10 }

// fill makes a log of several segments, and a reader at its start.
func fill(t *testing.T, n *nodetest.Node) (tlog.ID, *fetcher.Cursor) {
	log := n.Create("a", slices.Repeat([]string{strings.Repeat("x", 2<<10)}, records)...)
	n.Set(log, "retain.idle-reader", "10s")
	cursor, err := n.Fetcher.Open(t.Context(), meta.Caller{UID: 7, PID: 42}, log, false)
	nodetest.Must(t, err)
	return log, cursor
}

// wantFirst checks where the log starts once some time has passed.
func wantFirst(t *testing.T, n *nodetest.Node, log tlog.ID, after time.Duration, least, most uint64) {
	t.Helper()
	time.Sleep(after)
	if first := n.State(log).First.Record; first < least || first > most {
		t.Fatalf("the log starts at %d, and should start from %d to %d", first, least, most)
	}
}

func TestAReaderOnAnyNodeHoldsRecordsUntilItIdles(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log, cursor := fill(t, nodes[1])
		cursor.Hold(10)
		n.Set(log, "retain.records", "1")
		for range 3 {
			wantFirst(t, n, log, 7*time.Second, 1, 10)
			cursor.NoteRead()
		}
		status, err := n.Reporter.Status(t.Context(), meta.System, log)
		nodetest.Must(t, err)
		if want := []meta.Holder{{Host: "n2", PID: 42, UID: 7, Record: 10}}; !slices.Equal(status.Readers.Holding, want) {
			t.Errorf("the status names %v", status.Readers.Holding)
		}
		wantFirst(t, n, log, 12*time.Second, 11, records-1)
		_, err = cursor.Read(t.Context(), tlog.AtRecord(10))
		nodetest.MustFail(t, err, errcode.Trimmed)
	}, smallSegments)
}

func TestTimeAtTheEndOfALogIsNotIdleTime(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log, cursor := fill(t, n)
		cursor.Hold(records)
		n.Set(log, "retain.records", "1")
		time.Sleep(time.Minute)
		n.Append(log, slices.Repeat([]string{strings.Repeat("y", 2<<10)}, records)...)
		wantFirst(t, n, log, 8*time.Second, 1, records)
		wantFirst(t, n, log, 4*time.Second, records+1, 2*records-1)
	}, smallSegments)
}

func TestOnlyTheHardCapOvertakesAPointer(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log, cursor := fill(t, n)
		n.Set(log, "pointer.p", "8")
		n.Set(log, "retain.records", "1")
		wantFirst(t, n, log, time.Minute, 1, 8)
		cursor.NoteRead()
		n.Set(log, "retain.max-bytes", "8192")
		wantFirst(t, n, log, time.Second, records-4, records)
		if start, _ := n.Store.Log(log).Bounds(); start.Record != n.State(log).First.Record {
			t.Errorf("the segments still start at record %d", start.Record)
		}
	}, smallSegments)
}

func TestContentionForALockDoesNotKeepAnIdleReaderAlive(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log, _ := fill(t, n)
		n.Set(log, "retain.records", "1")
		nodetest.Must(t, n.Locks.New(log, false).Try(t.Context(), true))
		for range 15 {
			nodetest.MustFail(t, n.Locks.New(log, false).Try(t.Context(), true), errcode.Conflict)
			time.Sleep(time.Second)
		}
		wantFirst(t, n, log, 0, 1, records-1)
	}, smallSegments)
}

func TestAgeTakesEffectSoonUnderASlowWriter(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a")
		nodes[0].Set(log, "retain.age", "2500ms")
		for next := uint64(1); next < 20; next++ {
			nodes[1].Append(log, "a line\n")
			wantFirst(t, nodes[0], log, time.Second, max(next, 3)-3, max(next, 2)-2)
		}
		for _, n := range nodes {
			if start, _ := n.Store.Log(log).Bounds(); start.Record < 13 {
				t.Errorf("%s still has record %d on its disk", n.Config.Name, start.Record)
			}
		}
	})
}

func TestLimitsTakeEffectInsideASegment(t *testing.T) {
	for name, value := range map[string]string{"retain.bytes": "15500", "retain.records": "16"} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			var written []string
			for i := range 100 {
				written = append(written, fmt.Sprintf("%1000d", i))
			}
			log := n.Create("a", written[:50]...)
			n.Set(log, name, value)
			wantFirst(t, n, log, time.Second, 34, 34)
			for i, record := range written[50:] {
				n.Append(log, record)
				wantFirst(t, n, log, time.Minute, uint64(i)+34, uint64(i)+35)
			}
			n.WantRecords(log, written[n.State(log).First.Record:]...)
		})
	}
}
