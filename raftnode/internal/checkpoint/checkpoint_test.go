package checkpoint

import (
	"errors"
	"reflect"
	"testing"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

func TestOnlyACheckpointEntryDecodes(t *testing.T) {
	want := Checkpoint{Members: cluster.Members{Voters: []cluster.ReplicaID{1, 2}, Learners: []cluster.ReplicaID{3}}, State: []byte("state"), Refounded: true}
	first := want.First(tlog.Position{})
	if got, err := Decode(first); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got := cluster.MembersOf(Snapshot(first).GetMetadata().GetConfState()); !reflect.DeepEqual(got, want.Members) {
		t.Errorf("the snapshot has the members %+v", got)
	}
	if _, err := Decode(tlog.Entry{Index: 2, Term: 1}); !errors.Is(err, tlog.ErrMalformed) {
		t.Errorf("an empty entry gave %v", err)
	}
}

func TestARestartBeginsFromTheNewestCommittedState(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		name                   string
		commit, savedAt, index uint64
		state                  string
	}{
		{"the live segment's checkpoint is committed", 3, 0, 3, "second"},
		{"it is not committed", 2, 0, 1, "first"},
		{"a saved state is newer", 4, 4, 4, "saved"},
		{"a saved state is older", 4, 2, 3, "second"},
	} {
		disk, options := crashable.New(1<<30), tlog.Options{JournalBytes: 64 << 10}
		store, err := tlog.Open(disk.Mount(), options)
		must(err)
		log := store.Create(1, 1)
		hard := tlog.HardState{Term: 1, Commit: c.commit}
		must(log.Write(hard, []tlog.Entry{Checkpoint{State: []byte("first")}.First(tlog.Position{}), {Index: 2, Term: 1}}))
		must(log.Write(hard, []tlog.Entry{{Index: 3, Term: 1, Data: Checkpoint{State: []byte("second")}.Payload(log)}, {Index: 4, Term: 1}}))
		if c.savedAt > 0 {
			log.SetSnapshotter(func() *tlog.Snapshot {
				return &tlog.Snapshot{Index: c.savedAt, State: Checkpoint{State: []byte("saved")}.Encode()}
			})
		}
		must(store.Close())
		store, err = tlog.Open(disk.Mount(), options)
		must(err)
		if got, index, err := Latest(store.Log(1), c.commit); err != nil || index != c.index || string(got.State) != c.state {
			t.Errorf("%s: got %q at %d, %v", c.name, got.State, index, err)
		}
		must(store.Close())
	}
}
