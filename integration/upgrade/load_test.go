package upgrade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sync/errgroup"
)

const (
	loadDir   = "load"
	loadPause = 20 * time.Millisecond
)

// load is a writer and a reader of each of a few logs, on every node that is up.
// A rolling upgrade always leaves a quorum, so none of their calls may fail.
type load struct {
	t       *testing.T
	logs    []*busyLog
	rotated *busyLog
	running map[*cluster.Node]*workers
}

// workers are the writers and readers of one node.
type workers struct {
	group *errgroup.Group
	// ctx ends when they are told to stop or one of them fails.
	ctx    context.Context
	cancel func()
}

// A busyLog takes lines of the form "NODE NUMBER", which each node numbers from 0.
type busyLog struct {
	name string
	// generations are the names that rotations have given the log, oldest first.
	generations []string
	// acknowledged counts the lines of all nodes.
	acknowledged atomic.Int64

	mu sync.Mutex
	// written counts the acknowledged lines of each node.
	written map[string]int
	// reads holds all that each finished reader had read.
	reads [][]byte
}

func newLoad(t *testing.T, via *cluster.Node) *load {
	l := &load{t: t, running: map[*cluster.Node]*workers{}}
	cluster.Must(t, os.Mkdir(via.Path(loadDir), 0o755))
	add := func(name string, settings ...string) *busyLog {
		log := &busyLog{name: loadDir + "/" + name, written: map[string]int{}}
		cluster.Must(t, os.WriteFile(via.Path(log.name), nil, 0o644))
		cluster.SetAttrs(t, via.Path(log.name), settings...)
		l.logs = append(l.logs, log)
		return log
	}
	add("durable")
	add("pipelined", "ack=pipelined", "framing=lines")
	l.rotated = add("rotated")
	t.Cleanup(func() {
		for _, w := range l.running {
			w.cancel()
			if err := w.group.Wait(); err != nil {
				t.Error(err)
			}
		}
	})
	return l
}

func (l *load) start(n *cluster.Node) {
	ctx, cancel := context.WithCancel(context.Background())
	group, ctx := errgroup.WithContext(ctx)
	l.running[n] = &workers{group, ctx, cancel}
	for _, log := range l.logs {
		group.Go(func() error { return log.write(ctx, n) })
		if log != l.rotated {
			group.Go(func() error { return log.read(ctx, n) })
		}
	}
}

// stop waits for the workers of a node to finish their calls, so that the outcome of every write is known.
func (l *load) stop(n *cluster.Node) {
	l.t.Helper()
	w := l.running[n]
	delete(l.running, n)
	w.cancel()
	cluster.Must(l.t, w.group.Wait())
}

// awaitProgress waits until every running writer has had more lines acknowledged.
func (l *load) awaitProgress() {
	l.t.Helper()
	for n, w := range l.running {
		for _, log := range l.logs {
			before := log.writtenBy(n)
			cluster.Eventually(l.t, func() error {
				if w.ctx.Err() != nil {
					l.stop(n)
				}
				if log.writtenBy(n) == before {
					return fmt.Errorf("%s takes no writes through %s", log.name, n.Name)
				}
				return nil
			})
		}
	}
}

// rotate rotates a log under its writers.
func (l *load) rotate(via *cluster.Node) {
	l.t.Helper()
	name := fmt.Sprint("rotated.", len(l.rotated.generations))
	cluster.SetAttrs(l.t, via.Path(l.rotated.name), "rotate="+name)
	l.rotated.generations = append(l.rotated.generations, loadDir+"/"+name)
}

// check reads every log through every node, after all workers have stopped.
func (l *load) check(nodes []*cluster.Node) {
	l.t.Helper()
	for _, log := range l.logs {
		for _, n := range nodes {
			if err := log.check(n); err != nil {
				l.t.Errorf("%s on %s: %v", log.name, n.Name, err)
			}
		}
		l.t.Logf("%s has %d lines in %d generations", log.name, log.acknowledged.Load(), len(log.generations)+1)
	}
}

func (log *busyLog) writtenBy(n *cluster.Node) int {
	log.mu.Lock()
	defer log.mu.Unlock()
	return log.written[n.Name]
}

func (log *busyLog) write(ctx context.Context, n *cluster.Node) error {
	file, err := os.OpenFile(n.Path(log.name), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	for cluster.Sleep(ctx, loadPause) {
		_, err := fmt.Fprintln(file, n.Name, log.writtenBy(n))
		// With ack=pipelined, only the sync acknowledges the line.
		if err := errors.Join(err, file.Sync()); err != nil {
			return errors.Join(err, file.Close())
		}
		log.mu.Lock()
		log.written[n.Name]++
		log.mu.Unlock()
		log.acknowledged.Add(1)
	}
	return file.Close()
}

// read keeps one handle, and fails if it reaches the end of the log short of a line that had been acknowledged.
func (log *busyLog) read(ctx context.Context, n *cluster.Node) error {
	file, err := os.Open(n.Path(log.name))
	if err != nil {
		return err
	}
	defer file.Close()
	var seen []byte
	for cluster.Sleep(ctx, loadPause) {
		acknowledged := int(log.acknowledged.Load())
		more, err := io.ReadAll(file)
		if err != nil {
			return err
		}
		seen = append(seen, more...)
		if lines := bytes.Count(seen, []byte("\n")); lines < acknowledged {
			return fmt.Errorf("%s ends after %d lines, when %d had been acknowledged", file.Name(), lines, acknowledged)
		}
	}
	log.mu.Lock()
	defer log.mu.Unlock()
	log.reads = append(log.reads, seen)
	return nil
}

// check demands each node's lines once and in order, and that every reader had seen a prefix of the same bytes.
func (log *busyLog) check(via *cluster.Node) error {
	var all []byte
	for _, name := range append(log.generations, log.name) {
		data, err := os.ReadFile(via.Path(name))
		if err != nil {
			return err
		}
		all = append(all, data...)
	}
	found := map[string]int{}
	for line := range strings.Lines(string(all)) {
		node, _, _ := strings.Cut(line, " ")
		if want := fmt.Sprintln(node, found[node]); line != want {
			return fmt.Errorf("found the line %q, want %q", line, want)
		}
		found[node]++
	}
	if !maps.Equal(found, log.written) {
		return fmt.Errorf("the log has the lines %v, and %v were acknowledged", found, log.written)
	}
	for _, seen := range log.reads {
		if !bytes.HasPrefix(all, seen) {
			return fmt.Errorf("a reader had seen %d bytes that the log does not begin with", len(seen))
		}
	}
	return nil
}
