package remote_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// onAnyNode runs a test where a mount must come back to the same node, and where it has others.
func onAnyNode(t *testing.T, test func(t *testing.T, c *cluster)) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) { run(t, nodes, test) })
	}
}

func TestAWriteIsAppendedOnceWhetherItOrItsAnswerIsLost(t *testing.T) {
	for _, setting := range []string{"ack=durable", "ack=pipelined", "framing=lines"} {
		t.Run(setting, func(t *testing.T) {
			onAnyNode(t, func(t *testing.T, c *cluster) {
				h := c.mount("h")
				f := h.open("log", appending)
				name, value, _ := strings.Cut(setting, "=")
				if value != "durable" {
					h.set(f, name, value)
				}
				must(t, f.write("first\n"))
				want := "first\n"
				for i, write := range []func(string) error{f.write, f.start, f.write, f.start} {
					line := h.line(c.serving()[0])
					line.deaf.Store(true)
					line.mute.Store(i >= 2)
					text := fmt.Sprint(i, " ends\nand ", i, " goes on")
					began := time.Now()
					must(t, write(text))
					if took := time.Since(began); took > 3500*time.Millisecond {
						t.Errorf("the write took %v", took)
					}
					want += text
					time.Sleep(2 * time.Second)
				}
				must(t, f.Close(t.Context()))
				h.wantText("log", want)
				if nodes := c.serving(); len(nodes) > 0 {
					t.Errorf("%v still have handles open", nodes)
				}
			})
		})
	}
}

func TestANameIsMadeAndRemovedOnceThoughTheAnswerIsLost(t *testing.T) {
	run(t, 1, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		h.line("n1").deaf.Store(true)
		flags := vfs.OpenFlags{Write: true, Exclusive: true}
		f, err := h.OpenOrCreate(vfs.WithAttempt(t.Context(), vfs.Attempt{Token: 7}), root, nodetest.At("log"), 0o644, flags)
		must(t, err)
		must(t, f.Close(t.Context()))
		h.line("n1").deaf.Store(true)
		must(t, h.Remove(vfs.WithAttempt(t.Context(), vfs.Attempt{Subject: f.Opened().ID}), root, meta.Root, "log"))
	})
}

func TestALockOutlivesTheConnectionThatTookIt(t *testing.T) {
	onAnyNode(t, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		holder := h.open("log", appending)
		must(t, holder.lock())
		node := c.serving()[0]
		rival := c.mount("other").open("log", reading)
		h.line(node).Close()
		for range 15 {
			nodetest.MustFail(t, rival.lock(), errcode.Conflict)
			time.Sleep(time.Second)
		}
		must(t, holder.write("still locked"))
		must(t, holder.Close(t.Context()))
		must(t, rival.lock())
	})
}

func TestAHostThatVanishesGivesUpItsHandlesAndIsToldWhenItComesBack(t *testing.T) {
	onAnyNode(t, func(t *testing.T, c *cluster) {
		h, other := c.mount("h"), c.mount("other")
		holder, plain := h.open("locked", appending), h.open("plain", appending)
		must(t, holder.lock())
		rival := other.open("locked", appending)
		h.isolate(c.names...)
		began := time.Now()
		must(t, rival.SetLock(t.Context(), t.Context(), vfs.Lock{Owner: 1, Type: vfs.Exclusive}))
		if took := time.Since(began); took < 9*time.Second || took > 11*time.Second {
			t.Errorf("the lock was given up after %v", took)
		}
		must(t, rival.Close(t.Context()))
		if nodes := c.serving(); len(nodes) > 0 || other.get(plain, "state") != "open" {
			t.Fatalf("%v still have handles open, or the log has closed", nodes)
		}

		h.rejoin()
		must(t, plain.write("back"))
		nodetest.MustFail(t, holder.write("fenced"), errcode.LockLost)
		wantMention(t, h.get(holder, "error"), "take the lock again")
		other.wantText("locked", "")
	})
}

func TestAFollowerGoesOnThroughAFailoverAndCanBeInterrupted(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		other, h := c.mount("other"), c.mount("h")
		writer := other.open("log", appending)
		must(t, writer.write("one"))
		follower := h.open("log@follow", reading)
		var offset uint64
		read := func(waiting context.Context) (string, error) {
			p := make([]byte, 64<<10)
			n, err := follower.ReadAt(t.Context(), waiting, p, offset)
			offset += uint64(n)
			return string(p[:n]), err
		}
		wantRead := func(want string) {
			if got, err := read(t.Context()); got != want || err != nil {
				t.Errorf("read %d bytes (%v), and want %d", len(got), err, len(want))
			}
		}
		wantRead("one")
		waiting, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, interrupt) // That is longer than the write timeout, which must not end the wait.
		_, err := read(waiting)
		nodetest.MustFail(t, err, errcode.Interrupted)

		long := strings.Repeat("two", 10000)
		var following sync.WaitGroup
		following.Go(func() { wantRead(long) })
		synctest.Wait()
		h.line("n1").deaf.Store(true)
		must(t, writer.write(long))
		following.Wait()
	})
}

func TestANodeThatStopsOnPurposeCostsNoErrorAndNoWait(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		pipelined, lines := h.open("pipelined", appending), h.open("lines", appending)
		h.set(pipelined, "ack", "pipelined")
		h.set(lines, "framing", "lines")
		must(t, lines.Close(t.Context()))
		lines = h.open("lines", appending)
		must(t, pipelined.lock())
		long := strings.Repeat("x", 100<<10) // A line of this length is not kept in the handle's state.
		must(t, lines.write(long))
		began := time.Now()
		var stopping sync.WaitGroup
		for i := range 200 {
			if i == 20 {
				stopping.Go(func() { c.stop("n1") })
			}
			must(t, pipelined.start("x"))
		}
		stopping.Wait()
		must(t, lines.write("\n"))
		must(t, pipelined.Close(t.Context()))
		if took := time.Since(began); took > time.Second {
			t.Errorf("the move took %v", took)
		}
		h.wantText("pipelined", strings.Repeat("x", 200))
		h.wantText("lines", long+"\n")
	})
}

func TestANodeWithoutAQuorumIsLeftAndWhatItHadInMemoryIsReported(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		durable, pipelined := h.open("durable", appending), h.open("pipelined", appending)
		h.set(pipelined, "ack", "pipelined")
		must(t, errors.Join(durable.lock(), pipelined.write("kept "), pipelined.Sync(t.Context())))
		c.plugs["n1"].pull()
		must(t, pipelined.write("lost "))
		began := time.Now()
		must(t, durable.start("once"))
		if took := time.Since(began); took > 2500*time.Millisecond {
			t.Errorf("the write took %v", took)
		}
		nodetest.MustFail(t, pipelined.write("refused "), errcode.Unavailable)
		must(t, pipelined.write("later"))
		must(t, pipelined.Close(t.Context()))
		h.wantText("durable", "once")
		h.wantText("pipelined", "kept later")
	})
}

func TestWritersMoveToTheLeaderWithTheirLocks(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		var files []*file
		for _, node := range c.names {
			h := c.mount("at " + node)
			h.isolate(slices.DeleteFunc(slices.Clone(c.names), func(other string) bool { return other == node })...)
			time.Sleep(5 * time.Second)
			files = append(files, h.open("log", appending))
			must(t, files[len(files)-1].SetLock(t.Context(), nil, vfs.Lock{Owner: 1, Type: vfs.Shared}))
			h.rejoin()
		}
		if nodes := c.serving(); len(nodes) != 3 {
			t.Fatalf("the writers begin on %v", nodes)
		}
		for range 50 {
			for _, f := range files {
				must(t, f.start("x"))
			}
			time.Sleep(100 * time.Millisecond)
		}
		h := c.mount("reader")
		if nodes, leader := c.serving(), h.get(files[0], "leader"); !slices.Equal(nodes, []string{leader}) {
			t.Errorf("the writers are on %v, and the leader is %s", nodes, leader)
		}
		h.wantText("log", strings.Repeat("x", 150))
	})
}

func TestACallWaitsForTheWriteTimeoutAndThenSaysWhy(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		h := c.mount("h", func(config *remote.Config) { config.WriteTimeout = 45 * time.Second })
		f := h.open("log", appending)
		c.stop("n2")
		c.stop("n3")
		began := time.Now()
		nodetest.MustFail(t, f.start("x"), errcode.Unavailable)
		if took := time.Since(began); took < 45*time.Second || took > 46*time.Second {
			t.Errorf("the write failed after %v", took)
		}
		wantMention(t, h.get(f, "error"), "quorum")
		wantMention(t, h.Ready(), "quorum")

		began = time.Now()
		must(t, errors.Join(f.Sync(t.Context()), f.Flush(t.Context(), 1)))
		if took := time.Since(began); took > 0 {
			t.Errorf("with nothing to commit, fsync and close took %v", took)
		}
	})
}

func TestANewDaemonResumesAHandleAndTheOldOneIsGivenUp(t *testing.T) {
	run(t, 3, func(t *testing.T, c *cluster) {
		old := c.mount("h")
		f := old.open("log", appending)
		var state vfs.HandleState
		f.Track(func(saved vfs.HandleState) { state = saved })
		must(t, f.lock())
		unanswered := f.next("once")
		must(t, f.Write(t.Context(), unanswered))
		old.Close()

		h := c.mount("h")
		var err error
		f.Handle, err = h.Resume(t.Context(), state)
		must(t, err)
		unanswered.Retry = true
		must(t, f.Write(t.Context(), unanswered))
		synctest.Wait()
		must(t, f.write(" and locked"))
		must(t, f.Close(t.Context()))
		h.wantText("log", "once and locked")
		must(t, h.Remove(t.Context(), root, meta.Root, "log"))
	})
}
