package status_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestAFollowerShowsWhatTheLeaderKnows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 3)
		log := nodes[0].Create("log", "a")
		nodetest.Must(t, nodes[2].Close())
		synctest.Wait() // The others notice that the links have closed.
		nodes[0].Append(log, "bcd")
		nodes[0].Set(log, "retain.records", "10")
		s, err := nodes[1].Reporter.Status(t.Context(), meta.System, log)
		nodetest.Must(t, err)
		if s.State != "open" || s.Next != 2 || s.Size != 4 || s.Settings["retain.records"] != "10" ||
			s.Leader != "n1" || !slices.Equal(s.Nodes, []string{"n1", "n2", "n3"}) || s.Segments != 1 || s.DiskBytes < 4 {
			t.Errorf("got %+v", s)
		}
		want := []meta.ReplicaStatus{{Node: "n1", Role: "leader", Up: true}, {Node: "n2", Role: "follower", Up: true}, {Node: "n3", Role: "follower", Lag: 1}}
		for i := range s.Replicas {
			s.Replicas[i].Lag = min(s.Replicas[i].Lag, 1) // It counts Raft entries, whose number is not fixed.
		}
		slices.SortFunc(s.Replicas, func(a, b meta.ReplicaStatus) int { return strings.Compare(a.Node, b.Node) })
		if !slices.Equal(s.Replicas, want) {
			t.Errorf("the replicas are %+v", s.Replicas)
		}
	})
}

func TestAStatusIsForThoseWhoMayReadAndARefusalForItsUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t)
		log := n.Create("log")
		user := meta.Caller{UID: 1000, GID: 1000}
		_ = n.Refusals.Note(log, user.UID, errcode.Invalid.New("the reason"))
		for want, caller := range map[string]meta.Caller{"the reason": user, "": meta.System} {
			if s, err := n.Reporter.Status(t.Context(), caller, log); err != nil || s.Error != want {
				t.Errorf("user %d got %+v, %v", caller.UID, s, err)
			}
		}
		nodetest.Must(t, n.Attrs.SetAttr(t.Context(), meta.System, log, meta.Change{Mode: new(uint32(0o600))}))
		if _, err := n.Reporter.Status(t.Context(), user, log); !errors.Is(err, errcode.Denied) {
			t.Errorf("a user who may not read got %v", err)
		}
	})
}

func TestAPointerHoldsOnlyWhatIsStillKept(t *testing.T) {
	at := func(record uint64) tlog.Position { return tlog.Position{Record: record, Offset: 10 * record} }
	state := &logstate.State{First: at(5), Next: at(9), Pointers: map[string]tlog.Position{"c": at(9), "a": at(2), "b": at(5)}}
	want := []meta.PointerStatus{
		{Name: "a", Record: 2, Lag: 7, HeldBytes: 40, Overtaken: true},
		{Name: "b", Record: 5, Lag: 4, HeldBytes: 40},
		{Name: "c", Record: 9},
	}
	if got := new(series.Service).Pointers(series.Part{State: state}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
