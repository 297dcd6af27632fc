package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// The default is below the write timeout, and high enough for a busy machine. An idle machine meets 2s.
var resumeWithin = flag.Duration("resume-within", 10*time.Second, "how long a writer may have to wait when its log's leader dies")

var linesEach = flag.Int64("lines", 300, "how many lines each writer of TestWritersOutliveLeaders appends between kills")

// lineWriter appends numbered lines through one handle.
type lineWriter struct {
	node *cluster.Node
	// deaths is odd while the node is being killed and started again.
	deaths  atomic.Int64
	written atomic.Int64
	// longest is the slowest write, among those during which the writer's own node stayed up.
	longest time.Duration
}

func (w *lineWriter) line(number int64) string {
	return fmt.Sprintf("%s %d %s\n", w.node.Name, number, strings.Repeat("x", int(number%61)))
}

// run writes until ctx ends. Not even the death of its own node excuses an error.
func (w *lineWriter) run(ctx context.Context, name string) error {
	file, err := os.OpenFile(w.node.Path(name), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	for ctx.Err() == nil {
		began, deaths := time.Now(), w.deaths.Load()
		if _, err := file.WriteString(w.line(w.written.Load())); err != nil {
			return err
		}
		w.written.Add(1)
		if deaths%2 == 0 && deaths == w.deaths.Load() {
			w.longest = max(w.longest, time.Since(began))
		}
	}
	return nil
}

func TestWritersOutliveLeaders(t *testing.T) {
	t.Parallel()
	const kills = 6
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: []string{"--segment-size=256KiB"}})
	makeLog(t, c.Nodes[0].Path("log"))
	writers := map[*cluster.Node]*lineWriter{}
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for _, n := range c.Nodes {
		w := &lineWriter{node: n}
		writers[n] = w
		running.Go(func() {
			if err := w.run(ctx, "log"); err != nil {
				t.Errorf("the writer on %s: %v", n.Name, err)
			}
		})
	}
	awaitLines := func() {
		for n, w := range writers {
			goal := w.written.Load() + *linesEach
			cluster.Eventually(t, func() error {
				if written := w.written.Load(); written < goal {
					return fmt.Errorf("only %d lines are written on %s", written, n.Name)
				}
				return nil
			})
		}
	}
	for range kills {
		awaitLines()
		leader := leaderOf(t, c, c.Nodes[0].Path("log"))
		writers[leader].deaths.Add(1)
		leader.Kill()
		cluster.Must(t, leader.Start())
		writers[leader].deaths.Add(1)
	}
	awaitLines()
	stop()
	running.Wait()

	data, err := os.ReadFile(c.Nodes[0].Path("log"))
	cluster.Must(t, err)
	next := map[string]int64{}
	for line := range strings.Lines(string(data)) {
		name, _, _ := strings.Cut(line, " ")
		if w := writers[c.Node(name)]; w == nil || line != w.line(next[name]) {
			t.Fatalf("got %q where line %d of its writer should be", line, next[name])
		}
		next[name]++
	}
	for n, w := range writers {
		cluster.Must(t, cluster.Holds(n.Path("log"), string(data))())
		t.Logf("the longest write on %s took %v", n.Name, w.longest)
		if next[n.Name] != w.written.Load() || w.longest > *resumeWithin {
			t.Errorf("%s has %d lines in the log, and waited up to %v", n.Name, next[n.Name], w.longest)
		}
	}
}

// A machine that vanishes sends no reset, so its peers can detect the failure only by a timeout.
func TestWritesResumeWhenTheLeaderVanishes(t *testing.T) {
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 3})
	w := newNetwork(t, c)
	cluster.Must(t, c.Start())
	cluster.Must(t, cluster.AppendTo(c.Nodes[0].Path("log"), "before\n"))
	leader := leaderOf(t, c, c.Nodes[0].Path("log"))
	cluster.Must(t, w.isolate(leader))
	began := time.Now()
	leader.Kill()
	cluster.Must(t, cluster.AppendTo(c.Others(leader)[0].Path("log"), "after\n"))
	took := time.Since(began)
	t.Logf("the write took %v", took)
	if took > *resumeWithin {
		t.Error("that is too long")
	}
	cluster.Must(t, cluster.Holds(c.Others(leader)[1].Path("log"), "before\nafter\n")())
}

func TestOneCopyWhenTheReplyIsLostAndTheLeaderDies(t *testing.T) {
	t.Parallel()
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 3})
	w := newNetwork(t, c)
	cluster.Must(t, c.Start())
	cluster.Must(t, cluster.AppendTo(c.Nodes[0].Path("log"), "first\n"))
	awaitCopies(t, c, c.Nodes[0], "log", 3)
	leader := leaderOf(t, c, c.Nodes[0].Path("log"))
	writer, reader := c.Others(leader)[0], c.Others(leader)[1]
	file, err := cluster.OpenToAppend(writer.Path("log"))
	cluster.Must(t, err)
	defer file.Close()

	cluster.Must(t, w.deafen(writer, leader))
	var writeErr error
	var writing sync.WaitGroup
	writing.Go(func() { _, writeErr = file.WriteString("once\n") })
	cluster.Eventually(t, cluster.Holds(reader.Path("log"), "first\nonce\n"))
	leader.Kill()
	writing.Wait()
	cluster.Must(t, errors.Join(writeErr, w.heal(), leader.Start(), cluster.AppendTo(leader.Path("log"), "last\n")))
	for _, n := range c.Nodes {
		cluster.Must(t, cluster.Holds(n.Path("log"), "first\nonce\nlast\n")())
	}
}

// output collects what a running command prints.
type output struct {
	mu   sync.Mutex
	text []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, p...)
	return len(p), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}

func (o *output) has(text string) func() error {
	return func() error {
		if got := o.String(); !strings.Contains(got, text) {
			return fmt.Errorf("%.60q is not among the %d bytes printed, which end in %q", text, len(got), got[max(0, len(got)-500):])
		}
		return nil
	}
}

func watch(t *testing.T, c *cluster.Cluster, name string, args ...string) *output {
	t.Helper()
	printed := &output{}
	cmd := c.Group().Command(name, args...)
	cmd.Stdout, cmd.Stderr = printed, printed
	cluster.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return printed
}

func TestTailAndInotifySeeOtherNodesThroughAFailover(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "inotifywait", "tail")
	c := cluster.ForTest(t, cluster.Config{Nodes: 4})
	makeLog(t, c.Nodes[0].Path("log"))
	leader := leaderOf(t, c, c.Nodes[0].Path("log"))
	// One of the survivors has no replica.
	survivors := c.Others(leader)
	var followers []*output
	for _, n := range survivors[1:] {
		followers = append(followers, watch(t, c, "tail", "-c", "+1", "-f", n.Path("log")), watch(t, c, "cat", n.Path("log@follow")))
	}
	var want string
	appendAndSee := func(first int) {
		var watchers []*output
		for _, n := range survivors[1:] {
			watchers = append(watchers, watch(t, c, "inotifywait", "-m", "-e", "modify", n.Path("log")), watch(t, c, "inotifywait", "-m", "-e", "modify", n.Mount))
		}
		for _, watcher := range watchers {
			cluster.Eventually(t, watcher.has("Watches established"))
		}
		for i := first; i < first+100; i++ {
			cluster.Must(t, cluster.AppendTo(survivors[0].Path("log"), string(record(i))))
			want += string(record(i))
		}
		for _, follower := range followers {
			cluster.Eventually(t, follower.has(want))
			if follower.String() != want {
				t.Fatalf("a follower printed %d bytes of a log of %d", len(follower.String()), len(want))
			}
		}
		for _, watcher := range watchers {
			cluster.Eventually(t, watcher.has("MODIFY"))
		}
	}
	appendAndSee(0)
	leader.Kill()
	appendAndSee(100)
}

func TestAMinorityGivesEIOAndNothingStale(t *testing.T) {
	t.Parallel()
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 3, Args: []string{"--write-timeout=2s"}})
	w := newNetwork(t, c)
	cluster.Must(t, c.Start())
	cluster.Must(t, cluster.AppendTo(c.Nodes[0].Path("log"), "old\n"))
	alone := leaderOf(t, c, c.Nodes[0].Path("log"))
	writer, err := cluster.OpenToAppend(alone.Path("log"))
	cluster.Must(t, err)
	defer writer.Close()
	reader, err := os.Open(alone.Path("log"))
	cluster.Must(t, err)
	defer reader.Close()

	cluster.Must(t, w.isolate(alone))
	other := c.Others(alone)[0]
	cluster.Eventually(t, func() error { _, err := os.Stat(other.Path("log")); return err })
	cluster.Must(t, errors.Join(cluster.AppendTo(other.Path("log"), "new\n"), cluster.AppendTo(other.Path("made"), "new\n")))
	for what, try := range map[string]func() error{
		"write":         func() error { _, err := writer.WriteString("unacknowledged\n"); return err },
		"read to end":   func() error { _, err := io.ReadAll(reader); return err },
		"stat":          func() error { _, err := os.Stat(alone.Path("log")); return err },
		"stat new name": func() error { _, err := os.Stat(alone.Path("made")); return err },
		"list":          func() error { _, err := os.ReadDir(alone.Mount); return err },
		"create":        func() error { return cluster.AppendTo(alone.Path("other"), "") },
	} {
		cluster.WantError(t, what, try(), syscall.EIO)
	}
	cluster.Must(t, cluster.Holds(alone.Path("log@local"), "old\n")())

	cluster.Must(t, w.heal())
	cluster.Eventually(t, cluster.Holds(alone.Path("made"), "new\n"))
	_, err = writer.WriteString("again\n")
	cluster.Must(t, err)
	cluster.Must(t, cluster.Holds(other.Path("log"), "old\nnew\nagain\n")())
}

func TestALockLostInAPartitionFencesItsHandle(t *testing.T) {
	t.Parallel()
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 3})
	w := newNetwork(t, c)
	cluster.Must(t, c.Start())
	var files []*os.File
	for _, n := range c.Nodes[:2] {
		file, err := cluster.OpenToAppend(n.Path("log"))
		cluster.Must(t, err)
		defer file.Close()
		files = append(files, file)
	}
	cluster.Must(t, errors.Join(tryLock(files[0]), writeTo(files[0], "first holder\n")))
	cluster.WantError(t, "a second lock", tryLock(files[1]), syscall.EWOULDBLOCK)

	cluster.Must(t, w.isolate(c.Nodes[0]))
	during := make(chan error, 1)
	go func() { during <- writeTo(files[0], "during the partition\n") }()
	cluster.Eventually(t, func() error { return tryLock(files[1]) })
	cluster.Must(t, errors.Join(writeTo(files[1], "second holder\n"), w.heal()))
	cluster.WantError(t, "a write begun during the partition", <-during, syscall.ENOLCK)
	cluster.WantError(t, "a write after it", writeTo(files[0], "after the partition\n"), syscall.ENOLCK)
	cluster.Must(t, cluster.Holds(c.Nodes[0].Path("log"), "first holder\nsecond holder\n")())
}
