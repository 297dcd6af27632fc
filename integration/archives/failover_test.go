package archives

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

var archiveSize = flag.String("archive-size", "48MiB", "of the log in TestArchivingGoesOnWhenTheLeaderDies")

func TestArchivingGoesOnWhenTheLeaderDies(t *testing.T) {
	t.Parallel()
	size := parseSize(t, *archiveSize)
	eachStore(t, func(t *testing.T, s store) {
		c := s.start(t, 3)
		want := closedLog(t, c.Nodes[0].Path("log"), noise(size))
		status, err := cluster.StatusOf(c.Nodes[0].Path("log"))
		cluster.Must(t, err)
		leader := c.Node(status.Leader)
		n := c.Others(leader)[0]

		// A job never overwrites an object, so this object keeps the job from finishing before the kill.
		var overview struct{ Cluster string }
		cluster.Must(t, json.Unmarshal([]byte(n.MustCLI(t, "status", "--json")), &overview))
		dir := path.Join(pathOf(t, s.root), fmt.Sprintf("%s-%d-1", overview.Cluster, status.ID))
		obstacle := partName(dir, int(size/partBytes)-1)
		cluster.Must(t, s.put(obstacle, []byte("in the way")))
		began := time.Now()
		cluster.SetAttrs(t, n.Path("log"), "archive=")
		var copied uint64
		awaitArchive(t, n.Path("log"), func(job cluster.CopyStatus) bool { copied = job.CopiedBytes; return copied >= uint64(size/4) })
		leader.Kill()
		cluster.Must(t, s.remove(obstacle))
		awaitArchive(t, n.Path("log"), func(job cluster.CopyStatus) bool {
			if job.CopiedBytes < copied {
				t.Fatalf("the job went back from %d bytes to %d", copied, job.CopiedBytes)
			}
			return job.CopiedBytes > copied
		})
		url := awaitArchived(t, c, n, "log")
		t.Logf("killed the leader after %d MiB of %d; archived in %v", copied>>20, size>>20, time.Since(began))
		cluster.Must(t, leader.Start())
		awaitArchived(t, c, leader, "log")

		for _, n := range c.Nodes {
			want.checkFile(t, n.Path("log"))
		}
		want.check(t, "zstd -dc", func(w io.Writer) error { return unpack(t, s, dir, w) })
		cluster.WantText(t, s.output(t, n, "archive", "ls", s.root), path.Base(dir))
		cluster.WantText(t, s.output(t, n, "archive", "verify", url), ": ok")

		lastRecord := fmt.Sprintf("@json,record=%d", size/recordBytes-1)
		last, err := os.ReadFile(n.Path("log" + lastRecord))
		cluster.Must(t, errors.Join(err, c.Close()))
		fresh := cluster.ForTest(t, cluster.Config{Nodes: 3})
		s.output(t, fresh.Nodes[0], "restore", url, fresh.Nodes[0].Path("restored"))
		want.checkFile(t, fresh.Nodes[1].Path("restored"))
		// The JSON view shows that the restored record has kept its number, time and writer.
		cluster.Must(t, cluster.Holds(fresh.Nodes[2].Path("restored"+lastRecord), string(last))())
	})
}

// unpack does what `zstd -dc DIR/*.zst` does, on any store.
func unpack(t *testing.T, s store, dir string, to io.Writer) error {
	if _, err := exec.LookPath("zstd"); err != nil {
		stores.Require(t, fmt.Errorf("zstd is %w", stores.ErrNotInstalled))
	}
	zstd := exec.Command("zstd", "-dc")
	zstd.Stdout = to
	input, err := zstd.StdinPipe()
	cluster.Must(t, errors.Join(err, zstd.Start()))
	// The loop ends at the first part that cannot be read. If that is too early, the caller finds bytes missing.
	for part := 0; ; part++ {
		object, err := s.open(partName(dir, part))
		if err == nil {
			err = errors.Join(copyInRecords(input, object), object.Close())
		}
		if err != nil {
			break
		}
	}
	return errors.Join(input.Close(), zstd.Wait())
}

func isUpload(r *http.Request, part int) bool {
	return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, partName("/", part))
}

func TestAStalledUploadTimesOutSaysWhyAndResumes(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedStore(t, "3s")
	c := s.start(t, 3)
	want := closedLog(t, c.Nodes[0].Path("log"), noise(3*partBytes))
	leader, err := c.Leader(c.Nodes[0].Path("log"))
	cluster.Must(t, err)
	n := c.Others(leader)[0]
	proxy.InjectFunc(func(r *http.Request) stores.Fault {
		if isUpload(r, 1) {
			return stores.Stall
		}
		return stores.Pass
	})
	cluster.SetAttrs(t, n.Path("log"), "archive=default")
	awaitArchive(t, n.Path("log"), func(job cluster.CopyStatus) bool { return job.CopiedBytes > 0 && job.Error != "" })
	cluster.WantText(t, cluster.Attr(t, n.Path("log"), "error"), "did not finish within 3s")
	_, err = n.CLI("wait", n.Path("log"), "archived", "--timeout=1s")
	cluster.WantText(t, err, "did not finish within 3s")
	cluster.WantError(t, "rm", os.Remove(n.Path("log")), syscall.EBUSY)
	want.checkFile(t, n.Path("log"))

	leader.Kill()
	var repeats atomic.Int64
	proxy.InjectFunc(func(r *http.Request) stores.Fault {
		if isUpload(r, 0) {
			repeats.Add(1)
		}
		return stores.Pass
	})
	awaitArchived(t, c, n, "log")
	if why := cluster.Attr(t, n.Path("log"), "error"); repeats.Load() > 0 || strings.Contains(why, "did not finish") {
		t.Errorf("the first part was sent %d more times, and the error is %q", repeats.Load(), why)
	}
	want.checkFile(t, n.Path("log"))
}

func TestArchivingOutlasts503sAndARestart(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedStore(t, "3s")
	c := s.start(t, 3)
	n := c.Nodes[0]
	want := closedLog(t, n.Path("log"), noise(2*partBytes))
	proxy.InjectFunc(func(r *http.Request) stores.Fault {
		if isUpload(r, 1) {
			return stores.Unavailable
		}
		return stores.Pass
	})
	cluster.SetAttrs(t, n.Path("log"), "archive=")
	awaitArchive(t, n.Path("log"), func(job cluster.CopyStatus) bool { return job.Error != "" })
	t.Log(cluster.Attr(t, n.Path("log"), "error"))
	for _, n := range c.Nodes {
		n.Kill()
	}
	var requests atomic.Int64
	proxy.InjectFunc(func(*http.Request) stores.Fault {
		if requests.Add(1)%5 == 0 {
			return stores.Unavailable
		}
		return stores.Pass
	})
	cluster.Must(t, c.Start())
	// Nobody touches the log, so the nodes must remember the job by themselves.
	cluster.Eventually(t, func() error {
		if s.output(t, n, "archive", "ls", s.root) == "" {
			return errors.New("there is no finished archive")
		}
		return nil
	})
	awaitArchived(t, c, n, "log")
	want.checkFile(t, n.Path("log"))

	// While the store is down, reads fail with an error and everything else works.
	cluster.Must(t, n.Restart())
	proxy.Inject(stores.Unavailable)
	before := proxy.Requests()
	_, listErr := os.ReadDir(n.Mount)
	info, err := os.Stat(n.Path("log"))
	cluster.Must(t, errors.Join(listErr, err))
	n.MustCLI(t, "status")
	if info.Size() != 2*partBytes || proxy.Requests() != before {
		t.Errorf("the size is %d, and finding that out took %d requests to the store", info.Size(), proxy.Requests()-before)
	}
	for _, other := range c.Others(n) {
		// The restart empties the cache from which the node could serve the log.
		cluster.Must(t, other.Restart())
	}
	_, err = os.ReadFile(n.Path("log"))
	cluster.WantError(t, "reading", err, syscall.EIO)
	cluster.WantText(t, cluster.Attr(t, n.Path("log"), "error"), "cannot read the archive")
	proxy.Inject(stores.Pass)
	want.checkFile(t, n.Path("log"))
}

// This test is not parallel, as the others use the same DataNodes.
func TestADeadDataNodeStopsNeitherArchivingNorReading(t *testing.T) {
	s := hdfsStore(t)
	c := s.start(t, 3)
	n := c.Nodes[0]
	want := closedLog(t, n.Path("before"), noise(2*partBytes))
	closedLog(t, n.Path("after"), noise(2*partBytes))
	cluster.SetAttrs(t, n.Path("before"), "archive=")
	awaitArchived(t, c, n, "before")

	_, err := hdfsServer(t).KillDataNode()
	cluster.Must(t, err)
	t.Cleanup(func() { cluster.Must(t, hdfsServer(t).ReviveDataNodes()) })
	cluster.SetAttrs(t, n.Path("after"), "archive=")
	awaitArchived(t, c, n, "after")
	for _, n := range c.Nodes {
		want.checkFile(t, n.Path("before"))
		want.checkFile(t, n.Path("after"))
	}
}
