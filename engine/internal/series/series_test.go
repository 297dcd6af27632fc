package series_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// build makes the logs a.0, a.1 and so on, and lastly a. Each gets the letters of one word as its records, a second after the one before.
func build(n *nodetest.Node, words ...string) (logs []tlog.ID) {
	log := n.Create("a")
	for i, word := range words {
		if i > 0 {
			n.Set(log, "rotate", fmt.Sprint("a.", i-1))
			log = n.Lookup("a")
		}
		time.Sleep(time.Second)
		n.Append(log, strings.Split(word, "")...)
		logs = append(logs, log)
	}
	return logs
}

func open(t *testing.T, n *nodetest.Node, c meta.Caller, log tlog.ID, options string) (*reader.Reader, error) {
	v, err := view.Parse(options, time.Now())
	nodetest.Must(t, err)
	cursor, err := n.Fetcher.Open(t.Context(), c, log, v.Local)
	if err != nil {
		return nil, err
	}
	source, err := reader.SourceFor(t.Context(), n.Series, c, cursor, &v)
	if err != nil {
		return nil, err
	}
	return reader.New(t.Context(), source, v, time.Now)
}

func read(t *testing.T, n *nodetest.Node, c meta.Caller, log tlog.ID, options string) (string, error) {
	r, err := open(t, n, c, log, options)
	if err != nil {
		return "", err
	}
	defer r.Close()
	var text []byte
	for {
		var record tlog.Record
		if err = r.AwaitIfFollowing(t.Context()); err == nil {
			record, err = r.Next(t.Context())
		}
		if errors.Is(err, io.EOF) {
			return string(text), nil
		}
		if err != nil {
			return string(text), err
		}
		text = append(text, record.Data...)
	}
}

func wantRead(t *testing.T, n *nodetest.Node, log tlog.ID, options, want string, wantErr error) {
	t.Helper()
	if got, err := read(t, n, meta.System, log, options); got != want || !errors.Is(err, wantErr) {
		t.Errorf("%s gives %q and %v, and should give %q and %v", options, got, err, want, wantErr)
	}
}

func move(t *testing.T, n *nodetest.Node, c meta.Caller, log tlog.ID, value string) error {
	return n.Attrs.ChangePointer(t.Context(), c, log, meta.XattrChange{Name: "p", Value: value})
}

func wantPointer(t *testing.T, n *nodetest.Node, log tlog.ID, want string) {
	t.Helper()
	if got, err := n.Attrs.GetXattr(t.Context(), meta.System, log, "user.tlog.pointer.p"); got != want || err != nil {
		t.Errorf("the pointer is at %q, and should be at %s: %v", got, want, err)
	}
}

func TestViews(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		logs := build(nodes[0], "", "abc", "", "de", "fg", "")
		time.Sleep(time.Second)
		for _, n := range nodes {
			for options, want := range map[string]string{
				"series": "abcdefg", "series,local": "abcdefg", "series,record=2": "cdefg", "series,record=3,before=6": "def", "series,record=9": "",
				"series,since=1h": "abcdefg", "series,since=3500ms": "defg", "series,until=2500ms": "abcde", "series,since=1s": "", "series,end": "",
				"since=1h": "",
			} {
				wantRead(t, n, logs[5], options, want, nil)
			}
			wantRead(t, n, logs[3], "series", "abcde", nil)
			wantRead(t, n, logs[3], "series,offset=1", "e", nil)
			wantRead(t, n, logs[3], "record=2", "", errcode.Trimmed)
		}
	})
}

func TestAGapIsAnError(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		logs := build(n, "ab", "cd", "", "ef", "gh", "ij")
		nodetest.Must(t, n.Remove("a.0"))
		nodetest.Must(t, n.Remove("a.2"))
		wantRead(t, n, logs[5], "series", "cdefghij", nil)
		wantRead(t, n, logs[5], "series,record=1", "", errcode.Trimmed)
		wantRead(t, n, logs[5], "series,since=1h", "", errcode.Trimmed)
		nodetest.Must(t, n.Remove("a.3"))
		wantRead(t, n, logs[5], "series", "cd", errcode.Trimmed)
		wantRead(t, n, logs[5], "series,before=4", "cd", nil)
		wantRead(t, n, logs[5], "series,record=6", "ghij", nil)
		nodetest.Must(t, move(t, n, meta.System, logs[5], "start"))
		wantPointer(t, n, logs[1], "6")

		nodetest.Must(t, move(t, n, meta.System, logs[5], "end"))
		n.Set(logs[5], "retain.age", "1s")
		nodetest.Eventually(t, "the newest log is trimmed", func() bool { return n.State(logs[5]).Size() == 0 })
		wantRead(t, n, logs[5], "series,record=6", "gh", errcode.Trimmed)
		nodetest.MustFail(t, move(t, n, meta.System, logs[5], "6"), errcode.Trimmed)

		nodetest.Must(t, n.Remove("a"))
		wantRead(t, n, logs[4], "series,record=6,follow", "gh", errcode.Trimmed)
	})
}

func TestAFollowerGoesOnThroughRotations(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		logs := build(n, "ab", "c")
		n.Set(logs[1], "pointer.p", "1")
		time.Sleep(time.Second) // A local view may be behind.
		var following sync.WaitGroup
		following.Go(func() { wantRead(t, nodes[1], logs[0], "series,follow", "abcdef", nil) })
		following.Go(func() { wantRead(t, nodes[2], logs[1], "pointer=p,follow,local", "bcdef", nil) })
		following.Go(func() { wantRead(t, nodes[2], logs[1], "follow", "c", nil) })
		for i, word := range []string{"d", "", "", "ef"} {
			time.Sleep(time.Duration(i%2+1) * 50 * time.Millisecond)
			n.Set(n.Lookup("a"), "rotate", fmt.Sprint("later.", i))
			n.Append(n.Lookup("a"), strings.Split(word, "")...)
		}
		n.Chmod(n.Lookup("a"), 0o444)
		following.Wait()
	})
}

func TestAPointerHoldsEveryLogThatItHasNotPassed(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		logs := build(n, "ab", "cd", "ef", "g")
		nodetest.Must(t, move(t, nodes[1], meta.System, logs[0], "1"))
		for _, log := range logs[:3] {
			n.Set(log, "retain.age", "1s")
			nodetest.MustFail(t, n.Series.CheckPassed(t.Context(), series.Part{ID: log, State: n.State(log)}), errcode.Busy)
		}
		time.Sleep(10 * time.Second)
		for _, name := range []string{"a.0", "a.2", "a"} {
			nodetest.MustFail(t, nodes[2].Remove(name), errcode.Busy)
		}
		wantRead(t, nodes[2], logs[3], "pointer=p", "bcdefg", nil)
		status, err := n.Reporter.Status(t.Context(), meta.System, logs[1])
		nodetest.Must(t, err)
		if want := []meta.PointerStatus{{Name: "p", Record: 1, Lag: 6, HeldBytes: 6}}; !slices.Equal(status.Pointers, want) {
			t.Errorf("the status has %v", status.Pointers)
		}

		nodetest.MustFail(t, move(t, n, meta.System, logs[3], "0:4"), errcode.Conflict)
		nodetest.Must(t, move(t, n, meta.System, logs[3], "1:4"))
		nodetest.Must(t, n.Remove("a.0"))
		nodetest.Eventually(t, "the log that it has passed is trimmed", func() bool { return n.State(logs[1]).Size() == 0 })
		nodetest.MustFail(t, move(t, n, meta.System, logs[3], "3"), errcode.Trimmed)
		nodetest.MustFail(t, move(t, n, meta.System, logs[3], "0"), errcode.Trimmed)
		wantRead(t, n, logs[3], "series", "efg", nil)
		wantPointer(t, n, logs[2], "4")
	})
}

func TestAnOlderLogKeepsThePointersOnceItsSuccessorsAreGone(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		logs := build(n, "ab", "cd", "e")
		n.Set(logs[2], "pointer.old", "end")
		nodetest.Must(t, n.Remove("a"))
		wantRead(t, n, logs[1], "pointer=old", "", errcode.Invalid)
		nodetest.Must(t, move(t, n, meta.System, logs[0], "start"))
		nodetest.MustFail(t, n.Remove("a.0"), errcode.Busy)
		wantRead(t, n, logs[1], "pointer=p", "abcd", nil)
	})
}

func TestAPointerIsNotSetInALogThatIsBeingDeleted(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		logs := build(n, "ab", "c")
		planned := &logstate.PointerMove{Name: "p", Deletions: n.State(logs[1]).Deletions}
		entry, _ := n.Catalog.Get(logs[0])
		intent, err := n.Router.ChangeCatalog(t.Context(), &catalog.Op{Remove: &catalog.Removal{Seen: entry.Seen()}})
		nodetest.Must(t, err)
		nodetest.Must(t, n.Series.ReleaseDeleted(t.Context(), series.Part{ID: logs[0], State: n.State(logs[0])}))
		if result, err := n.Router.ChangeLog(t.Context(), logs[1], &logstate.Op{Pointer: planned}); result != logstate.LookAgain {
			t.Fatalf("a move that was planned before the release was made: %v", err)
		}
		moved := make(chan error)
		go func() { moved <- move(t, nodes[1], meta.System, logs[1], "0") }()
		time.Sleep(time.Second)
		// The remover dies after the log's step, and the catalogue's leader finishes the deletion.
		_, err = n.Router.ChangeLog(t.Context(), logs[0], &logstate.Op{Intent: &logstate.IntentStep{ID: intent, Delete: true}})
		nodetest.Must(t, err)
		nodetest.MustFail(t, <-moved, errcode.Trimmed)
	})
}

func TestAnAbandonedRotationHandsOverAllTheSame(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a", "a")
		entry, _ := n.Catalog.Get(log)
		candidates, err := n.Nodes.Candidates(3)
		nodetest.Must(t, err)
		rotation := catalog.Rotation{Log: entry.Seen(), NewName: "a.0", Attrs: entry.Attrs, Nodes: candidates}
		intent, err := n.Router.ChangeCatalog(t.Context(), &catalog.Op{Rotate: &rotation})
		nodetest.Must(t, err)
		// These come between the intent and the step, and so after the successor has been named.
		_, err = n.Router.ChangeLog(t.Context(), log, &logstate.Op{Pointer: &logstate.PointerMove{Name: "p"}})
		nodetest.Must(t, err)
		_, err = n.Router.ChangeLog(t.Context(), log, &logstate.Op{Intent: &logstate.IntentStep{ID: intent, Rotate: true}})
		nodetest.Must(t, err)
		wantPointer(t, nodes[1], log, "0")
		nodes[2].Append(nodes[2].Lookup("a"), "b")
		wantRead(t, n, n.Lookup("a"), "pointer=p", "ab", nil)
		wantRead(t, n, n.Lookup("a"), "record=1", "b", nil)
	})
}

func TestEveryLogThatIsReachedIsChecked(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		logs := build(n, "ab", "cd", "ef")
		user := meta.Caller{UID: 7}
		wantDenied := func(c meta.Caller, log tlog.ID, options, want string) {
			t.Helper()
			if got, err := read(t, n, c, log, options); got != want || !errors.Is(err, errcode.Denied) {
				t.Errorf("%s gives %q and %v", options, got, err)
			}
		}
		n.Chmod(meta.Root, 0o755)
		n.Chmod(logs[1], 0o400)
		wantDenied(user, logs[2], "series", "ab")
		n.Chmod(logs[1], 0o444)

		dir, err := n.Tree.Mkdir(t.Context(), meta.System, meta.Root, "private", 0o700)
		nodetest.Must(t, err)
		nodetest.Must(t, n.Tree.Rename(t.Context(), meta.System, nodetest.At("a.1"), meta.Name{Dir: dir.ID, Name: "a.1"}, true))
		wantDenied(user, logs[2], "series", "ab")

		// Even root, if confined to the directory, reaches no log of the series outside it.
		confined := meta.Caller{Scope: &meta.Scope{Dir: dir.ID, Granted: dir.ID}}
		n.Set(logs[2], "pointer.p", "2")
		wantDenied(confined, logs[1], "series", "")
		wantDenied(confined, logs[1], "series,record=2,follow", "")
		wantDenied(confined, logs[1], "pointer=p", "")
		nodetest.MustFail(t, move(t, n, confined, logs[1], "3"), errcode.Denied)
		_, err = n.Attrs.GetXattr(t.Context(), confined, logs[1], "user.tlog.pointer.p")
		nodetest.MustFail(t, err, errcode.Denied)
		status, err := n.Reporter.Status(t.Context(), confined, logs[1])
		if err != nil || status.Series != nil || len(status.Pointers) > 0 {
			t.Errorf("the status is %+v: %v", status, err)
		}

		nodetest.Must(t, n.Tree.Rename(t.Context(), meta.System, nodetest.At("a"), meta.Name{Dir: dir.ID, Name: "a"}, true))
		nodetest.MustFail(t, move(t, n, confined, logs[2], "0"), errcode.Denied)
		nodetest.Must(t, move(t, n, confined, logs[2], "start"))
		wantPointer(t, n, logs[2], "2")
		status, err = n.Reporter.Status(t.Context(), confined, logs[2])
		if err != nil || status.Series.Logs != 2 || status.Series.Parts[0].Path != "a.1" {
			t.Errorf("the status has %+v: %v", status.Series, err)
		}
	})
}

// askedLogs notes the logs whose state is asked for, which is what opens one.
type askedLogs struct {
	fetcher.Router
	logs map[tlog.ID]bool
}

func (a *askedLogs) StateAtOpen(ctx context.Context, log tlog.ID) (*logstate.State, error) {
	a.logs[log] = true
	return a.Router.StateAtOpen(ctx, log)
}

func (a *askedLogs) LogState(ctx context.Context, log tlog.ID) (*logstate.State, error) {
	a.logs[log] = true
	return a.Router.LogState(ctx, log)
}

func TestALookupOpensOneLogAndAStatusIsShort(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		began := time.Now()
		logs := build(n, slices.Repeat([]string{"xyz"}, 100)...)
		newest := logs[99]
		asked := &askedLogs{n.Fetcher.Router, map[tlog.ID]bool{}}
		n.Fetcher.Router = asked
		for _, options := range []string{"series,record=120,before=122", "series,since=59500ms,before=122"} {
			clear(asked.logs)
			wantRead(t, n, newest, options, "xy", nil)
			if want := map[tlog.ID]bool{newest: true, logs[40]: true}; !maps.Equal(asked.logs, want) {
				t.Errorf("%s opens %v, and should open only the log that is named and %d", options, asked.logs, logs[40])
			}
		}

		status, err := n.Reporter.Status(t.Context(), meta.System, newest)
		nodetest.Must(t, err)
		s := status.Series
		if s.Logs != 100 || len(s.Parts) != 12 || s.Unlisted != 88 || s.Parts[11].ID != newest {
			t.Fatalf("the status has %+v", s)
		}
		for i, part := range s.Parts[:3] {
			at := began.Add(time.Duration(i+1) * time.Second)
			if part.Path != fmt.Sprint("a.", i) || part.FirstTime.Sub(at).Abs() > time.Second/2 || part.LastTime.Before(part.FirstTime) || part.Nodes[0] != "n1" {
				t.Errorf("log %d is %+v", i, part)
			}
		}
	})
}
