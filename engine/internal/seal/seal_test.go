package seal_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/audit"
	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/seal"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// site is a cluster with one series, named a, and a store.
type site struct {
	*nodetest.Node
	t   *testing.T
	dir string
}

func run(t *testing.T, test func(*site)) {
	t.Helper()
	dir := t.TempDir()
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		nodes[0].Create("a")
		test(&site{nodes[0], t, dir})
	}, func(c *node.Config) { c.ArchiveRoots = []string{"file://" + dir} })
}

func (s *site) head() tlog.ID { return s.Catalog.Child(meta.Root, "a").ID }

// rotate appends a record, and rotates the log to a.N for each N.
func (s *site) rotate(numbers ...int) (logs []tlog.ID) {
	for _, number := range numbers {
		logs = append(logs, s.head())
		s.Append(s.head(), "record")
		s.Set(s.head(), "rotate", fmt.Sprint("a.", number))
	}
	return logs
}

func (s *site) archive(log tlog.ID) {
	s.Set(log, "archive", "default")
	s.awaitSeal(log)
}

func (s *site) awaitSeal(log tlog.ID) *archive.Hash {
	nodetest.Eventually(s.t, "the log is archived", func() bool { return s.State(log).Archived() })
	return (*archive.Hash)(s.State(log).Seal())
}

// wantChain checks the names in the chain for which a log's seal vouches.
func (s *site) wantChain(log tlog.ID, want string) audit.Chain {
	s.t.Helper()
	return s.wantSealedChain(s.awaitSeal(log), want)
}

func (s *site) wantSealedChain(seal *archive.Hash, want string) audit.Chain {
	s.t.Helper()
	at, err := archive.Locate("file://" + s.dir)
	nodetest.Must(s.t, err)
	found := audit.New(audit.Options{Seal: seal})
	nodetest.Must(s.t, found.Run(s.t.Context(), at))
	var names []string
	for _, a := range found.Chains[0].Archives {
		nodetest.Must(s.t, audit.Verify(s.t.Context(), a, nil))
		names = append(names, a.Path)
	}
	if got := strings.Join(names, " "); got != want {
		s.t.Fatalf("the chain is %q, and should be %q", got, want)
	}
	return found.Chains[0]
}

func TestRotationsInQuickSuccessionFormOneChain(t *testing.T) {
	run(t, func(s *site) {
		s.Set(s.head(), "archive-on-close", "default")
		logs := s.rotate(1, 2, 3, 4, 5, 6)
		s.wantChain(logs[5], "a.1 a.2 a.3 a.4 a.5 a.6")
	})
}

func TestTheLinkOutlivesALogThatIsRemoved(t *testing.T) {
	run(t, func(s *site) {
		logs := s.rotate(1, 2)
		s.archive(logs[0])
		nodetest.Must(s.t, s.Remove("a.1"))
		s.archive(logs[1])
		s.wantChain(logs[1], "a.1 a.2")
	})
}

func TestALinkToAnEmptyArchiveHasTheTimeBeforeIt(t *testing.T) {
	run(t, func(s *site) {
		s.Set(s.head(), "archive-on-close", "default")
		s.rotate(1)
		s.Set(s.head(), "rotate", "empty")
		archives := s.wantChain(s.rotate(2)[0], "a.1 empty a.2").Archives
		if got, want := archives[2].Previous.LastTime, archives[0].LastTime; got != want {
			s.t.Errorf("the link has time %d, and should have %d", got, want)
		}
	})
}

func TestALogThatIsRotatedAfterItsArchiveIsLinkedTo(t *testing.T) {
	run(t, func(s *site) {
		s.Chmod(s.head(), 0o444)
		s.archive(s.head())
		s.Set(s.head(), "rotate", "a.1")
		logs := s.rotate(2)
		s.archive(logs[0])
		s.wantChain(logs[0], "a a.2")
	})
}

func TestAChainSaysWhyItStarts(t *testing.T) {
	run(t, func(s *site) {
		logs := s.rotate(1, 2, 3, 4, 5)
		nodetest.Must(s.t, s.Remove("a.1"))
		s.archive(logs[1])
		s.archive(logs[3])
		s.archive(logs[2])
		s.archive(logs[4])
		if got := s.wantChain(logs[2], "a.2 a.3").Archives[0].Break; got != archive.PredecessorGone {
			s.t.Errorf("the chain after a deleted log starts with %q", got)
		}
		if got := s.wantChain(logs[4], "a.4 a.5").Archives[0].Break; got != archive.PredecessorNotArchived {
			s.t.Errorf("the chain after a log that was archived later starts with %q", got)
		}
	})
}

func TestAnArchiveWaitsForTheOneBeforeAndSaysSo(t *testing.T) {
	run(t, func(s *site) {
		blocked := filepath.Join(s.dir, "sub")
		s.Set(s.head(), "archive-on-close", "file://"+blocked)
		nodetest.Must(s.t, os.WriteFile(blocked, nil, 0o600))
		s.rotate(1)
		s.Set(s.head(), "archive-on-close", "default")
		second := s.rotate(2)[0]
		time.Sleep(time.Minute)
		if job := s.State(second).ArchiveJob(); !strings.Contains(job.Error, "the log before it in its series, which is failing") {
			s.t.Fatalf("the job is %+v", job)
		}
		if s.State(second).KnownDigest() == nil {
			s.t.Error("the digest waits for the store")
		}
		nodetest.Must(s.t, os.Remove(blocked))
		if link := s.wantChain(second, "a.1 a.2").Archives[1].Previous; !strings.Contains(link.Elsewhere, blocked) {
			s.t.Errorf("the link to another destination is %+v", link)
		}
	})
}

func TestLogsThatFallDueTogetherFormOneChain(t *testing.T) {
	run(t, func(s *site) {
		s.Set(s.head(), "archive-on-close", "default")
		s.Set(s.head(), "archive.after", "1m")
		logs := s.rotate(1, 2, 3, 4, 5, 6)
		time.Sleep(time.Minute)
		s.wantChain(logs[5], "a.1 a.2 a.3 a.4 a.5 a.6")
	})
}

func TestExpiryLeavesOneReceipt(t *testing.T) {
	run(t, func(s *site) {
		s.Set(s.head(), "archive-on-close", "default")
		s.Set(s.head(), "expire.after", "1h")
		s.rotate(1, 2, 3, 4, 5, 6)
		time.Sleep(10 * time.Minute)
		s.rotate(7)
		time.Sleep(10 * time.Minute)
		last := s.rotate(8)[0]
		time.Sleep(35 * time.Minute)
		for _, want := range []string{"a.7 a.8", "a.8"} {
			time.Sleep(10 * time.Minute)
			if start := s.wantChain(last, want).Start; start != audit.Expired {
				s.t.Errorf("the chain's start is %d", start)
			}
		}
		if left, err := os.ReadDir(s.dir); len(left) != 2 {
			s.t.Errorf("the store has %v, %v; want an archive and a receipt", left, err)
		}
	})
}

func TestTheArchiveOfARemovedLogVerifiesAfterOthersExpire(t *testing.T) {
	for name, later := range map[string][]int{"newest": nil, "in the middle": {3}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				s.Set(s.head(), "archive-on-close", "default")
				s.Set(s.head(), "expire.after", "2m")
				second := s.rotate(1, 2)[1]
				kept := s.awaitSeal(second)
				time.Sleep(30 * time.Second)
				s.rotate(later...)
				time.Sleep(10 * time.Second)
				nodetest.Must(s.t, s.Remove("a.2"))
				if later == nil {
					nodetest.Must(s.t, s.Remove("a"))
				}
				time.Sleep(3 * time.Minute)
				if start := s.wantSealedChain(kept, "a.2").Start; start != audit.Expired {
					s.t.Errorf("the chain's start is %d", start)
				}
			})
		})
	}
}

// countingRouter counts the questions that waiting logs ask.
type countingRouter struct {
	seal.Router
	asked *atomic.Int64
}

func (r countingRouter) LogState(ctx context.Context, log tlog.ID) (*logstate.State, error) {
	r.asked.Add(1)
	return r.Router.LogState(ctx, log)
}

func TestABacklogWaitsQuietlyAndDrainsAtOnce(t *testing.T) {
	dir := t.TempDir()
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		s, asked := &site{n, t, dir}, new(atomic.Int64)
		n.Archiver.Linker.Router = countingRouter{n.Router, asked}
		s.Create("a")
		blocked := filepath.Join(dir, "sub")
		s.Set(s.head(), "archive-on-close", "file://"+blocked)
		nodetest.Must(t, os.WriteFile(blocked, nil, 0o600))
		logs := s.rotate(1, 2, 3, 4, 5, 6, 7, 8)
		time.Sleep(20 * time.Minute)
		asked.Store(0)
		time.Sleep(10 * time.Minute)
		if asked.Load() > 5*int64(len(logs)) {
			t.Errorf("%d logs asked %d times in ten minutes", len(logs), asked.Load())
		}
		nodetest.Must(t, os.Remove(blocked))
		s.wantChain(logs[7], "a.1 a.2 a.3 a.4 a.5 a.6 a.7 a.8")
	}, func(c *node.Config) { c.ArchiveRoots = []string{"file://" + dir} })
}

func TestAnExpiredArchiveGoesThoughItsLogIsLost(t *testing.T) {
	dir := t.TempDir()
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		s := &site{nodes[0], t, dir}
		log := s.Create("a", "record")
		s.Set(log, "replicas", "1")
		time.Sleep(10 * time.Second)
		s.Set(log, "expire.after", "1m")
		s.Chmod(log, 0o444)
		s.archive(log)
		// The store fails until the log's only node has gone.
		manifests, err := filepath.Glob(filepath.Join(dir, "*", "manifest.json"))
		nodetest.Must(t, err)
		nodetest.Must(t, os.WriteFile(manifests[0], nil, 0o600))
		time.Sleep(2 * time.Minute)
		holder := slices.IndexFunc(nodes, func(n *nodetest.Node) bool { return n.HasReplica(log) })
		nodetest.Must(t, nodes[holder].Close())
		time.Sleep(10 * time.Second)
		other := nodes[(holder+1)%len(nodes)]
		replacement := catalog.Member{Name: nodes[holder].Config.Name, Address: "nowhere"}
		_, err = other.Router.ChangeCatalog(t.Context(), &catalog.Op{Join: &replacement, JoinerVersion: tlog.LatestVersion})
		nodetest.Must(t, err)
		nodetest.Must(t, os.Remove(manifests[0]))
		nodetest.Eventually(t, "the log is purged", func() bool { return len(other.Catalog.UnlinkedLogs()) == 0 })
		if left, err := os.ReadDir(dir); len(left) != 0 {
			t.Errorf("the store has %v, %v", left, err)
		}
	}, func(c *node.Config) { c.ArchiveRoots = []string{"file://" + dir} })
}

func TestAnAttemptRemovesTheUploadsOfOneThatWasKilled(t *testing.T) {
	run(t, func(s *site) {
		log := s.rotate(1)[0]
		job := filepath.Join(s.dir, fmt.Sprintf("%s-%d-1", s.Archiver.Cluster, log))
		upload := filepath.Join(job, store.TempName())
		// A directory in the place of the first part keeps the job from finishing.
		nodetest.Must(s.t, os.MkdirAll(filepath.Join(job, "0000000000.zst"), 0o700))
		nodetest.Must(s.t, os.WriteFile(upload, []byte("half a part"), 0o600))
		s.Set(log, "archive", "default")
		nodetest.Eventually(s.t, "the upload is removed", func() bool {
			_, err := os.Stat(upload)
			return os.IsNotExist(err)
		})
		if s.State(log).Archived() {
			s.t.Error("the job has finished")
		}
	})
}

func TestNothingNewIsWrittenUnderVersion1(t *testing.T) {
	dir := t.TempDir()
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		s := &site{nodes[0], t, dir}
		s.Create("a")
		s.Set(s.head(), "archive-on-close", "default")
		log := s.rotate(1, 2)[1]
		nodetest.Eventually(t, "the log is archived", func() bool { return s.State(log).Archived() })
		_, err := s.Attrs.GetXattr(t.Context(), meta.System, log, "user.tlog.digest")
		nodetest.MustFail(t, err, errcode.Unsupported)
		state := s.State(log)
		if job := state.ArchiveJob(); job.Sealing != nil || job.Path != "a.2" || state.Digest != nil || state.Chain != nil {
			t.Errorf("the state is %+v", state)
		}
		at, err := archive.Locate(state.ArchiveJob().URL)
		nodetest.Must(t, err)
		if found, err := archive.Describe(t.Context(), at); err != nil || found.Sealed {
			t.Errorf("the archive is %+v, %v", found, err)
		}
	}, func(c *node.Config) {
		c.ArchiveRoots = []string{"file://" + dir}
		c.Build.Version = 1
	})
}
