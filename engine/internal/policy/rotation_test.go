package policy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
)

func TestALogIsRotatedAtEachMultipleUnlessItIsEmpty(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		setAll(t, n, meta.Root, "rotate.every=1m")
		w := nodes[1].OpenWriter(n.Create("a", "one\n"))
		wantNames(t, n, 55*time.Second, "a")
		wantNames(t, n, 3*time.Minute, "a a.20000101T000100.000Z")
		nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: []byte("two\n")}))
		wantNames(t, n, 2*time.Minute, "a a.20000101T000100.000Z a.20000101T000400.000Z")
		if got := contents(t, n); !slices.Equal(got, []string{"one\n", "two\n", ""}) {
			t.Errorf("the logs hold %q", got)
		}
	})
}

func TestTheNextLeaderRotatesAnIdleLog(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		setAll(t, nodes[0], nodes[0].Create("a", "one\n"), "rotate.every=1m")
		nodetest.Must(t, nodes[0].Close())
		wantNames(t, nodes[1], 63*time.Second, "a a.20000101T000100.000Z")
	})
}

func TestADeadlineThatPassedWhileTheNodeWasDownIsMetOnce(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		setAll(t, n, n.Create("a", "one\n"), "rotate.every=1d")
		restart(t, n, 100*time.Hour)
		wantNames(t, n, time.Second, "a a.20000102T000000.000Z")
		n.Append(n.Lookup("a"), "two\n")
		wantNames(t, n, time.Minute, "a a.20000102T000000.000Z")
	})
}

func TestNoGroupIsLoadedBeforeItsWorkIsDue(t *testing.T) {
	for _, settings := range []string{"rotate.every=1h", "retain.age=59m", "expire.after=1h", "archive-on-close=default archive.after=1h"} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			log := n.Create("a", "one\n")
			setAll(t, n, log, settings)
			if !strings.HasPrefix(settings, "r") {
				n.Chmod(log, 0o444)
			}
			stillAsleep := func(when string) {
				for range 100 {
					if n.Host.IfLoaded(log) != nil {
						t.Fatalf("%s: the group is loaded %s", settings, when)
					}
					time.Sleep(10 * time.Second)
				}
			}
			time.Sleep(20 * time.Minute)
			stillAsleep("while it is idle")
			restart(t, n, 0)
			stillAsleep("after a restart")
			time.Sleep(7 * time.Minute)
			// Asking the log itself would wake it, and so hide an alarm that did not ring.
			if entry, _ := n.Catalog.Get(log); entry != nil && n.Host.IfLoaded(log) == nil {
				t.Errorf("%s: nothing happened when the time came", settings)
			}
		}, rootAt(t.TempDir()))
	}
}

func TestALogIsCutAtTheFirstLineEndPastItsSize(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a")
		setAll(t, nodes[0], log, "rotate.bytes=10000")
		line := strings.Repeat("x", 999) + "\n"
		nodes[1].Append(log, slices.Repeat([]string{line}, 55)...)
		want := append(slices.Repeat([]string{strings.Repeat(line, 10)}, 5), strings.Repeat(line, 5))
		if got := contents(t, nodes[2]); !slices.Equal(got, want) {
			t.Errorf("there are %d logs, and the first has %d bytes", len(got), len(got[0]))
		}
	})
}

func TestTheLinesOfABlockBufferedWriterStayWhole(t *testing.T) {
	for _, setting := range []string{"rotate.every=1s", "rotate.bytes=100kB"} {
		nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
			log := nodes[0].Create("a")
			setAll(t, nodes[0], log, setting)
			var text []byte
			for random := rand.New(rand.NewPCG(1, 2)); len(text) < 2<<20; {
				text = fmt.Appendf(text, "%*d\n", random.IntN(80), len(text))
			}
			w := nodes[1].OpenWriter(log)
			for block := range slices.Chunk(text, 4096) {
				nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: block}))
				time.Sleep(20 * time.Millisecond)
			}
			files := contents(t, nodes[0])
			split := slices.ContainsFunc(files, func(file string) bool { return file != "" && !strings.HasSuffix(file, "\n") })
			if split || len(files) < 5 || strings.Join(files, "") != string(text) {
				t.Errorf("%s: there are %d logs; a line is split: %v", setting, len(files), split)
			}
		})
	}
}

func TestTheWaitForALineEndIsBounded(t *testing.T) {
	for record, want := range map[string]time.Duration{"half a line": 10 * time.Second, "\x00\x01\n\x02": 0} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			log := n.Create("a")
			setAll(t, n, log, "rotate.every=1m")
			due := time.Now().Truncate(time.Minute).Add(time.Minute)
			for w := n.OpenWriter(log); n.State(log).Phase == logstate.Open; time.Sleep(300 * time.Millisecond) {
				nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: []byte(record)}))
			}
			if late := time.Unix(0, n.State(log).ClosedAt).Sub(due); late < want || late > want+100*time.Millisecond {
				t.Errorf("with records of %q the log was cut %v late", record, late)
			}
		})
	}
}

func TestWritersGoOnWhileARotationCannotBeMade(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a")
		setAll(t, n, log, "replicas=1 rotate.every=1m")
		time.Sleep(10 * time.Second)
		i := slices.IndexFunc(nodes, func(n *nodetest.Node) bool { return n.HasReplica(log) })
		w := nodes[i].OpenWriter(log)
		for _, other := range slices.Delete(slices.Clone(nodes), i, i+1) {
			nodetest.Must(t, other.Close())
		}
		var held time.Duration
		for range 200 {
			began := time.Now()
			nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: []byte("line\n")}))
			held += time.Since(began)
			time.Sleep(time.Second)
		}
		if held == 0 || held > 15*time.Second {
			t.Errorf("with no catalogue, the writer was held for %v of 200 s", held)
		}
	})
}

func TestATakenNameIsPassedOver(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		other := n.Create("a.20000101T000100.000Z", "mine\n")
		setAll(t, n, n.Create("a", "one\n"), "rotate.every=1m")
		wantNames(t, n, 63*time.Second, "a a.20000101T000100.000Z a.20000101T000100.001Z")
		n.WantRecords(other, "mine\n")
	})
}

func TestBadPoliciesAreRefused(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a")
		for _, setting := range []string{
			"rotate.every=999ms", "rotate.every=0", "rotate.every=1M", "rotate.every=daily", "rotate.every=-1d", "rotate.bytes=100",
			"expire.after=0", "expire.after=13M", "expire.after=1000000d", "archive.after=7", "protect=0", "protect=forever", "protect=13M",
		} {
			nodetest.MustFail(t, set(t, n, meta.System, log, setting), errcode.Invalid)
		}
		// The owner of a log may not have the cluster do what the directory's mode forbids.
		owner := meta.Caller{UID: 7}
		n.Chmod(meta.Root, 0o755)
		nodetest.Must(t, n.Attrs.SetAttr(t.Context(), meta.System, log, meta.Change{UID: &owner.UID}))
		for _, setting := range []string{"rotate.every=1d", "rotate.bytes=1g", "expire.after=1d"} {
			nodetest.MustFail(t, set(t, n, owner, log, setting), errcode.Denied)
		}
	})
}
