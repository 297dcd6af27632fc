package posix_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// kept is a handle whose state is kept as a mount would keep it.
type kept struct {
	vfs.Handle
	t     *testing.T
	state vfs.HandleState
}

func keep(t *testing.T, h vfs.Handle) *kept {
	k := &kept{Handle: h, t: t}
	h.Track(func(state vfs.HandleState) { k.state = state })
	return k
}

func (k *kept) saved() vfs.HandleState {
	state := k.state
	state.Progress = k.Progress()
	return state
}

func resume(t *testing.T, n *nodetest.Node, state vfs.HandleState) *kept {
	t.Helper()
	h, err := n.FileSystem.Resume(t.Context(), state)
	nodetest.Must(t, err)
	return keep(t, h)
}

func (k *kept) try(sequence uint64, data string, retry bool) error {
	return k.Write(k.t.Context(), vfs.Write{Data: []byte(data), Append: true, Process: 9, Tag: vfs.Tag{Slot: 7, Sequence: sequence}, Retry: retry})
}

func TestARetriedWriteIsAppendedOnceWhicheverAttemptComesFirst(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("log")
		first := keep(t, open(t, nodes[0], meta.System, "log", appending).Handle)
		before := first.saved()
		nodetest.Must(t, first.try(1, "a", false))

		second := resume(t, nodes[1], before)
		nodetest.Must(t, second.try(1, "a", true))
		nodetest.Must(t, second.try(2, "b", true))
		nodetest.MustFail(t, first.try(2, "b", false), errcode.Unavailable)
		nodetest.Must(t, second.try(3, "c", false))
		nodes[2].WantRecords(log, "a", "b", "c")
	})
}

func TestALateWriteDoesNotFailThoseThatShareItsBatch(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("log")
		stale := keep(t, open(t, nodes[0], meta.System, "log", appending).Handle)
		nodetest.Must(t, resume(t, nodes[1], stale.saved()).try(1, "once", true))
		outcomes := map[string]chan error{}
		for i, data := range []string{"a", "b", "once", "c"} {
			h, tag := open(t, nodes[0], meta.System, "log", appending).Handle, vfs.Tag{Slot: uint64(100 + i), Sequence: 1}
			if data == "once" {
				h, tag.Slot = stale, 7
			}
			outcome := make(chan error, 1)
			outcomes[data] = outcome
			defer func() { nodetest.Must(t, h.Close(t.Context())) }()
			go h.StartWrite(vfs.Write{Data: []byte(data), Append: true, Tag: tag}, func() {}, func(err error) { outcome <- err })
		}
		for data, outcome := range outcomes {
			if err := <-outcome; (err != nil) != (data == "once") {
				t.Errorf("%s: %v", data, err)
			}
		}
		if records := nodes[2].Records(log); len(records) != 4 {
			t.Errorf("the log has %q", records)
		}
	})
}

func TestAWriteThatWasGivenUpDoesNotFollowTheNextInOneBatch(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("log")
		h := keep(t, open(t, nodes[0], meta.System, "log", appending).Handle)
		nodetest.Must(t, h.try(1, "a", false))
		// Slow disks keep one batch in flight, so the writes behind it share the next.
		for _, n := range nodes {
			n.Disk.BeforeSync(func() error { time.Sleep(20 * time.Millisecond); return nil })
		}
		outcomes := map[string]chan error{}
		for _, w := range []struct {
			sequence uint64
			data     string
		}{{2, "b"}, {4, "c"}, {3, "late"}} {
			outcome := make(chan error, 1)
			outcomes[w.data] = outcome
			go func() { outcome <- h.try(w.sequence, w.data, false) }()
			time.Sleep(time.Millisecond)
		}
		nodetest.Must(t, errors.Join(<-outcomes["b"], <-outcomes["c"]))
		nodetest.MustFail(t, <-outcomes["late"], errcode.Unavailable)
		nodes[0].WantRecords(log, "a", "b", "c")
	})
}

func TestAWriteThatWasGivenUpDoesNotFollowAFlush(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("log")
		n.Set(log, "framing", "lines")
		h := keep(t, open(t, n, meta.System, "log", appending).Handle)
		nodetest.Must(t, h.try(1, "begun", false))
		givenUp, cancel := context.WithCancel(t.Context())
		cancel()
		nodetest.Must(t, h.Flush(t.Context(), 9))
		late := vfs.Write{Data: []byte("late"), Append: true, Process: 9, Tag: vfs.Tag{Slot: 7, Sequence: 2}, Remote: true}
		nodetest.MustFail(t, h.Write(givenUp, late), errcode.Unavailable)
		nodetest.Must(t, h.Sync(t.Context()))
		n.WantRecords(log, "begun")
	})
}

func TestARetryIsRecognisedAfterRotations(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		n.Create("log")
		first := keep(t, open(t, n, meta.System, "log", appending).Handle)
		before := first.saved()
		n.Set(n.Lookup("log"), "rotate", "log.1")
		nodetest.Must(t, first.try(1, "a", false))
		n.Set(n.Lookup("log"), "rotate", "log.2")

		second := resume(t, n, before)
		nodetest.Must(t, second.try(1, "a", true))
		nodetest.Must(t, second.try(2, "b", false))
		n.WantRecords(n.Lookup("log.2"), "a")
		n.WantRecords(n.Lookup("log"), "b")

		nodetest.Must(t, n.Remove("log.2"))
		nodetest.MustFail(t, resume(t, n, before).try(3, "c", true), errcode.Unavailable)
	})
}

func TestALateFirstAttemptIsRecognisedAfterRotations(t *testing.T) {
	// With no timeout a write has no age, and counts as late.
	waitForEver := func(c *node.Config) { c.WriteTimeout = 0 }
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		n.Create("log")
		first := keep(t, open(t, n, meta.System, "log", appending).Handle)
		n.Set(n.Lookup("log"), "rotate", "log.1")
		nodetest.Must(t, resume(t, n, first.saved()).try(1, "a", true))
		n.Set(n.Lookup("log"), "rotate", "log.2")

		nodetest.MustFail(t, first.try(1, "a", false), errcode.Unavailable)
		nodetest.Must(t, first.try(2, "b", false))
		n.WantRecords(n.Lookup("log.2"), "a")
		n.WantRecords(n.Lookup("log"), "b")
	}, waitForEver)
}

func TestARetryOnAClosedLogDoesNotRuleOutTheFirstAttempt(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("log")
		first := keep(t, open(t, n, meta.System, "log", appending).Handle)
		second := resume(t, n, first.saved())
		nodetest.Must(t, n.Attrs.CloseLog(t.Context(), meta.System, log))
		nodetest.MustFail(t, second.try(1, "late", true), errcode.Unavailable)
		n.Set(log, "rotate", "log.1")
		nodetest.Must(t, first.try(1, "late", false))
		n.WantRecords(n.Lookup("log"), "late")
	})
}

func TestALateRemoteWriteDoesNotPassOverTheLogThatHadItsRetry(t *testing.T) {
	for _, rotates := range []bool{true, false} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			n.Create("log")
			first := keep(t, open(t, n, meta.System, "log", appending).Handle)
			second := resume(t, n, first.saved())
			nodetest.Must(t, second.try(1, "once", true))
			if rotates {
				n.Set(n.Lookup("log"), "rotate", "old")
			} else {
				nodetest.Must(t, n.Rename("log", "old"))
				n.Create("log")
			}
			old := n.Lookup("old")
			nodetest.Must(t, n.Remove("old"))
			nodetest.Eventually(t, "the log is purged", func() bool { return !n.HasReplica(old) })

			late := vfs.Write{Data: []byte("once"), Append: true, Tag: vfs.Tag{Slot: 7, Sequence: 1}, Remote: true}
			if err := first.Write(t.Context(), late); !errors.Is(err, vfs.ErrSendAgain) {
				t.Errorf("the late write gave %v", err)
			}
			late.Data, late.Tag.Sequence = []byte("next"), 2
			nodetest.Must(t, first.Write(t.Context(), late))
			n.WantRecords(n.Lookup("log"), "next")
		})
	}
}

func TestAnUnfinishedLineOutlivesItsHandle(t *testing.T) {
	for _, stateIncludesWrite := range []bool{false, true} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			log := n.Create("log")
			n.Set(log, "framing", "lines")
			first := keep(t, open(t, n, meta.System, "log", appending).Handle)
			nodetest.Must(t, first.try(1, "one\ntw", false))
			state := first.saved()
			nodetest.Must(t, first.try(2, "o\nthr", false))
			if stateIncludesWrite {
				state = first.saved()
			}
			first.Abandon(t.Context())

			state.LastWrite = 2
			second := resume(t, n, state)
			nodetest.Must(t, second.try(2, "o\nthr", true))
			nodetest.Must(t, second.try(3, "ee\nfour", false))
			nodetest.Must(t, second.Close(t.Context()))
			n.WantRecords(log, "one\n", "two\n", "three\n", "four")
		})
	}
}

func TestAHandleThatIsResumedOnADeletedLogKeepsItsLinesWhole(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		n.Set(meta.Root, "framing", "lines")
		n.Create("log")
		first := keep(t, open(t, n, meta.System, "log", appending).Handle)
		nodetest.Must(t, first.try(1, "on", false))
		first.Abandon(t.Context())
		nodetest.Must(t, n.Rename("log", "log.1"))
		nodetest.Must(t, n.Remove("log.1"))
		log := n.Create("log")

		nodetest.Must(t, resume(t, n, first.saved()).try(2, "e\ntw", false))
		n.WantRecords(log, "one\n")
	})
}

func TestALineIsNotBegunAgainAfterAWriteThatWasGivenUp(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("log")
		n.Set(log, "framing", "lines")
		first := keep(t, open(t, n, meta.System, "log", appending).Handle)
		nodetest.Must(t, first.try(1, "on", false))
		state := first.saved()
		state.LastWrite = 2
		nodetest.Must(t, first.try(2, "e\n", false))

		nodetest.MustFail(t, resume(t, n, state).Close(t.Context()), errcode.Unavailable)
		second := resume(t, n, state)
		nodetest.MustFail(t, second.try(3, "two\n", false), errcode.Unavailable)
		nodetest.Must(t, second.try(4, "two\n", false))
		n.WantRecords(log, "one\n", "two\n")
	})
}

func TestWhatWasOnlyInMemoryIsReportedOnce(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("log")
		n.Set(log, "ack", "pipelined")
		first := keep(t, open(t, n, meta.System, "log", appending).Handle)
		nodetest.Must(t, first.try(1, "a", false))
		nodetest.Must(t, first.Sync(t.Context()))
		state := first.saved()

		state.Progress.Pipelined = 1
		nodetest.Must(t, resume(t, n, state).Sync(t.Context()))
		state.Progress.Pipelined = 2
		second := resume(t, n, state)
		third := resume(t, n, second.saved())
		nodetest.MustFail(t, third.try(3, "c", false), errcode.Unavailable)
		nodetest.Must(t, resume(t, n, third.saved()).Sync(t.Context()))

		n.Set(n.Create("lines"), "framing", "lines")
		long := keep(t, open(t, n, meta.System, "lines", appending).Handle)
		nodetest.Must(t, long.try(1, strings.Repeat("x", 100_000), false))
		nodetest.MustFail(t, resume(t, n, long.saved()).try(2, "\n", false), errcode.Unavailable)
	})
}

func TestALockIsResumedUnlessItHasLapsed(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		ctx, exclusive := t.Context(), vfs.Lock{Owner: 1, Type: vfs.Exclusive}
		log := nodes[0].Create("log")
		first := keep(t, open(t, nodes[0], meta.System, "log", appending).Handle)
		nodetest.Must(t, first.SetLock(ctx, nil, exclusive))
		second := resume(t, nodes[1], first.saved())
		first.Abandon(ctx)
		rival := open(t, nodes[2], meta.System, "log", appending)
		nodetest.MustFail(t, rival.SetLock(ctx, nil, exclusive), errcode.Conflict)
		nodetest.Must(t, second.try(1, "a", false))

		state := second.saved()
		second.Abandon(ctx)
		nodetest.Must(t, rival.SetLock(ctx, nil, exclusive))
		third := resume(t, nodes[0], state)
		nodetest.MustFail(t, third.try(2, "b", false), errcode.LockLost)
		nodetest.MustFail(t, third.Flush(ctx, 9), errcode.LockLost)
		nodes[0].WantRecords(log, "a")
	})
}

func TestAViewIsResumedAtAnyByte(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("log", "one\n", "two\n")
		time.Sleep(time.Second)
		n.Append(log, "three\n", "four\n")
		for _, name := range []string{"log", "log@record=1", "log@offset=5", "log@json", "log@json,record=1,before=3"} {
			want := open(t, n, meta.System, name, reading).readAll()
			h, got := keep(t, open(t, n, meta.System, name, reading).Handle), ""
			for p := make([]byte, 3); ; {
				_, _ = h.ReadAt(t.Context(), t.Context(), p, uint64(len(got))) // The answer to this read is lost.
				state := h.saved()
				h.Abandon(t.Context())
				h = resume(t, n, state)
				count, err := h.ReadAt(t.Context(), t.Context(), p, uint64(len(got)))
				got += string(p[:count])
				if errors.Is(err, io.EOF) {
					break
				}
				nodetest.Must(t, err)
			}
			if got != want || want == "" {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	})
}

func TestAnUntrustedStateIsCheckedAsAnOpenIs(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		n.Chmod(n.Create("log", "secret"), 0o600)
		for _, flags := range []vfs.OpenFlags{reading, appending} {
			state := keep(t, open(t, n, meta.System, "log", flags).Handle).saved()
			state.Caller, state.Recheck = meta.Caller{UID: 4242, GID: 4242}, true
			_, err := n.FileSystem.Resume(t.Context(), state)
			nodetest.MustFail(t, err, errcode.Denied)
		}
	})
}

func TestARetriedChangeOfNamesTakesEffectOnce(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		f, at, c := n.FileSystem, nodetest.At, meta.System
		twice := func(attempt vfs.Attempt, between func(), call func(vfs.Attempt) error) {
			t.Helper()
			nodetest.Must(t, call(attempt))
			between()
			attempt.Retry = true
			nodetest.Must(t, call(attempt))
		}
		mkdir := func(a vfs.Attempt) error {
			_, err := f.Mkdir(vfs.WithAttempt(t.Context(), a), c, meta.Root, "dir", 0o755)
			return err
		}
		twice(vfs.Attempt{Token: 1}, func() {}, mkdir)
		nodetest.MustFail(t, mkdir(vfs.Attempt{Token: 2, Retry: true}), errcode.Exists)

		recreate := func() { n.Create("log") }
		twice(vfs.Attempt{Subject: n.Create("log")}, recreate, func(a vfs.Attempt) error {
			return f.Remove(vfs.WithAttempt(t.Context(), a), c, meta.Root, "log")
		})
		moved := n.Lookup("log")
		twice(vfs.Attempt{Subject: moved}, recreate, func(a vfs.Attempt) error {
			return f.Rename(vfs.WithAttempt(t.Context(), a), c, at("log"), at("log.1"), false)
		})
		if n.Lookup("log.1") != moved || n.Lookup("log") == moved {
			t.Error("the retry of a rename moved another log")
		}
		// A first attempt that is served late must leave the name's next file alone, and a file that was renamed has not been removed.
		late := vfs.WithAttempt(t.Context(), vfs.Attempt{Subject: moved})
		nodetest.MustFail(t, f.Remove(late, c, meta.Root, "log"), errcode.Deleted)
		nodetest.MustFail(t, f.Rename(late, c, at("log"), at("log.1"), false), errcode.Deleted)
		nodetest.MustFail(t, f.Remove(vfs.WithAttempt(t.Context(), vfs.Attempt{Subject: moved, Retry: true}), c, meta.Root, "log"), errcode.Deleted)
		current := vfs.Ref{ID: n.Lookup("log")}
		twice(vfs.Attempt{}, func() {}, func(a vfs.Attempt) error {
			return f.ChangeXattr(vfs.WithAttempt(t.Context(), a), c, current, meta.XattrChange{Name: "user.tlog.rotate", Value: "log.2"})
		})
	})
}
