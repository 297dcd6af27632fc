package archives

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

var treeLogs = flag.Int("tree-logs", 60, "the number of logs in the tree that is exported to MinIO")

// countUploads counts the requests that store records or a snapshot through a proxy, and their bytes.
func countUploads(proxy *stores.Proxy) (requests, bytes *atomic.Int64) {
	requests, bytes = new(atomic.Int64), new(atomic.Int64)
	proxy.InjectFunc(func(r *http.Request) stores.Fault {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, ".tree/") {
			requests.Add(1)
			bytes.Add(r.ContentLength)
		}
		return stores.Pass
	})
	return requests, bytes
}

func TestATreeGoesThroughMinIOToANewCluster(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedStore(t, "2m")
	broken := t.TempDir()
	oldNode := cluster.ForTest(t, cluster.Config{Nodes: 3, Env: s.env, Args: []string{"--archive-root", s.root, "--archive-root", "file://" + broken}}).Nodes[0]
	old := siteOf(t, oldNode)
	old.makeTree("tree", *treeLogs)
	closedLog(t, oldNode.Path("large"), noise(partBytes+partBytes/2))
	cluster.Must(t, os.Rename(oldNode.Path("large"), oldNode.Path("tree/large")))
	record, err := io.ReadAll(noise(recordBytes))
	cluster.Must(t, err)
	old.write("growing", string(record))
	cluster.Must(t, os.Rename(oldNode.Path("growing"), oldNode.Path("tree/growing")))
	old.write("tree/stuck", "its store fails\n")
	old.set("tree/stuck", "archive-on-close=file://"+broken+"/sub")
	cluster.Must(t, os.WriteFile(filepath.Join(broken, "sub"), nil, 0o600))
	old.close("tree/stuck")
	old.set("tree/stuck", "archive-on-close=default")

	requests, bytes := countUploads(proxy)
	export := func() string {
		began := time.Now()
		requests.Store(0)
		bytes.Store(0)
		url := strings.TrimSpace(oldNode.MustCLI(t, "export", oldNode.Path("tree"), s.root))
		t.Logf("an export took %v, and %d uploads of %d bytes", time.Since(began), requests.Load(), bytes.Load())
		return url
	}
	url := export()
	if export(); requests.Load() != 0 {
		t.Error("an export of a tree that has not changed uploads something")
	}
	old.write("tree/growing", "more\n")
	old.write("tree/new", "new\n")
	cluster.Must(t, os.Rename(oldNode.Path("tree/large"), oldNode.Path("tree/plain/moved")))
	cluster.Must(t, os.Remove(oldNode.Path("tree/link")))
	// Two pieces have three objects each, and there is the snapshot.
	if again := export(); again != url || requests.Load() != 7 || bytes.Load() > recordBytes/2 {
		t.Errorf("the export to %s uploads more than is new", again)
	}
	cluster.WantText(t, s.output(t, oldNode, "archive", "verify", url), ": ok")

	elsewhere := s3Store(t)
	newNode := elsewhere.start(t, 3).Nodes[0]
	restored := siteOf(t, newNode)
	began := time.Now()
	s.output(t, newNode, "restore", s.root, newNode.Mount)
	t.Logf("the restore took %v", time.Since(began))
	want := old.picture("tree")
	want["./stuck"] = strings.Replace(want["./stuck"], " archiving ", " archived ", 1)
	want.check(t, restored.picture("/"))
	t.Logf("%d files and series compared", len(want))

	// What was open takes writes, a series goes on, and its pointers reach back.
	series := "/.../0-4\xfd"
	cluster.Must(t, cluster.AppendTo(newNode.Path(series), "restored\n"))
	restored.set(series, "rotate=next")
	cluster.Must(t, cluster.AttrIs(newNode.Path(series), "first", "12")())
	cluster.WantError(t, "rm of an unread log", os.Remove(newNode.Path(series+".6")), syscall.EBUSY)

	// Expiry in the new cluster takes the archive that it made, and none of the old cluster's.
	before := len(s.list(t, oldNode, s.root))
	own := len(elsewhere.list(t, newNode, elsewhere.root))
	restored.set("stuck", "expire.after=1s")
	cluster.Eventually(t, func() error {
		if left := len(elsewhere.list(t, newNode, elsewhere.root)); left != own-1 {
			return fmt.Errorf("the new cluster has %d archives, and had %d", left, own)
		}
		return nil
	})
	if after := len(s.list(t, oldNode, s.root)); after != before {
		t.Errorf("the old store has %d archives, and had %d", after, before)
	}
}

func TestATreeInEachStore(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, s store) {
		n := s.start(t, 1).Nodes[0]
		site := siteOf(t, n)
		site.makeTree("tree", 10)
		first := site.picture("tree")
		url := strings.TrimSpace(n.MustCLI(t, "export", n.Path("tree")))
		site.write("tree/x", "more")
		n.MustCLI(t, "export", n.Path("tree"), url)
		s.output(t, n, "restore", url, n.Path("latest"))
		site.picture("tree").check(t, site.picture("latest"))
		s.output(t, n, "restore", url, n.Path("first"), "--snapshot=1")
		first.check(t, site.picture("first"))

		// An archived log has an archive of its own, even in the same cluster and root.
		archived := "/.../0-4\xfd.6"
		if a, b := cluster.Attr(t, n.Path("tree"+archived), "archived-to"), cluster.Attr(t, n.Path("first"+archived), "archived-to"); a == b {
			t.Errorf("a log and its restored copy share the archive %s", a)
		}
	})
}

func TestKilledExportsAndRestoresCarryOn(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedStore(t, "2m")
	n := s.start(t, 1).Nodes[0]
	site := siteOf(t, n)
	site.makeTree("tree", 20)

	// killAfter runs a command until the store has had some requests of a kind, and stalls those that follow. It reports whether it finished.
	killAfter := func(allowed int64, method string, kill func(*os.Process), args ...string) (finished bool) {
		var seen atomic.Int64
		stalled := make(chan struct{})
		proxy.InjectFunc(func(r *http.Request) stores.Fault {
			if r.Method != method || !strings.Contains(r.URL.Path, ".tree/") {
				return stores.Pass
			}
			count := seen.Add(1)
			if count == allowed+1 {
				close(stalled)
			}
			if count > allowed {
				return stores.Stall
			}
			return stores.Pass
		})
		defer proxy.Inject(stores.Pass)
		cmd := n.Command(args...)
		cmd.Env = append(cmd.Env, s.env...)
		cmd.Stderr = t.Output()
		cluster.Must(t, cmd.Start())
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		select {
		case err := <-ended:
			cluster.Must(t, err)
			return true
		case <-stalled:
			kill(cmd.Process)
			<-ended
			return false
		}
	}
	killCommand := func(p *os.Process) { cluster.Must(t, p.Kill()) }
	killNode := func(p *os.Process) {
		n.Kill()
		killCommand(p)
	}
	if killAfter(25, http.MethodPut, killNode, "export", "tree", s.root) {
		t.Fatal("the export was not interrupted")
	}
	cluster.Must(t, n.Start())
	wantExit(t, "a restore of an unfinished export", s.run(n, io.Discard, "restore", s.root, "copy"), 3)
	// No attempt is allowed all the requests that it would take, so they finish only if each keeps what those before it did.
	untilFinished := func(allowed int64, method string, args ...string) {
		attempts := 1
		for ; !killAfter(allowed, method, killCommand, args...); attempts++ {
			if attempts == 40 {
				t.Fatalf("%s gets nowhere", args[0])
			}
		}
		if attempts == 1 {
			t.Errorf("%s was not interrupted", args[0])
		}
	}
	untilFinished(25, http.MethodPut, "export", "tree", s.root)
	untilFinished(36, http.MethodGet, "restore", s.root, "copy")
	site.picture("tree").check(t, site.picture("copy"))
}
