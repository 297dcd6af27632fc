package upgrade

import (
	"fmt"
	"os"
	"syscall"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sys/unix"
)

// changeThroughEveryNode makes every kind of change through every node, and adds the outcome to what is expected.
func (u *upgrade) changeThroughEveryNode() {
	u.rounds++
	for i, n := range u.Nodes {
		u.load.rotate(n)
		dir := fmt.Sprintf("changed-%d-%s", u.rounds, n.Name)
		u.change(dir, i)
		u.expect(dir)
		u.checkCommands(n, dir)
	}
}

// change takes logs in a new directory through their life cycle. It starts at the node with index first and
// moves to the next for each operation, so that each build acts on what the other has done.
func (u *upgrade) change(dir string, first int) {
	t := u.t
	turn := first
	next := func(name string) string {
		n := u.Nodes[turn%len(u.Nodes)]
		turn++
		return n.Path(dir, name)
	}
	cluster.Must(t, os.Mkdir(next(""), 0o755))
	cluster.SetAttrs(t, next(""), "retain.age=7d")
	u.createSample(next("log"))
	cluster.Must(t, cluster.AttrIs(next("log"), "retain.age", cluster.Attr(t, next(""), "retain.age"))())
	cluster.SetAttrs(t, next("log"), "on-failure=repair", "pointer.reader=3")
	cluster.Must(t, cluster.RemoveAttr(next("log"), "retain.age"))
	cluster.Must(t, unix.Setxattr(next("log"), "user.note", []byte(dir), 0))

	cluster.SetAttrs(t, next("log"), "rotate=log.1")
	cluster.Must(t, cluster.AttrIs(next("log.1"), "state", "closed")())
	cluster.Must(t, cluster.AttrIs(next("log.1"), "pointer.reader", "3")())
	cluster.Must(t, cluster.AttrIs(next("log"), "on-failure", "repair")())
	cluster.SetAttrs(t, next("log.1"), "archive=default")
	cluster.Eventually(t, cluster.AttrIs(next("log.1"), "state", "archived"))
	cluster.Must(t, cluster.Holds(next("log.1"), sampleText(0))())

	u.appendSample(next("log"))
	u.trim(next("log"))

	removed := next("removed")
	u.create(removed + ".tmp")
	cluster.Must(t, os.Rename(removed+".tmp", removed))
	cluster.Must(t, os.Remove(next("removed")))
	_, err := os.Stat(next("removed"))
	cluster.WantError(t, "stat of a removed log", err, syscall.ENOENT)
}

// checkCommands checks that the CLI of each other node, which may be of the other build, works with n's API.
func (u *upgrade) checkCommands(n *cluster.Node, dir string) {
	for _, other := range u.Others(n) {
		cluster.WantText(u.t, other.MustCLI(u.t, "status", "--socket", n.Socket(), dir+"/log.1"), "archived")
		if got := other.MustCLI(u.t, "cat", "--socket", n.Socket(), dir+"/log.1"); got != sampleText(0) {
			u.t.Fatalf("the CLI of %s read %d bytes through %s: %.60q", other.Name, len(got), n.Name, got)
		}
	}
}
