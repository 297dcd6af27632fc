package nodetest

import (
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// Kill ends the node as kill -9 does.
func (n *Node) Kill() {
	n.Disk.Kill()
	n.Host.Close()
	_ = n.Close() // Its disk is gone.
}

// PutBack kills the node, and replaces its whole data directory with a copy.
func (n *Node) PutBack(earlier crashable.Copy) {
	n.Kill()
	n.Disk.PutAllBack(earlier)
}
