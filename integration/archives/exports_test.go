package archives

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

// maxExports is the limit that docs/filesystem.md gives for the running exports of a log.
const maxExports = 16

// stallUploads lets the check of a destination succeed, and stalls every job's uploads. The
// channel receives each stalled upload while it has room.
func stallUploads(proxy *stores.Proxy) <-chan *http.Request {
	stalled := make(chan *http.Request, 1)
	proxy.InjectFunc(func(r *http.Request) stores.Fault {
		if !isUpload(r, 0) {
			return stores.Pass
		}
		select {
		case stalled <- r:
		default:
		}
		return stores.Stall
	})
	return stalled
}

// exportsAre returns a condition: that a log's exports have these states.
func exportsAre(log string, want ...string) func() error {
	return func() error {
		status, err := cluster.StatusOf(log)
		var got []string
		for _, export := range status.Exports {
			got = append(got, export.State)
		}
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("the exports are %+v, want %v", status.Exports, want)
		}
		return err
	}
}

func TestAnExportBlocksRemovalUntilItIsCancelled(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedStore(t, "10m")
	c := s.start(t, 3)
	appendLines(t, c.Nodes[0].Path("log"), 0, 10)
	leader, err := c.Leader(c.Nodes[0].Path("log"))
	cluster.Must(t, err)
	n := c.Others(leader)[0]
	log := n.Path("log")
	cluster.WantError(t, "cancelling nothing", cluster.RemoveAttr(log, "export"), syscall.ENODATA)

	stalled := stallUploads(proxy)
	cluster.SetAttrs(t, log, "export=default")
	cluster.Eventually(t, func() error {
		if len(stalled) == 0 {
			return errors.New("no upload has begun")
		}
		return nil
	})
	cluster.WantError(t, "rm", os.Remove(log), syscall.EBUSY)
	cluster.WantText(t, cluster.Attr(t, log, "error"), "has not finished")
	// This append shows that the refusal has not closed the log.
	appendLines(t, log, 10, 11)

	cluster.Must(t, cluster.RemoveAttr(log, "export"))
	cluster.Must(t, exportsAre(log, "failed")())
	cluster.WantText(t, cluster.Attr(t, log, "status"), "cancelled")
	upload := <-stalled
	cluster.Eventually(t, func() error {
		if upload.Context().Err() == nil {
			return errors.New("the leader is still uploading")
		}
		return nil
	})
	cluster.WantError(t, "cancelling again", cluster.RemoveAttr(log, "export"), syscall.ENODATA)
	cluster.Must(t, os.Remove(log))
}

func TestRunningExportsAreLimited(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedStore(t, "2s")
	n := s.start(t, 1).Nodes[0]
	log := n.Path("log")
	appendLines(t, log, 0, 10)
	stallUploads(proxy)
	for range maxExports {
		cluster.SetAttrs(t, log, "export=default")
	}
	cluster.WantError(t, "one export too many", cluster.SetAttr(log, "export", "default"), syscall.EDQUOT)
	cluster.WantText(t, cluster.Attr(t, log, "error"), "16 exports under way")

	proxy.Inject(stores.Pass)
	allDone := exportsAre(log, slices.Repeat([]string{"done"}, maxExports)...)
	cluster.Eventually(t, allDone)
	// A new export takes the place of the oldest in the status, but not in the store.
	cluster.SetAttrs(t, log, "export=default")
	cluster.Eventually(t, allDone)
	if listed := s.output(t, n, "archive", "ls", s.root); strings.Count(listed, "s3://") != maxExports+1 {
		t.Errorf("the store holds\n%s", listed)
	}
}
