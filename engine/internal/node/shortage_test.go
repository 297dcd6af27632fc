package node_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

func wantShortage(t *testing.T, err error, resource disk.Resource) {
	t.Helper()
	if !errors.Is(err, errcode.NoSpace) || !strings.Contains(err.Error(), resource.String()) {
		t.Fatalf("got %v, and want a refusal that names %v", err, resource)
	}
}

func tryCreate(t *testing.T, n *nodetest.Node, name string) (tlog.ID, error) {
	entry, err := n.Tree.Create(t.Context(), meta.System, meta.Root, name, 0o644, tlog.Position{})
	if err != nil {
		return 0, err
	}
	return entry.ID, nil
}

func awaitRoom(t *testing.T, n *nodetest.Node, w *appender.Writer) {
	t.Helper()
	nodetest.Eventually(t, "a write is taken", func() bool { return w.Write(t.Context(), appender.Write{Data: []byte("after")}) == nil })
	if got := n.Records(w.Log()); got[0] != "before" || got[len(got)-1] != "after" {
		t.Errorf("the log has %q", got)
	}
}

func TestAQuotaIsRefusedLikeAFullDiskAndRemovingALogCuresIt(t *testing.T) {
	for _, count := range []int{1, 3} {
		nodetest.Run(t, count, func(t *testing.T, nodes []*nodetest.Node) {
			n := nodes[0]
			kept, big := n.OpenWriter(n.Create("kept", "before")), n.OpenWriter(n.Create("big"))
			for _, n := range nodes {
				n.Disk.RunOut(disk.Quota, 1<<20)
			}
			var err error
			written := 0
			for ; written < 1000; written++ {
				if err = big.Write(t.Context(), appender.Write{Data: make([]byte, 4000)}); err != nil {
					break
				}
				time.Sleep(50 * time.Millisecond)
			}
			wantShortage(t, err, disk.Quota)
			time.Sleep(5 * time.Second)
			_, err = tryCreate(t, n, "refused")
			wantShortage(t, err, disk.Quota)
			if got := len(n.Records(big.Log())); got != written {
				t.Errorf("%d of %d records are there", got, written)
			}
			nodetest.Must(t, errors.Join(big.Close(t.Context()), n.Remove("big")))
			awaitRoom(t, n, kept)
		})
	}
}

// The logs are all made before any has a file, so there are more of them than there are inodes.
func TestLogsThatFindNoInodeHoldUpNoOtherAndRemovingLogsCuresIt(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		kept := n.OpenWriter(n.Create("kept", "before"))
		for i := range 100 {
			n.Create(fmt.Sprint("old", i))
		}
		time.Sleep(5 * time.Second)
		var logs []tlog.ID
		for i := range 70 {
			log, err := tryCreate(t, n, fmt.Sprint("new", i))
			nodetest.Must(t, err)
			logs = append(logs, log)
		}
		n.Disk.RunOut(disk.Inodes, 60)
		time.Sleep(time.Second)
		for _, log := range logs {
			_, err := n.Host.Group(log)
			nodetest.Must(t, err)
		}
		time.Sleep(5 * time.Second)
		_, err := tryCreate(t, n, "refused")
		wantShortage(t, err, disk.Inodes)
		wantShortage(t, kept.Write(t.Context(), appender.Write{Data: []byte("refused")}), disk.Inodes)
		if free, _ := n.Disk.Mount().FreeInodes(); free == 0 {
			t.Error("new logs have taken every inode")
		}
		for i := range 100 {
			nodetest.Must(t, n.Remove(fmt.Sprint("old", i)))
		}
		awaitRoom(t, n, kept)
		for _, log := range logs {
			n.Append(log, "record")
		}
	})
}

func TestANodeOutlastsALackOfDescriptorsOrMemory(t *testing.T) {
	for _, resource := range []disk.Resource{disk.Descriptors, disk.Memory} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			kept := n.OpenWriter(n.Create("kept", "before"))
			n.Disk.RunOut(resource, 0) // The next flush meets it.
			time.Sleep(5 * time.Second)
			_, err := tryCreate(t, n, "refused")
			wantShortage(t, err, resource)
			n.Disk.Replenish()
			awaitRoom(t, n, kept)
		})
	}
}

func TestASyncThatFailsForWantOfRoomIsNotRetried(t *testing.T) {
	for _, errno := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.ENOMEM} {
		for _, change := range []func(*nodetest.Node) error{
			func(n *nodetest.Node) error { return n.Store.Put("name", nil) },
			func(n *nodetest.Node) error { return n.Store.Log(n.Lookup("log")).Flush() },
		} {
			nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
				n.Create("log", "record")
				synctest.Wait()
				syncs := 0
				n.Disk.BeforeSync(func() error { syncs++; return errno })
				if err := change(n); !errors.Is(err, errno) || n.Store.Err() == nil || syncs != 1 {
					t.Errorf("%v: got %v after %d syncs", errno, err, syncs)
				}
			})
		}
	}
}

func TestAStartThatWaitsSaysWhatForAndCanBeGivenUp(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("log", "only in the journal")
		n.Disk.Kill()
		_ = n.Close() // Its disk is gone.
		n.Disk.RunOut(disk.Memory, 0)
		var output strings.Builder
		config := n.Config
		config.Disk, config.Logger = n.Disk.Mount(), slog.New(slog.NewTextHandler(&output, nil))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := node.Open(ctx, config); !errors.Is(err, tlog.ErrGaveUp) || !strings.Contains(output.String(), "waiting for memory") {
			t.Fatalf("got %v, and the output %q", err, output.String())
		}
		n.Disk.Replenish()
		var err error
		n.Node, err = node.Open(t.Context(), config)
		nodetest.Must(t, err)
		n.WantRecords(log, "only in the journal")
	})
}
