package upgrade

import (
	"os"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sys/unix"
)

// locksDir is left out of snapshots, because closing any descriptor of a file releases the process's fcntl lock on it.
const locksDir = "locks"

// lockKinds each try to take an exclusive lock without waiting.
var lockKinds = map[string]func(*os.File) error{
	"flock": func(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) },
	"fcntl": func(f *os.File) error {
		return unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	},
}

// locks holds a lock of each kind through each node, on a log of its own. A lock ends when its node
// stops, and must outlast the restarts of the other nodes.
type locks struct {
	t       *testing.T
	cluster *cluster.Cluster
	held    map[lockID]*os.File
}

type lockID struct {
	holder *cluster.Node
	kind   string
}

func (id lockID) pathOn(n *cluster.Node) string { return n.Path(locksDir, id.holder.Name+"."+id.kind) }

func newLocks(t *testing.T, c *cluster.Cluster) *locks {
	cluster.Must(t, os.Mkdir(c.Nodes[0].Path(locksDir), 0o755))
	l := &locks{t: t, cluster: c, held: map[lockID]*os.File{}}
	t.Cleanup(func() {
		for _, file := range l.held {
			file.Close()
		}
	})
	return l
}

// acquire takes a node's locks, which its previous run may have held when it stopped.
func (l *locks) acquire(n *cluster.Node) {
	l.t.Helper()
	for kind, tryLock := range lockKinds {
		id := lockID{n, kind}
		if dead := l.held[id]; dead != nil {
			dead.Close()
		}
		file, err := cluster.OpenToAppend(id.pathOn(n))
		cluster.Must(l.t, err)
		l.held[id] = file
		cluster.Eventually(l.t, func() error { return tryLock(file) })
	}
}

// check demands that each lock excludes the other nodes, and that its holder can still append.
func (l *locks) check() {
	l.t.Helper()
	for id, file := range l.held {
		for _, other := range l.cluster.Others(id.holder) {
			rival, err := cluster.OpenToAppend(id.pathOn(other))
			cluster.Must(l.t, err)
			err = lockKinds[id.kind](rival)
			cluster.Must(l.t, rival.Close())
			cluster.WantError(l.t, "locking "+rival.Name(), err, syscall.EAGAIN)
		}
		_, err := file.WriteString("held\n")
		cluster.Must(l.t, err)
	}
}
