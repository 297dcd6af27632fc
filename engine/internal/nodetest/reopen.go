package nodetest

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/node"
)

// Reopen stops the node if it runs, starts it again on its disk, and waits until it is ready.
func (n *Node) Reopen(ctx context.Context) error {
	_ = n.Close() // It fails if the node has been killed, or has stopped by itself.
	c := n.Config
	if n.Disk != nil {
		c.Disk = n.Disk.Mount()
	}
	if old, ok := c.Network.(*endpoint); ok {
		c.Network = old.board.listen(c.Name)
	}
	started, err := node.Open(ctx, c)
	if err != nil {
		return err
	}
	n.Node = started
	return n.Router.Ready(ctx)
}
