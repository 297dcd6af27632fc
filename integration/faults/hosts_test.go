package faults

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	// hostSilence is the time after which a host that has vanished gives up what it holds.
	hostSilence = 10 * time.Second
	// busyMachine is allowed on top of that. An idle machine needs about a second.
	busyMachine = 10 * time.Second
)

// absentee is a host that has a lock, a writer with an unfinished line and a reader, and is about to vanish.
type absentee struct {
	host                   *cluster.Node
	locked, writer, reader *os.File
}

func (a *absentee) path(n *cluster.Node, name string) string { return n.Path(a.host.Name, name) }

func newAbsentee(t *testing.T, host *cluster.Node) *absentee {
	t.Helper()
	a := &absentee{host: host}
	open := func(name string, flags int, mode os.FileMode) *os.File {
		file, err := os.OpenFile(a.path(host, name), flags, mode)
		cluster.Must(t, err)
		t.Cleanup(func() { file.Close() })
		return file
	}
	cluster.Must(t, os.Mkdir(a.path(host, ""), 0o755))
	cluster.SetAttrs(t, a.path(host, ""), "on-failure=close")
	a.locked = open("locked", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	cluster.Must(t, errors.Join(tryLock(a.locked), writeTo(a.locked, "first holder\n")))

	// Closing this handle would close its log, as it does for a copy of a read-only file.
	cluster.Must(t, writeTo(open("copy", os.O_WRONLY|os.O_CREATE, 0o444), "half"))

	makeLog(t, a.path(host, "lines"), "framing=lines")
	a.writer = open("lines", os.O_WRONLY|os.O_APPEND, 0)
	cluster.Must(t, writeTo(a.writer, "whole\nunfin"))
	makeLog(t, a.path(host, "busy"))
	open("busy", os.O_WRONLY|os.O_APPEND, 0)

	for range 4 {
		cluster.Must(t, cluster.AppendTo(a.path(host, "read"), strings.Repeat("x", 9<<10)))
	}
	a.reader = open("read", os.O_RDONLY, 0)
	cluster.SetAttrs(t, a.path(host, "read"), "retain.records=1")
	return a
}

func writeTo(file *os.File, text string) error {
	_, err := file.WriteString(text)
	return err
}

// awaitLapse requires that the host keeps all that it has for most of the stated time, and not much longer. It then writes under the lock.
func (a *absentee) awaitLapse(t *testing.T, n *cluster.Node, vanishedAt time.Time) {
	rival, err := cluster.OpenToAppend(a.path(n, "locked"))
	if err != nil {
		t.Error(err)
		return
	}
	defer rival.Close()
	var waits sync.WaitGroup
	for what, lapsed := range map[string]func() error{
		"lock":   func() error { return tryLock(rival) },
		"writer": func() error { return os.Remove(a.path(n, "busy")) },
		"hold":   cluster.AttrIs(a.path(n, "read"), "first", "3"),
	} {
		waits.Go(func() {
			err := cluster.WaitFor(cluster.Patience, lapsed)
			took := time.Since(vanishedAt)
			t.Logf("%s gave up its %s after %v", a.host.Name, what, took.Round(time.Millisecond))
			if err != nil || took < hostSilence/2 || took > hostSilence+busyMachine {
				t.Errorf("the %s of %s, after %v: %v", what, a.host.Name, took, err)
			}
		})
	}
	waits.Wait()
	if err := writeTo(rival, "second holder\n"); err != nil {
		t.Error(err)
	}
}

// This test is not parallel: while a host is paused, this process cannot start a program.
func TestAVanishedHostGivesUpWhatItHoldsAndCannotWriteUnderItsLock(t *testing.T) {
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 3, Clients: 3, Args: append([]string{"--failure-grace=2s"}, smallSegments...)})
	w := newNetwork(t, c)
	cluster.Must(t, c.Start())
	n, cutOff, killed, paused := c.Nodes[0], c.Clients[0], c.Clients[1], c.Clients[2]
	var absentees []*absentee
	for _, host := range c.Clients {
		absentees = append(absentees, newAbsentee(t, host))
	}

	rejoin := w.prepareRejoin(cutOff)
	cluster.Must(t, w.cutHost(cutOff, c.Nodes...))
	vanishedAt := time.Now()
	killed.Kill()
	cluster.Must(t, paused.Pause())
	during := make(chan error, len(absentees))
	var waits sync.WaitGroup
	for _, a := range absentees {
		go func() { during <- writeTo(a.locked, "while away\n") }()
		waits.Go(func() { a.awaitLapse(t, n, vanishedAt) })
	}
	waits.Wait()
	var untouched error
	for _, a := range absentees {
		untouched = errors.Join(untouched, cluster.Holds(a.path(n, "lines"), "whole\n")())
		for _, name := range []string{"locked", "copy", "lines", "read"} {
			untouched = errors.Join(untouched, cluster.AttrIs(a.path(n, name), "state", "open")())
		}
	}
	cluster.Must(t, errors.Join(untouched, paused.Resume(), rejoin(), killed.Start()))

	for _, a := range absentees {
		cluster.WantError(t, "a write begun during the absence", <-during, syscall.ENOLCK)
		cluster.WantError(t, "a write after it", writeTo(a.locked, "after\n"), syscall.ENOLCK)
		cluster.Must(t, cluster.Holds(a.path(a.host, "locked"), "first holder\nsecond holder\n")())
		cluster.Must(t, errors.Join(writeTo(a.writer, "ished\n"), cluster.Holds(a.path(n, "lines"), "whole\nunfinished\n")()))
		_, err := io.ReadAll(a.reader)
		cluster.WantError(t, "a reader that has been overtaken", err, syscall.ERANGE)
	}
}

func TestClosingALogWithNothingBufferedNeedsNoNode(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Clients: 1})
	file, err := cluster.OpenToAppend(c.Clients[0].Path("log"))
	cluster.Must(t, err)
	cluster.Must(t, errors.Join(tryLock(file), writeTo(file, "text\n")))
	c.Nodes[0].Kill()
	began := time.Now()
	cluster.Must(t, file.Close())
	if took := time.Since(began); took > busyMachine {
		t.Errorf("closing took %v", took)
	}
	cluster.Must(t, c.Nodes[0].Start())
	cluster.Must(t, cluster.Holds(c.Clients[0].Path("log"), "text\n")())
}
