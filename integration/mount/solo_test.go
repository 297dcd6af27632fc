package mount

import (
	"io"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// The daemon may serve a mount's only active thread from a single goroutine. When that thread
// blocks in a read, the requests of other threads must still be served.
func TestBlockingTheOnlyActiveThreadBlocksNoOther(t *testing.T) {
	t.Parallel()
	log := start(t, 1).Nodes[0].Path("log")
	writer := open(t, log, appending)
	view := open(t, log+"@follow", os.O_RDONLY)
	waiting := make(chan struct{})
	var other errgroup.Group
	other.Go(func() error {
		for range waiting {
			if err := write(writer, "x"); err != nil {
				return err
			}
		}
		return nil
	})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for range 20 {
		for range 100 {
			_, err := view.Stat()
			cluster.Must(t, err)
		}
		waiting <- struct{}{}
		_, err := io.ReadFull(view, make([]byte, 1))
		cluster.Must(t, err)
	}
	close(waiting)
	cluster.Must(t, other.Wait())
}
