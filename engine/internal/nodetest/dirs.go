package nodetest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// StartIn is StartCluster on real data directories, which need not be empty. It gives the nodes a minute to be ready.
func StartIn(t testing.TB, dirs []string, changes ...func(*node.Config)) ([]*Node, error) {
	nodes, errs := make([]*Node, len(dirs)), make([]error, len(dirs))
	peers, wires := map[string]string{}, &switchboard{}
	for i := range dirs {
		name := fmt.Sprint("n", i+1)
		peers[name] = name
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var starting sync.WaitGroup
	for i, dir := range dirs {
		c := config(fmt.Sprint("n", i+1), crashable.New(0), changes)
		c.Disk, c.DataDir = nil, dir
		if len(dirs) > 1 {
			c.Network, c.Peers = wires.listen(c.Name), peers
		}
		n := &Node{t: t}
		nodes[i] = n
		starting.Go(func() {
			if n.Node, errs[i] = node.Open(ctx, c); errs[i] != nil {
				return
			}
			t.Cleanup(func() { _ = n.Close() }) // It fails if the test has broken the directory.
			errs[i] = n.Router.Ready(ctx)
			n.Versions.AwaitRise(ctx)
		})
	}
	starting.Wait()
	return nodes, errors.Join(errs...)
}
