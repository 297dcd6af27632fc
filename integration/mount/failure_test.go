package mount

import (
	"os"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// loseNode kills the last node and waits until the cluster has given up on it. The log "closing",
// which has on-failure=close, shows when that is.
func loseNode(t *testing.T, c *cluster.Cluster, meanwhile func()) {
	t.Helper()
	closing := c.Nodes[0].Path("closing")
	cluster.Must(t, echo(closing, "old\n"))
	cluster.SetAttrs(t, closing, "on-failure=close")
	c.Nodes[2].Kill()
	cluster.Eventually(t, func() error {
		meanwhile()
		return cluster.AttrIs(closing, "close-reason", c.Nodes[2].Name)()
	})
}

func TestByDefaultALogOutlivesALostNode(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "--failure-grace=2s")
	log := c.Nodes[0].Path("log")
	writer := open(t, log, appending)
	lines := 0
	logLine := func() {
		cluster.Must(t, write(writer, numbered(lines, lines+1, 10)))
		lines++
	}
	loseNode(t, c, logLine)
	logLine()
	equal(t, cluster.Attr(t, log, "state"), "open")
	equal(t, cluster.Attr(t, log, "on-failure"), "repair")
	equal(t, read(t, c.Nodes[1].Path("log")), numbered(0, lines, 10))
}

func TestALogThatALostNodeClosedCanBeRotated(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "--failure-grace=2s")
	loseNode(t, c, func() {})
	log := c.Nodes[0].Path("closing")
	gives(t, echo(log, "refused\n"), syscall.EPERM)
	cluster.SetAttrs(t, log, "rotate=closed")
	cluster.Must(t, echo(log, "new\n"))
	equal(t, read(t, log), "new\n")
	_, err := os.OpenFile(c.Nodes[1].Path("closed"), appending, 0)
	gives(t, err, syscall.EPERM)
	equal(t, read(t, c.Nodes[1].Path("closed")), "old\n")
}
