package node_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/tlog"
)

// leaderFirst returns the nodes with a log's leader at the front.
func leaderFirst(nodes []*nodetest.Node, log tlog.ID) []*nodetest.Node {
	i := slices.IndexFunc(nodes, func(n *nodetest.Node) bool { return n.Router.LastLeader(log) == n.Host.Node })
	return slices.Concat(nodes[i:], nodes[:i])
}

func kill(n *nodetest.Node) {
	n.Disk.Kill()
	_ = n.Close() // It fails, as the disk is gone.
}

// spoil zeroes some bytes at a distance from a text, in a log's newest segment.
func spoil(n *nodetest.Node, log tlog.ID, text string, from, to int) {
	names := n.Store.Log(log).SegmentNames()
	n.Disk.Alter(names[len(names)-1], func(content []byte) []byte {
		at := bytes.Index(content, []byte(text))
		clear(content[at+from : at+to])
		return content
	})
}

func TestATornTailBesideALostNode(t *testing.T) {
	last := strings.Repeat("z", 3000) // It is too large for the journal.
	for name, c := range map[string]struct {
		from           int
		leaderRestarts bool
		goesOn         bool
	}{
		"its header shows that the leader has it": {10, true, true},
		"the former leader vouches for it":        {-120, false, true},
		"nothing shows what it was":               {-120, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
				log := nodes[0].Create("log", strings.Repeat("a", 3000))
				nodes = leaderFirst(nodes, log)
				leader, torn := nodes[0], nodes[1]
				kill(nodes[2])
				time.Sleep(5 * time.Second)
				leader.Append(log, last)
				kill(torn)
				spoil(torn, log, last, c.from, 100)
				if _, err := leader.Router.LogState(t.Context(), log); err == nil || leader.Router.LastLeader(log) != 0 {
					t.Fatalf("the leader has not stepped down: %v", err)
				}
				if c.leaderRestarts {
					alone, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					_ = leader.Reopen(alone) // It is not ready without a quorum.
				}
				nodetest.Must(t, torn.Reopen(t.Context()))
				if c.goesOn {
					torn.Append(log, "after")
					torn.WantRecords(log, strings.Repeat("a", 3000), last, "after")
					return
				}
				for _, n := range nodes[:2] {
					_, err := n.Router.LogState(t.Context(), log)
					nodetest.MustFail(t, err, errcode.Unavailable)
					if !strings.Contains(err.Error(), "nothing acknowledged is missing") {
						t.Errorf("the reason is: %v", err)
					}
				}
			})
		})
	}
}

func TestADamagedEntryThatNobodyElseHasIsCut(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		first, unshared := strings.Repeat("a", 3000), strings.Repeat("u", 3000)
		log := nodes[0].Create("log", first)
		time.Sleep(2 * time.Second)
		nodes = leaderFirst(nodes, log)
		leader := nodes[0]
		// Both followers tear a write, and so vote only for the longest log.
		leader.Append(log, strings.Repeat("t", 3000))
		time.Sleep(100 * time.Millisecond)
		w := leader.OpenWriter(log)
		kill(nodes[1])
		kill(nodes[2])
		spoil(nodes[1], log, "ttttt", 10, 100)
		spoil(nodes[2], log, "ttttt", 10, 100)
		nodetest.MustFail(t, w.Write(t.Context(), appender.Write{Data: []byte(unshared)}), errcode.Unavailable)
		nodetest.Must(t, leader.Store.Log(log).Flush())
		killAndHarm(t, nodes, unshared, func(b []byte, at int) { b[at] ^= 1 })
		leader.Append(log, "after")
		leader.WantRecords(log, first, strings.Repeat("t", 3000), "after")
	})
}
