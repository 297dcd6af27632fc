package raftlog

import (
	"errors"
	"testing"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// coldStorage has entries 1 to 9 on its disk, all applied and none cached.
func coldStorage(t *testing.T) *Storage {
	store, err := tlog.Open(crashable.New(1<<30).Mount(), tlog.Options{JournalBytes: 64 << 10})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	entries := []tlog.Entry{checkpoint.Checkpoint{}.First(tlog.Position{})}
	for index := range uint64(8) {
		entries = append(entries, tlog.Entry{Index: index + 2, Term: 1})
	}
	log := store.Create(1, 1)
	if err := log.Write(tlog.HardState{Term: 1}, entries); err != nil {
		t.Fatal(err)
	}
	return New(log, &rawnode.Node{Applied: 9}, NewThrottle(1<<20))
}

func TestReadsAreNotRepeatedAndAreBounded(t *testing.T) {
	s := coldStorage(t)
	for _, lo := range []uint64{2, 2, 3, 4, 5, 6, 7} {
		if _, err := s.Entries(lo, 10, 1<<20); !errors.Is(err, raft.ErrCompacted) {
			t.Fatalf("got %v", err)
		}
	}
	if reads := s.TakeReads(); len(reads) != maxReads || reads[1].lo != 3 {
		t.Errorf("got %d reads, from %v", len(reads), s.reading)
	}
}

func TestAReadIsServedUnlessItsEntriesMayHaveBeenReplaced(t *testing.T) {
	for invalidated, want := range map[bool]int{false: 3, true: 0} {
		s := coldStorage(t)
		entries, _ := s.Entries(2, 10, 1<<20)
		read := s.TakeReads()[0]
		read.Run()
		if invalidated {
			s.Invalidate()
		}
		if err := s.Offer(read, func() { entries, _ = s.Entries(3, 6, 1<<20) }); err != nil || len(entries) != want {
			t.Errorf("invalidated %v: got %v, %v", invalidated, entries, err)
		}
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	var c cache
	data := make([]byte, 1<<20)
	for index := range uint64(100) {
		c.add([]*raftpb.Entry{entry.ToRaft(&tlog.Entry{Index: index, Data: data})})
	}
	if c.bytes > maxCacheBytes+1<<20 || c.get(0, 100, 0) != nil || len(c.get(90, 100, 2<<20)) != 2 {
		t.Errorf("the cache has %d bytes from entry %d", c.bytes, c.entries[0].GetIndex())
	}
}
