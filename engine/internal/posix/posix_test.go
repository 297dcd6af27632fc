package posix_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

var (
	reading   = vfs.OpenFlags{Read: true}
	writing   = vfs.OpenFlags{Write: true}
	appending = vfs.OpenFlags{Write: true, Append: true}
)

// file is an open file, with the offset that the kernel would keep for it.
type file struct {
	vfs.Handle
	t      *testing.T
	uid    uint32
	append bool
	offset uint64
}

func open(t *testing.T, n *nodetest.Node, c meta.Caller, name string, flags vfs.OpenFlags) *file {
	t.Helper()
	found, err := n.FileSystem.Lookup(t.Context(), c, meta.Root, name)
	nodetest.Must(t, err)
	h, err := n.FileSystem.Open(t.Context(), c, found.Ref, nodetest.At(name), flags)
	nodetest.Must(t, err)
	return &file{Handle: h, t: t, uid: c.UID, append: flags.Append}
}

func (f *file) try(data string) error {
	err := f.Write(f.t.Context(), vfs.Write{Data: []byte(data), Append: f.append, Offset: f.offset, UID: f.uid})
	if err == nil {
		f.offset += uint64(len(data))
	}
	return err
}

func (f *file) write(data ...string) {
	f.t.Helper()
	for _, one := range data {
		nodetest.Must(f.t, f.try(one))
	}
}

func (f *file) readAll() string {
	f.t.Helper()
	var all strings.Builder
	for p := make([]byte, 5); ; {
		n, err := f.ReadAt(f.t.Context(), f.t.Context(), p, uint64(all.Len()))
		all.Write(p[:n])
		if errors.Is(err, io.EOF) {
			return all.String()
		}
		nodetest.Must(f.t, err)
	}
}

func TestAWriteThatContinuesItsHandleIsAnAppendAndNoOtherIs(t *testing.T) {
	for _, framing := range []string{"write", "lines"} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			log := n.Create("a")
			n.Set(log, "framing", framing)
			first, second := open(t, n, meta.System, "a", writing), open(t, n, meta.System, "a", writing)
			first.write("1\n")
			second.write("2\n")
			first.write("3\n")
			late := open(t, n, meta.System, "a", writing)
			for _, f := range []*file{late, {Handle: first.Handle, t: t}} {
				for _, f.offset = range []uint64{0, 2, 7} {
					nodetest.MustFail(t, f.try("overwrite or hole\n"), errcode.NotAtEnd)
				}
			}
			n.Set(log, "rotate", "a.1")
			late.offset = 2
			nodetest.MustFail(t, late.try("overwrite\n"), errcode.Closed)
			late.offset = 6
			late.write("4\n", "5\n")
			first.write("6\n")
			n.WantRecords(log, "1\n", "2\n", "3\n")
			n.WantRecords(n.Lookup("a"), "4\n", "5\n", "6\n")
		})
	}
}

func TestAWriterFollowsItsNameWithEveryRecordOnceAndInOrder(t *testing.T) {
	for _, ack := range []string{"durable", "pipelined"} {
		nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
			n := nodes[0]
			n.Set(n.Create("a"), "ack", ack)
			f := open(t, nodes[1], meta.System, "a", writing)
			records := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
			for range 3 {
				nodetest.Must(t, n.Rename("a", "old"))
				log := n.Create("a")
				n.Set(log, "ack", ack)
				nodetest.Must(t, n.Remove("old"))
				f.write(records...)
				nodetest.Must(t, f.Sync(t.Context()))
				n.WantRecords(log, records...)
				nodetest.MustFail(t, n.Remove("a"), errcode.Busy)
			}
			nodetest.Must(t, f.Close(t.Context()))
			nodetest.Must(t, n.Remove("a"))
		})
	}
}

func TestAWriterFollowsItsNameOnlyWhereItMayWrite(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		user := meta.Caller{UID: 7, GID: 7}
		n.Chmod(n.Create("a"), 0o666)
		own, inherited := open(t, n, user, "a", appending), open(t, n, meta.System, "a", appending)
		inherited.uid = user.UID
		nodetest.Must(t, n.Rename("a", "old"))
		nodetest.Must(t, n.Remove("old"))
		nodetest.MustFail(t, own.try("no log"), errcode.Deleted)

		log := n.Create("a")
		nodetest.MustFail(t, own.try("forbidden"), errcode.Denied)
		nodetest.MustFail(t, inherited.try("forbidden"), errcode.Denied)
		if reason := n.Refusals.Reason(log, user.UID); !strings.Contains(reason, "permission denied") {
			t.Errorf("the user is told %q", reason)
		}
		n.Chmod(log, 0o666)
		own.write("own")
		inherited.write("inherited")
		n.WantRecords(log, "own", "inherited")
	})
}

func TestFramingChangesUnderOpenWritersAndJoinsNoLines(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a")
		f, other := open(t, nodes[1], meta.System, "a", appending), open(t, nodes[2], meta.System, "a", appending)
		f.write("1\n2\n")
		n.Set(log, "framing", "lines")
		f.write("3\n4", "\nsame ")
		nodetest.Must(t, f.Sync(t.Context()))
		f.write("line\ncut")
		nodetest.Must(t, f.Sync(t.Context()))
		other.write("other\n")
		f.write("held")
		n.Set(log, "framing", "write")
		f.write("5\n6\n")
		n.WantRecords(log, "1\n2\n", "3\n", "4\n", "same ", "line\n", "cut", "\n", "other\n", "held", "5\n6\n")
	})
}

func TestAnOpenThatComesAfterARemovalFindsWhatHasTheNameNow(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		stale := vfs.Ref{ID: n.Create("a", "old")}
		early := open(t, n, meta.System, "a", reading)
		nodetest.Must(t, n.Remove("a"))
		_, err := n.FileSystem.Open(t.Context(), meta.System, stale, nodetest.At("a"), reading)
		nodetest.MustFail(t, err, errcode.NotFound)
		n.Create("a", "new")
		h, err := n.FileSystem.Open(t.Context(), meta.System, stale, nodetest.At("a"), reading)
		nodetest.Must(t, err)
		if got := early.readAll() + (&file{Handle: h, t: t}).readAll(); got != "oldnew" {
			t.Errorf("the two readers got %q", got)
		}
	})
}

func TestAViewHasItsTrueSizeOrMoreThanItHolds(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "zero\n", "one\n", "\xff\x00\n", "three\n")
		n.Set(log, "pointer.p", "2")
		for _, options := range strings.Fields("record=1 record=9 offset=7 offset=7,before=1 offset=7,before=3 record=3,before=1 pointer=p end json json,record=1,before=3 json,offset=7 since=1h until=1h local") {
			found, err := n.FileSystem.Lookup(t.Context(), meta.System, meta.Root, "a@"+options)
			nodetest.Must(t, err)
			info, err := n.FileSystem.Stat(t.Context(), found.Ref)
			nodetest.Must(t, err)
			got := open(t, n, meta.System, "a@"+options, reading).readAll()
			if !found.Ref.View.Sized || found.Size() != uint64(len(got)) || info.Size() != found.Size() {
				t.Errorf("%s holds %q, and its sizes are %d and %d", options, got, found.Size(), info.Size())
			}
		}
		wantStream := func(c meta.Caller, name string, log tlog.ID) {
			found, err := n.FileSystem.Lookup(t.Context(), c, meta.Root, name)
			nodetest.Must(t, err)
			if found.Ref.View.Sized || found.Size() <= n.State(log).Size() {
				t.Errorf("%s shows user %d the size %d", name, c.UID, found.Size())
			}
		}
		wantStream(meta.System, "a@follow", log)
		n.Chmod(log, 0o600)
		wantStream(meta.Caller{UID: 7, GID: 7}, "a@record=1", log)
	})
}

func TestAnIdleWriterFollowsItsNameWhenTheSuccessorOfItsLogIsDeleted(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a")
		f := open(t, n, meta.System, "a", appending)
		n.Set(log, "rotate", "a.1")
		nodetest.Must(t, n.Rename("a", "old"))
		nodetest.Must(t, n.Remove("old"))
		next := n.Create("a")
		f.write("x")
		n.WantRecords(next, "x")
	})
}
