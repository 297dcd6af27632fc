package faults

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// onSmallDisks starts a cluster in which some nodes have room for about 50 MiB of records, and whose archives go elsewhere.
func onSmallDisks(t *testing.T, nodes, small int, args ...string) (c *cluster.Cluster, disks []smallDisk) {
	t.Helper()
	c = cluster.UnstartedForTest(t, cluster.Config{Nodes: nodes, Args: append(args, "--segment-size=4MiB")})
	for i, n := range c.Nodes {
		if n.Args = append(n.Args, "--archive-root=file://"+filepath.Join(c.Dir, "archive")); i < small {
			disks = append(disks, newSmallDisk(t, c, n, "192M"))
		}
	}
	cluster.Must(t, c.Start())
	return c, disks
}

// writeUntilFull returns what was acknowledged before ENOSPC.
func writeUntilFull(t *testing.T, file *os.File) string {
	t.Helper()
	var text []byte
	for record := make([]byte, 500<<10); len(text) < 192<<20; text = append(text, record...) {
		rand.Read(record)
		if _, err := file.Write(record); err != nil {
			cluster.WantError(t, "writing", err, syscall.ENOSPC)
			return string(text)
		}
	}
	t.Fatal("the disk never filled")
	return ""
}

func TestAFullDiskRefusesRecordsAndNothingElse(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			c, disks := onSmallDisks(t, nodes, nodes)
			n := c.Nodes[0]
			cluster.Must(t, errors.Join(cluster.AppendTo(n.Path("small"), "small\n"), cluster.AppendTo(n.Path("doomed"), "doomed\n")))
			waiting, err := cluster.OpenToAppend(n.Path("small"))
			cluster.Must(t, err)
			defer waiting.Close()
			file, err := cluster.OpenToAppend(n.Path("big"))
			cluster.Must(t, err)
			text := writeUntilFull(t, file)
			cluster.Must(t, file.Close())

			// Another program takes even the room that the nodes had left free.
			for _, disk := range disks {
				cluster.Must(t, disk.fill())
			}
			_, err = waiting.WriteString("refused\n")
			cluster.WantError(t, "a small write", err, syscall.ENOSPC)
			cluster.Must(t, cluster.Holds(c.Nodes[nodes-1].Path("big"), text)())
			cluster.Must(t, os.Remove(n.Path("doomed")))
			cluster.Must(t, os.Chmod(n.Path("big"), 0o444))
			cluster.SetAttrs(t, n.Path("big"), "archive=")
			cluster.Eventually(t, cluster.AttrIs(n.Path("big"), "state", "archived"))
			cluster.Must(t, cluster.Holds(n.Path("big"), text)())

			for _, disk := range disks {
				cluster.Must(t, disk.free())
			}
			cluster.Eventually(t, func() error { _, err := waiting.WriteString("resumed\n"); return err })
			cluster.Must(t, cluster.Holds(n.Path("small"), "small\nresumed\n")())

			// The archived log's room is free again, and so is that of one that is removed.
			for range 2 {
				cluster.Eventually(t, hasRoom(c, len(text)*3/4))
				// A node hears that the others have room with their next heartbeats.
				cluster.Eventually(t, func() error { file, err = cluster.OpenToAppend(n.Path("again")); return err })
				writeUntilFull(t, file)
				cluster.Must(t, errors.Join(file.Close(), os.Remove(n.Path("again"))))
			}
			stopAndVerify(t, c.Nodes...)
		})
	}
}

func hasRoom(c *cluster.Cluster, bytes int) func() error {
	return func() error {
		for _, n := range c.Nodes {
			var info syscall.Statfs_t
			if err := syscall.Statfs(n.Mount, &info); err != nil || int64(info.Bavail)*info.Frsize < int64(bytes) {
				return errors.Join(fmt.Errorf("%s has %d bytes free, not %d", n.Name, int64(info.Bavail)*info.Frsize, bytes), err)
			}
		}
		return nil
	}
}

func TestAFullFollowerLagsAndIsNotLost(t *testing.T) {
	t.Parallel()
	c, disks := onSmallDisks(t, 3, 1, "--failure-grace=2s")
	full := c.Nodes[0]
	makeLog(t, full.Path("log"))
	l := startLoad(t, c.Nodes, "log")
	l.progress()
	cluster.Must(t, disks[0].fill())
	cluster.Eventually(t, func() error {
		status, err := cluster.StatusOf(full.Path("log"))
		for _, replica := range status.Replicas {
			if replica.Node == full.Name && replica.Lag > 150 { // which takes longer than the grace
				return nil
			}
		}
		return errors.Join(fmt.Errorf("the replicas are %+v", status.Replicas), err)
	})
	cluster.WantText(t, c.Nodes[1].MustCLI(t, "node", "ls"), "full")
	if l.failedWrites.Load() > 0 {
		t.Errorf("%d writes failed", l.failedWrites.Load())
	}
	cluster.SetAttrs(t, full.Path("log"), "on-failure=repair") // a restart may take longer than this grace
	full.Kill()
	cluster.Must(t, full.Start())
	cluster.Must(t, errors.Join(cluster.AppendTo(full.Path("new"), "made while full\n"), disks[0].free()))
	l.finish(c.Nodes)
	awaitCopies(t, c, full, "log", 3)
	awaitCopies(t, c, full, "new", 3)
}

func TestANodeWithNoRoomAtAllStopsCleanlyAndLosesNothing(t *testing.T) {
	t.Parallel()
	c, disks := onSmallDisks(t, 1, 1)
	n := c.Nodes[0]
	cluster.Must(t, cluster.AppendTo(n.Path("log"), "text"))
	// The catalogue grows while another program takes every block, also those of the reserve once the node gives it up.
	names, uncertain := 0, 0
	grow := func() {
		cluster.Must(t, disks[0].fill())
		for range 50 {
			if uncertain > 0 {
				return
			}
			// Once a flush waits for room so do changes, until they fail with EIO and may or may not have happened.
			if err := os.Symlink(strings.Repeat("x", 4000), n.Path(fmt.Sprint(names))); errors.Is(err, syscall.EIO) {
				uncertain++
			} else {
				cluster.Must(t, err)
				names++
			}
		}
	}
	cluster.Eventually(t, func() error {
		grow()
		if _, err := os.Stat(filepath.Join(n.Data, "logs", "reserve")); err == nil {
			return errors.New("the node still has its reserve")
		}
		return nil
	})
	grow()
	cluster.Must(t, errors.Join(n.Stop(), disks[0].free(), n.Start()))
	if entries, err := os.ReadDir(n.Mount); err != nil || len(entries) < names+1 || len(entries) > names+1+uncertain {
		t.Errorf("%d of %d names are left: %v", len(entries), names+1, err)
	}
	cluster.Must(t, errors.Join(cluster.AppendTo(n.Path("log"), " and more"), cluster.Holds(n.Path("log"), "text and more")()))
}
