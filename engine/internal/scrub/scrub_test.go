package scrub_test

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/scrub"
	"github.com/tlogfs/tlogfs/tlog"
)

const interval = 10 * time.Second

var records = []string{strings.Repeat("a", 5000), strings.Repeat("b", 5000), strings.Repeat("c", 5000), strings.Repeat("d", 5000)}

// startDamaged returns the first node of a cluster, and its replica of a log, in which two records have rotted.
func startDamaged(t *testing.T, count int, interval time.Duration) (*nodetest.Node, *tlog.Log) {
	n := nodetest.StartCluster(t, count, func(c *node.Config) {
		c.ScrubInterval = interval
		c.SegmentBytes = 4 << 10
	})[0]
	id := n.Create("log")
	for _, record := range records {
		n.Append(id, record)
	}
	time.Sleep(time.Second) // A follower that is still catching up would make the leader find the damage.
	log := n.Store.Log(id)
	nodetest.Must(t, log.Flush())
	files, err := n.Config.Disk.List()
	nodetest.Must(t, err)
	for _, file := range files {
		n.Disk.Alter(file, func(content []byte) []byte {
			for _, record := range []string{records[0], records[2]} {
				if at := bytes.Index(content, []byte(record)); at >= 0 {
					content[at] ^= 1
				}
			}
			return content
		})
	}
	return n, log
}

func damagedPlaces(log *tlog.Log) int {
	return len(scrub.Verify(log, func(*tlog.DamageError) bool { return false }, func(int) bool { return true }))
}

func TestDamageThatNobodyReadsIsFound(t *testing.T) {
	for _, c := range []struct {
		name                string
		nodes               int
		interval            time.Duration
		damaged, unrepaired int
	}{
		{"a peer has a good copy", 3, interval, 0, 0},
		{"there is no other copy", 1, interval, 2, 2},
		{"scrubbing is off", 1, 0, 2, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			n, log := startDamaged(t, c.nodes, c.interval)
			if got := damagedPlaces(log); got != 2 {
				t.Fatalf("%s: %d places are damaged at the start", c.name, got)
			}
			time.Sleep(3 * interval)
			if got := damagedPlaces(log); got != c.damaged || n.Scrubber.Unrepaired() != uint64(c.unrepaired) {
				t.Errorf("%s: %d places are damaged, and %d are reported", c.name, got, n.Scrubber.Unrepaired())
			}
		})
	}
}

func TestARepairThatChangesNothingIsTriedOnceAndReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, log := startDamaged(t, 1, 0)
		tries := 0
		pretend := func(*tlog.DamageError) bool {
			tries++
			return true
		}
		if left := scrub.Verify(log, pretend, func(int) bool { return tries < 10 }); len(left) != 2 || tries != 2 {
			t.Errorf("%d tries left %v", tries, left)
		}
	})
}

func TestAScrubThatATrimOvertakesGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, log := startDamaged(t, 1, 0)
		sealed, _ := log.Segments()
		trim := func(int) bool {
			nodetest.Must(t, log.DropBefore(sealed[1].End.Index))
			return true
		}
		left := scrub.Verify(log, func(*tlog.DamageError) bool { return false }, trim)
		if len(left) == 0 || left[len(left)-1].At.Index < sealed[1].End.Index {
			t.Errorf("the damage found is %v, without that in the third segment", left)
		}
	})
}
