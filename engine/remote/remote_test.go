package remote_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

type watcher struct {
	mu      sync.Mutex
	changes []string
	grown   []tlog.ID
	missed  []tlog.ID
}

func (w *watcher) Grew(logs []tlog.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.grown = append(w.grown, logs...)
}

func (w *watcher) Missed(logs []tlog.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.missed = append(w.missed, logs...)
}

// takeGrown returns the logs that have grown since the last call, each as often as that was told.
func (w *watcher) takeGrown() (logs []tlog.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	logs, w.grown = w.grown, nil
	return logs
}

func (w *watcher) NameChanged(change meta.NameChange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes = append(w.changes, meta.JoinNames(change.Before)+">"+meta.JoinNames(change.After))
}

func (w *watcher) want(t *testing.T, changes ...string) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.changes, changes) {
		t.Fatalf("heard of %q, and want %q", w.changes, changes)
	}
	w.changes = nil
}

func TestAChangeIsReportedBeforeItsCallReturnsAndKeepsPathsCurrent(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h, w := c.mount("h"), &watcher{}
		defer h.Watch(w)()
		dir, err := h.Mkdir(t.Context(), root, meta.Root, "a", 0o755)
		must(t, err)
		w.want(t, ">a")
		log, err := h.Create(t.Context(), root, dir.ID, "log", 0o644)
		must(t, err)
		w.want(t, ">a/log")
		must(t, h.Rename(t.Context(), root, nodetest.At("a"), nodetest.At("b"), false))
		w.want(t, "a>b")
		if path, _ := h.Path(log.ID); meta.JoinNames(path) != "b/log" {
			t.Errorf("the path is %q", meta.JoinNames(path))
		}
	})
}

func TestANewHomeSaysWhichLogsAreBeingRead(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h, w := c.mount("h"), &watcher{}
		h.open("written", appending)
		read := h.open("read", appending).Opened().ID
		h.open("read", reading)
		defer h.Watch(w)()
		h.isolate("n1")
		time.Sleep(5 * time.Second)
		w.mu.Lock()
		defer w.mu.Unlock()
		if !slices.Equal(slices.Compact(w.missed), []tlog.ID{read}) {
			t.Errorf("heard that %v may have changed, and want %v", w.missed, read)
		}
	})
}

func TestAHostThatOnlyWritesHearsOfAllGrowthButSlowly(t *testing.T) {
	run(t, 1, func(t *testing.T, c *cluster) {
		h, other, w := c.mount("h"), c.mount("other"), &watcher{}
		defer h.Watch(w)()
		var appends []func(string) error
		for i := range 40 {
			appends = append(appends, other.open(strconv.Itoa(i), appending).write)
		}
		growAll := func() []tlog.ID {
			for _, write := range appends {
				must(t, write("x"))
			}
			time.Sleep(time.Second)
			return w.takeGrown()
		}
		early := growAll()
		time.Sleep(time.Minute)
		if late := w.takeGrown(); len(early) > 5 || len(early)+len(late) != len(appends) {
			t.Errorf("heard of %d logs in a second, and of %d later", len(early), len(late))
		}
		found, err := h.Lookup(t.Context(), root, meta.Root, "39")
		must(t, err)
		if early := growAll(); len(early) > 6 || !slices.Contains(early, found.ID) {
			t.Errorf("heard of %v in a second, after looking up %v", early, found.ID)
		}
		time.Sleep(time.Minute)
		w.takeGrown()
		_, err = h.List(t.Context(), root, meta.Root)
		must(t, err)
		if early := growAll(); len(early) != len(appends) {
			t.Errorf("heard of %d logs in a second, after a listing", len(early))
		}
	})
}

func TestReadsInAnyOrderGiveTheLogsBytesAndItsPresentEnd(t *testing.T) {
	run(t, 1, func(t *testing.T, c *cluster) {
		h, random := c.mount("h"), rand.New(rand.NewPCG(1, 2))
		writer, reader := h.open("log", appending), h.open("log", reading)
		var content []byte
		grow := func(size int) {
			record := make([]byte, size)
			for i := range record {
				record[i] = byte(random.Uint32())
			}
			must(t, writer.write(string(record)))
			content = append(content, record...)
		}
		for range 6 {
			grow(700 << 10)
		}
		offset := 0
		for range 400 {
			switch random.IntN(20) {
			case 0, 1:
				grow(1 + random.IntN(5000))
			case 2:
				offset = random.IntN(len(content) + 10)
			case 3:
				time.Sleep(time.Second)
			}
			p := make([]byte, 1+random.IntN(1<<random.IntN(21)))
			n, err := reader.ReadAt(t.Context(), t.Context(), p, uint64(offset))
			want := content[min(offset, len(content)):min(offset+len(p), len(content))]
			if !bytes.Equal(p[:n], want) || (n < len(p)) != errors.Is(err, io.EOF) {
				t.Fatalf("a read of %d bytes at %d of %d gave %d (%v), or the wrong ones", len(p), offset, len(content), n, err)
			}
			offset += n
		}
	})
}

func TestTheReasonComesFromTheNodeThatRefused(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		f := h.open("log", appending)
		h.isolate("n1")
		must(t, f.write("x"))
		h.rejoin()
		for range 4 { // The home and the handle's node are chosen apart, so in some round they differ.
			time.Sleep(time.Second)
			nodetest.MustFail(t, h.Remove(vfs.WithAttempt(t.Context(), vfs.Attempt{Subject: f.Opened().ID}), root, meta.Root, "log"), errcode.Busy)
			wantMention(t, h.get(f, "error"), "open")
			nodetest.MustFail(t, f.Truncate(t.Context(), 0), errcode.NotPermitted)
			wantMention(t, h.get(f, "error"), "cannot be truncated")
			wantMention(t, h.get(f, "status"), "cannot be truncated")
			h.line(c.serving()[0]).Close()
		}
	})
}

func TestARevokedHostLosesItsHandlesAndIsToldWhy(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		f := h.open("log", appending)
		must(t, c.engines["n2"].Session().Revoke(t.Context(), "h", time.Time{}))
		time.Sleep(time.Second)
		if nodes := c.serving(); len(nodes) > 0 {
			t.Errorf("%v still have its handles", nodes)
		}
		err := f.start("x")
		nodetest.MustFail(t, err, errcode.Denied)
		wantMention(t, err, "revoked")
	})
}

func TestCallsBeyondWhatAConnectionMayHaveUnderWayAreMadeLater(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		c.plugs["n1"].pull() // Its calls now pile up, until the mount leaves it.
		var listing sync.WaitGroup
		for range 40 {
			listing.Go(func() {
				if _, err := h.List(t.Context(), root, meta.Root); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		if sentBack := h.Stats().Retries; sentBack != 16 {
			t.Errorf("the node sent %d listings back, and has room for 16 and spare room for 8", sentBack)
		}
		listing.Wait()
	})
}
