package mount

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestOnlyTheDataDirectoryIsMadePrivate(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "root", "fuse", "setpriv")
	c := cluster.ForTest(t, cluster.Config{Args: []string{"--allow-other"}, Configure: func(n *cluster.Node) {
		n.Data, n.Mount = n.Dir+"/a/data", n.Dir+"/a/mnt"
		n.Prefix = []string{"sh", "-c", `umask 022 && exec "$@"`, "sh"}
	}})
	shell(t, c, `
		append log x
		is x eve cat "$N1/log"
		fails EACCES eve ls "$DATA"`)
}

func TestStatfsGivesTheFiguresOfTheDisk(t *testing.T) {
	t.Parallel()
	node := start(t, 1).Nodes[0]
	figures := func(path string) (size, used, available int64) {
		var s syscall.Statfs_t
		cluster.Must(t, syscall.Statfs(path, &s))
		return int64(s.Blocks) * s.Frsize, int64(s.Blocks-s.Bfree) * s.Frsize, int64(s.Bavail) * s.Frsize
	}
	// Other tests write to the same disk, so two samples agree only roughly, and not every time.
	cluster.Eventually(t, func() error {
		size, used, available := figures(node.Mount)
		diskSize, diskUsed, diskAvailable := figures(node.Data)
		near := func(a, b int64) bool { return max(a-b, b-a) <= diskSize/50 }
		if !near(size, diskSize) || !near(used, diskUsed) || !near(available, diskAvailable) {
			return fmt.Errorf("size, used and available are %d, %d and %d MiB; the disk has %d, %d and %d",
				size>>20, used>>20, available>>20, diskSize>>20, diskUsed>>20, diskAvailable>>20)
		}
		return nil
	})
}

// Shippers take a link that ends in "(deleted)" to mean that the file is gone.
func TestOverlappingWritersLeaveAReadersLinkInProcAlone(t *testing.T) {
	t.Parallel()
	log := start(t, 1).Nodes[0].Path("log")
	cluster.Must(t, echo(log, "x\n"))
	reader := open(t, log, os.O_RDONLY)
	checkLink := func() {
		t.Helper()
		target, err := os.Readlink(fmt.Sprint("/proc/self/fd/", reader.Fd()))
		cluster.Must(t, err)
		equal(t, target, log)
	}
	writers := []*os.File{open(t, log, appending), open(t, log, appending), open(t, log, appending)}
	for _, writer := range writers {
		cluster.Must(t, write(writer, "x\n"))
		checkLink()
	}
	for _, writer := range writers {
		cluster.Must(t, writer.Close())
	}
	read(t, log)
	checkLink()
}
