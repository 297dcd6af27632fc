package mount

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/network"
	"github.com/tlogfs/tlogfs/engine/remote"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

var idleMounts = flag.Int("idle-mounts", 0, "measure what this many idle client mounts cost a node")

// One of the mounts is a process. The others are only their connections, which is all that a node sees.
func TestIdleClientMountsCostANodeLittle(t *testing.T) {
	if *idleMounts == 0 {
		t.Skip("give -idle-mounts")
	}
	c := withoutStandIns(t)
	node, client := c.Nodes[0], addClient(t, c, certs.Terms{Role: certs.Host})
	cluster.Must(t, client.Start())
	const period = 10 * time.Second
	measure := func(n *cluster.Node) (mebibytes int64, coreShare float64) {
		before, err := n.Usage()
		cluster.Must(t, err)
		time.Sleep(period)
		after, err := n.Usage()
		cluster.Must(t, err)
		return after.RSSBytes >> 20, (after.CPU - before.CPU).Seconds() / period.Seconds()
	}
	memoryBefore, shareBefore := measure(node)
	identity, err := certs.Load(client.Certs, client.Name)
	cluster.Must(t, err)
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		return network.DialMount(ctx, address, identity)
	}
	for i := range *idleMounts - 1 {
		f, err := remote.Dial(t.Context(), remote.Config{Addresses: []string{node.Address()}, Dial: dial, Mount: fmt.Sprint(i), Logger: slog.New(slog.DiscardHandler)})
		cluster.Must(t, err)
		t.Cleanup(f.Close)
	}
	memory, share := measure(node)
	ownMemory, ownShare := measure(client)
	t.Logf("the node takes %d MiB and %.1f%% of a core with one mount, and %d MiB and %.1f%% with %d; a mount takes %d MiB and %.1f%%",
		memoryBefore, 100*shareBefore, memory, 100*share, *idleMounts, ownMemory, 100*ownShare)
	if memory-memoryBefore > 200 || share > 0.05 {
		t.Error("that is more than 200 MiB or 5% of a core")
	}
}
