package node_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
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
		wantWait(t, n, `log \"a\"`)
	})
}

// wantWait starts a node, which must say what it waits for and move nothing.
func wantWait(t *testing.T, n *nodetest.Node, what string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	var said bytes.Buffer
	_ = n.Close() // It has stopped by itself.
	n.Config.Logger = slog.New(slog.NewTextHandler(&said, nil))
	if err := n.Reopen(ctx); err == nil || ctx.Err() == nil || !strings.Contains(said.String(), what) || len(n.Disk.Aside()) > 0 {
		t.Fatalf("the start gives %v, has set aside %v, and logs %s", err, n.Disk.Aside(), &said)
	}
}

func TestOnlyAMinorityOfALogsNodesRejoin(t *testing.T) {
	nodetest.Run(t, 5, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a", "one")
		entry, _ := nodes[0].Catalog.Get(log)
		holder := func(i int) *nodetest.Node { return nodes[entry.Placement.Replicas[i].Node()-1] }
		holder(0).RejoinAtNextStart("it has lost a file")
		holder(1).RejoinAtNextStart("it has lost a file")
		_ = holder(1).Close()
		nodetest.Must(t, holder(0).Reopen(t.Context()))
		wantWait(t, holder(1), "no majority without")

		// A join that raced with the first has passed the admitting node's own check.
		joiner := catalog.Member{Name: holder(1).Identity.Name, Disk: "new"}
		op := &catalog.Op{Join: &joiner, JoinerVersion: tlog.LatestVersion, Rejoin: true}
		if _, err := holder(2).Router.ChangeCatalog(t.Context(), op); !errors.Is(err, errcode.Busy) {
			t.Errorf("the catalogue answers %v", err)
		}
	})
}

func TestAMemberWaitsForRoomBeforeItRejoins(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[2]
		n.RejoinAtNextStart("it has lost a file")
		_ = n.Close()
		n.Disk.PutBack(crashable.Copy{}, "reserve")
		n.Disk.RunOut(disk.Inodes, 0)
		wantWait(t, n, "waiting for inodes")
		if members := nodes[0].Catalog.AllMembers(); len(members) != 3 {
			t.Errorf("the members are %v", members)
		}
		n.Disk.Replenish()
		nodetest.Must(t, n.Reopen(t.Context()))
	})
}

func TestANodeStoppedWhileItRejoinsFoundsNoCluster(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		for _, n := range nodes {
			nodetest.Must(t, n.Close())
		}
		n := nodes[0]
		_, err := tlog.Abandon(n.Disk.Mount(), tlog.Options{}, func() error { return nil })
		nodetest.Must(t, err)
		if slices.Contains(n.Disk.Aside(), "reserve") {
			t.Error("the reserve has been set aside")
		}
		n.Config.Peers = nil
		if err := n.Reopen(t.Context()); err == nil || !strings.Contains(err.Error(), "--join") {
			t.Errorf("the start gives %v", err)
		}
	})
}

func TestPuttingBackIsNotOfferedForANotedLoss(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		n.RejoinAtNextStart("it has lost a file")
		_ = n.Close()
		n.Disk.PutBack(crashable.Copy{}, disk.TableFile)
		if err := n.Reopen(t.Context()); err == nil || !strings.Contains(err.Error(), "; run `tlogfs recover") {
			t.Errorf("the start gives %v", err)
		}
	})
}

func TestADamagedValueIsALossOfTheTable(t *testing.T) {
	for _, name := range []string{"identity", "marks"} {
		nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
			n := nodes[2]
			nodetest.Must(t, n.Close())
			table := n.Disk.Mount()
			nodetest.Must(t, table.Scan(nil, func(key, _ []byte) error {
				if string(key[1:]) == name {
					name = string(key)
				}
				return nil
			}))
			nodetest.Must(t, table.Commit([]disk.Row{{Key: []byte(name), Value: []byte("damaged")}}))
			nodetest.Must(t, n.Reopen(t.Context()))
			if !slices.Contains(n.Disk.Aside(), disk.TableFile) {
				t.Errorf("with row %q damaged it has not rejoined", name)
			}
		})
	}
}
