package reader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

func open(t *testing.T, n *nodetest.Node, log tlog.ID, options string) *reader.Reader {
	t.Helper()
	v, err := view.Parse(options, n.Host.Now())
	nodetest.Must(t, err)
	cursor, err := n.Fetcher.Open(t.Context(), meta.System, log, false)
	nodetest.Must(t, err)
	r, err := reader.New(t.Context(), cursor, v, n.Host.Now)
	nodetest.Must(t, err)
	return r
}

func wantNext(t *testing.T, r *reader.Reader, want string) {
	t.Helper()
	record, err := r.Next(t.Context())
	if err != nil || string(record.Data) != want {
		t.Fatalf("got %q and %v, and want %q", record.Data, err, want)
	}
}

// wantBytes reads at random offsets, some of them beyond the end.
func wantBytes(t *testing.T, name, want string, readAt func(p []byte, offset uint64) (int, error)) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		p, offset := make([]byte, 1+random.IntN(9000)), random.IntN(len(want)*5/4)
		n, err := readAt(p, uint64(offset))
		rest := want[min(offset, len(want)):]
		if !errors.Is(err, io.EOF) {
			nodetest.Must(t, err)
		}
		if !strings.HasPrefix(rest, string(p[:n])) || n < len(rest) && (n == 0 || err != nil) {
			t.Fatalf("%s: at %d of %d, got %d bytes and %v, or the wrong bytes", name, offset, len(want), n, err)
		}
	}
}

func TestFilesAndStreamsGiveTheRightBytesAtAnyOffset(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		records := make([]string, 60)
		for i := range records {
			records[i] = strings.Repeat(fmt.Sprint(i, " "), 1+37*i)
		}
		log := n.Create("a", records...)
		all := strings.Join(records, "")
		var json []byte
		for r := open(t, n, log, "record=5"); r.Position().Record < 60; {
			record, err := r.Next(t.Context())
			nodetest.Must(t, err)
			json = new(view.JSON).Append(json, record)
		}
		for options, want := range map[string]string{
			"record=0": all, "offset=1001": all[1001:], "record=5,before=55": strings.Join(records[5:55], ""), "record=5,json": string(json),
		} {
			stream := reader.NewStream(open(t, n, log, options))
			wantBytes(t, options, want, func(p []byte, offset uint64) (int, error) { return stream.ReadAt(t.Context(), t.Context(), p, offset) })
		}
		cursor, err := n.Fetcher.Open(t.Context(), meta.System, log, false)
		nodetest.Must(t, err)
		file := reader.NewFile(cursor)
		wantBytes(t, "the file", all, func(p []byte, offset uint64) (int, error) { return file.ReadAt(t.Context(), p, offset) })
	})
}

func TestAChildMovesItsParentOnlyWhenItCommits(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		parent := open(t, n, n.Create("a", "0", "1", "2", "3"), "record=0")
		child, err := parent.Child()
		nodetest.Must(t, err)
		for _, want := range []string{"0", "1", "2"} {
			wantNext(t, child, want)
		}
		wantNext(t, parent, "0")
		child.Commit()
		wantNext(t, parent, "3")
		nodetest.Must(t, parent.Back(t.Context()))
		wantNext(t, parent, "3")
	})
}

func TestAFollowerWaitsUntilARecordItsCallerOrItsUntil(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "old")
		r := open(t, n, log, "end,follow,until="+n.Host.Now().Add(time.Minute).Format(time.RFC3339))
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		nodetest.MustFail(t, r.AwaitIfFollowing(impatient), errcode.Interrupted)
		time.AfterFunc(10*time.Second, func() { n.Append(log, "new") })
		nodetest.Must(t, r.AwaitIfFollowing(t.Context()))
		wantNext(t, r, "new")
		if err := r.AwaitIfFollowing(t.Context()); !errors.Is(err, io.EOF) {
			t.Errorf("the wait past until ended with %v", err)
		}
	})
}

func TestAStreamThatIsReadSlowlyIsNotIdle(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "0123456789")
		n.Set(log, "retain.idle-reader", "5s")
		stream := reader.NewStream(open(t, n, log, "record=0"))
		nodetest.Must(t, n.Remove("a"))
		for offset := range uint64(10) { // All of these come from one chunk.
			_, err := stream.ReadAt(t.Context(), t.Context(), make([]byte, 1), offset)
			nodetest.Must(t, err)
			time.Sleep(2 * time.Second)
		}
		if !n.HasReplica(log) {
			t.Error("the log was purged under its reader")
		}
	})
}

func TestAnEmptyReadOfAStreamDoesNothing(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		stream := reader.NewStream(open(t, n, n.Create("a", "x"), "record=0"))
		if got, err := stream.ReadAt(t.Context(), t.Context(), nil, 1<<20); got != 0 || err != nil {
			t.Errorf("got %d bytes and %v", got, err)
		}
	})
}
