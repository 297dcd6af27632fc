package mount

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// event is an inotify event. Its name is empty if it is about the watched file itself.
type event struct {
	mask   uint32
	name   string
	cookie uint32
}

// watcher is an inotify instance with one watch.
type watcher struct {
	file *os.File
	// pending holds the events that have been read and that await has not yet returned.
	pending []event
}

func watch(t *testing.T, path string, mask uint32) *watcher {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	cluster.Must(t, err)
	w := &watcher{file: os.NewFile(uintptr(fd), "inotify")}
	t.Cleanup(func() { w.file.Close() })
	_, err = unix.InotifyAddWatch(fd, path, mask)
	cluster.Must(t, err)
	return w
}

// await returns the next event with that mask and name, and leaves the others pending.
func (w *watcher) await(t *testing.T, mask uint32, name string) event {
	t.Helper()
	cluster.Must(t, w.file.SetDeadline(time.Now().Add(cluster.Patience)))
	for {
		if i := slices.IndexFunc(w.pending, func(e event) bool { return e.mask == mask && e.name == name }); i >= 0 {
			found := w.pending[i]
			w.pending = slices.Delete(w.pending, i, i+1)
			return found
		}
		if err := w.read(); err != nil {
			t.Fatalf("no event %#x for %q among %+v: %v", mask, name, w.pending, err)
		}
	}
}

func (w *watcher) read() error {
	buffer := make([]byte, 4096)
	n, err := w.file.Read(buffer)
	if err != nil {
		return err
	}
	for rest := buffer[:n]; len(rest) > 0; {
		var header unix.InotifyEvent
		if _, err := binary.Decode(rest, binary.NativeEndian, &header); err != nil {
			return err
		}
		name := rest[unix.SizeofInotifyEvent:][:header.Len]
		w.pending = append(w.pending, event{mask: header.Mask, name: string(bytes.TrimRight(name, "\x00")), cookie: header.Cookie})
		rest = rest[unix.SizeofInotifyEvent+len(name):]
	}
	return nil
}

// awaitMove waits for the pair of events that a rename raises on a directory.
func (w *watcher) awaitMove(t *testing.T, from, to string) {
	t.Helper()
	equal(t, w.await(t, unix.IN_MOVED_FROM, from).cookie, w.await(t, unix.IN_MOVED_TO, to).cookie)
}

const nameEvents = unix.IN_CREATE | unix.IN_MOVE | unix.IN_DELETE

func TestChangesOfNamesRaiseEventsOnEveryNode(t *testing.T) {
	t.Parallel()
	for _, on := range []int{0, 1} {
		t.Run(fmt.Sprint("made on n", on+1), func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			watched, actor := c.Nodes[0].Path("dir"), c.Nodes[on].Path("dir")
			cluster.Must(t, os.Mkdir(watched, 0o755))
			dir := watch(t, watched, nameEvents)

			cluster.Must(t, echo(actor+"/a", "x\n"))
			dir.await(t, unix.IN_CREATE, "a")

			file := watch(t, watched+"/a", unix.IN_MOVE_SELF)
			cluster.Must(t, os.Rename(actor+"/a", actor+"/log"))
			dir.awaitMove(t, "a", "log")
			file.await(t, unix.IN_MOVE_SELF, "")

			cluster.SetAttrs(t, actor+"/log", "rotate=log.1")
			dir.awaitMove(t, "log", "log.1")
			dir.await(t, unix.IN_CREATE, "log")
			file.await(t, unix.IN_MOVE_SELF, "")

			cluster.Must(t, os.Remove(actor+"/log.1"))
			dir.await(t, unix.IN_DELETE, "log.1")

			cluster.Must(t, os.Mkdir(actor+"/sub", 0o755))
			dir.await(t, unix.IN_CREATE|unix.IN_ISDIR, "sub")
			cluster.Must(t, os.Remove(actor+"/sub"))
			dir.await(t, unix.IN_DELETE|unix.IN_ISDIR, "sub")

			// Raising the events must repeat none of them, and must change nothing.
			cluster.Must(t, echo(actor+"/last"))
			dir.await(t, unix.IN_CREATE, "last")
			equal(t, fmt.Sprint(dir.pending), "[]")
			names, err := filepath.Glob(watched + "/*")
			cluster.Must(t, err)
			equal(t, fmt.Sprint(names), fmt.Sprint([]string{watched + "/last", watched + "/log"}))
		})
	}
}

// This follower acts as nxadm/tail does with inotify: it reads and reopens only when an event tells it to.
func TestAFollowerThatWaitsForEventsGetsTheLinesAfterARotation(t *testing.T) {
	t.Parallel()
	rotate := func(log string) error { return cluster.SetAttr(log, "rotate", "log.1") }
	move := func(log string) error { return os.Rename(log, log+".1") }
	for _, run := range []struct {
		name   string
		node   int
		rotate func(log string) error
	}{{"rotate here", 0, rotate}, {"rotate on another node", 1, rotate}, {"mv on another node", 1, move}} {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			followed, log := c.Nodes[0].Path("log"), c.Nodes[run.node].Path("log")
			cluster.Must(t, echo(followed, "old\n"))
			old := open(t, followed, os.O_RDONLY)
			equal(t, readRest(t, old), "old\n")
			oldEvents, dirEvents := watch(t, followed, unix.IN_MOVE_SELF), watch(t, c.Nodes[0].Mount, unix.IN_CREATE)

			cluster.Must(t, run.rotate(log))
			want := fill(t, log, 0, 20, 10)
			oldEvents.await(t, unix.IN_MOVE_SELF, "")
			dirEvents.await(t, unix.IN_CREATE, "log")
			file, events := open(t, followed, os.O_RDONLY), watch(t, followed, unix.IN_MODIFY)
			got := readRest(t, file)
			want += fill(t, log, 20, 40, 10)
			for len(got) < len(want) {
				events.await(t, unix.IN_MODIFY, "")
				got += readRest(t, file)
			}
			equal(t, got, want)
		})
	}
}
