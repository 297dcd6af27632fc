package faults

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
		n.Args = append(n.Args, "--archive-root=file://"+filepath.Join(c.Dir, "archive"))
		if i < small {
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
	record := make([]byte, 500<<10)
	for len(text) < 192<<20 {
		rand.Read(record)
		if _, err := file.Write(record); err != nil {
			cluster.WantError(t, "writing", err, syscall.ENOSPC)
			return string(text)
		}
		text = append(text, record...)
	}
	t.Fatal("the disk never filled")
	return ""
}

func refusesWhatNeedsRoom(t *testing.T, n *cluster.Node, writer *os.File) {
	t.Helper()
	_, err := writer.WriteString("refused\n")
	for what, err := range map[string]error{
		"a small write": err,
		"a log":         cluster.AppendTo(n.Path("refused"), ""),
		"a directory":   os.Mkdir(n.Path("refused"), 0o755),
		"a symlink":     os.Symlink("target", n.Path("refused")),
		"an attribute":  syscall.Setxattr(writer.Name(), "user.note", []byte("refused"), 0),
	} {
		cluster.WantError(t, what, err, syscall.ENOSPC)
	}
}

func TestAFullDiskRefusesWhatNeedsRoomAndNothingElse(t *testing.T) {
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
			awaitHealth(t, c, "full")
			refusesWhatNeedsRoom(t, n, waiting)
			cluster.Must(t, cluster.Holds(c.Nodes[nodes-1].Path("big"), text)())
			cluster.Must(t, os.Remove(n.Path("doomed")))
			cluster.Must(t, os.Chmod(n.Path("big"), 0o444))
			cluster.SetAttrs(t, n.Path("big"), "archive=")
			cluster.Eventually(t, cluster.AttrIs(n.Path("big"), "state", "archived"))
			cluster.Must(t, cluster.Holds(n.Path("big"), text)())

			for _, disk := range disks {
				cluster.Must(t, disk.free())
			}
			awaitHealth(t, c, "up")
			_, err = waiting.WriteString("resumed\n")
			cluster.Must(t, errors.Join(err, cluster.Holds(n.Path("small"), "small\nresumed\n")()))

			// Archiving a log frees its space, and so does removing one.
			for range 2 {
				cluster.Eventually(t, hasRoom(c, len(text)*3/4))
				awaitHealth(t, c, "up")
				file, err := cluster.OpenToAppend(n.Path("again"))
				cluster.Must(t, err)
				if written := len(writeUntilFull(t, file)); written < len(text)/2 {
					t.Errorf("there was room for %d bytes at first, and now for %d", len(text), written)
				}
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
			// Falling this far behind takes longer than the failure grace.
			if replica.Node == full.Name && replica.Lag > 150 {
				return nil
			}
		}
		return errors.Join(fmt.Errorf("the replicas are %+v", status.Replicas), err)
	})
	cluster.WantText(t, c.Nodes[1].MustCLI(t, "node", "ls"), "full")
	if l.failedWrites.Load() > 0 {
		t.Errorf("%d writes failed", l.failedWrites.Load())
	}
	// The restart may outlast the short failure grace, and must not close the log.
	cluster.SetAttrs(t, full.Path("log"), "on-failure=repair")
	full.Kill()
	cluster.Must(t, full.Start())
	cluster.Must(t, errors.Join(cluster.AppendTo(full.Path("new"), "made while full\n"), disks[0].free()))
	l.finish(c.Nodes)
	awaitCopies(t, c, full, "log", 3)
	awaitCopies(t, c, full, "new", 3)
}

// When even the reserve is gone, the first flush that needs a new block waits for space, and every change waits for that flush.
func TestANodeWithNoRoomAtAllLosesNothing(t *testing.T) {
	t.Parallel()
	for _, then := range []string{"room is made", "it is stopped"} {
		t.Run(then, func(t *testing.T) {
			t.Parallel()
			c, disks := onSmallDisks(t, 1, 1, "--write-timeout=3s")
			n := c.Nodes[0]
			name := func(i int) string { return n.Path(fmt.Sprint(strings.Repeat("x", 200), i)) }
			cluster.Must(t, errors.Join(cluster.AppendTo(n.Path("log"), "text"), os.Mkdir(name(0), 0o755)))
			writer, err := cluster.OpenToAppend(n.Path("log"))
			cluster.Must(t, err)
			defer writer.Close()
			// The ballast takes the reserve's space too, as another program could once the node has released it.
			cluster.Must(t, errors.Join(os.Remove(filepath.Join(n.Data, "logs", "reserve")), disks[0].fill()))
			awaitHealth(t, c, "full")

			renames := 0
			cluster.Eventually(t, func() error {
				// These renames add enough entries to fill the catalogue's last disk block.
				for range 20 {
					if err = syscall.Rename(name(renames), name(renames+1)); err != nil {
						return nil
					}
					renames++
				}
				return errors.Join(errors.New("changes still succeed"), disks[0].fill())
			})
			cluster.WantError(t, "a change that waited", err, syscall.EIO)
			cluster.Must(t, n.WaitOutput("waiting for room on a full disk"))
			if strings.Contains(n.Output(), "quorum") {
				t.Error("the node blames the quorum")
			}
			refusesWhatNeedsRoom(t, n, writer)
			cluster.Must(t, errors.Join(writer.Close(), cluster.Holds(n.Path("log"), "text")()))

			if then == "it is stopped" {
				cluster.Must(t, errors.Join(n.Stop(), disks[0].free(), n.Start()))
			} else {
				cluster.Must(t, disks[0].free())
				awaitHealth(t, c, "up")
			}
			cluster.Must(t, errors.Join(cluster.AppendTo(n.Path("log"), " and more"), cluster.Holds(n.Path("log"), "text and more")()))
			// The change that failed with EIO may have happened.
			entries, err := os.ReadDir(n.Mount)
			if err != nil || len(entries) != 2 || !slices.Contains([]string{name(renames), name(renames + 1)}, n.Path(entries[1].Name())) {
				t.Errorf("after %d renames there are %v, %v", renames, entries, err)
			}
			stopAndVerify(t, n)
		})
	}
}
