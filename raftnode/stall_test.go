package raftnode

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// stallingDisk makes reads of testGroup's segments wait while it is stalled.
type stallingDisk struct {
	disk.FS
	stalled atomic.Bool
	waiting atomic.Int32
	resume  chan struct{}
}

func (d *stallingDisk) Open(name string, mode disk.Mode) (disk.File, error) {
	file, err := d.FS.Open(name, mode)
	if err == nil && mode == disk.Read && strings.HasPrefix(name, fmt.Sprintf("%016x-", uint64(testGroup))) {
		file = stallingFile{file, d}
	}
	return file, err
}

type stallingFile struct {
	disk.File
	owner *stallingDisk
}

func (f stallingFile) ReadAt(p []byte, offset int64) (int, error) {
	// A write reads the last block of its segment first, and is not what these tests stall.
	if f.owner.stalled.Load() && len(p) > disk.BlockBytes {
		f.owner.waiting.Add(1)
		<-f.owner.resume
	}
	return f.File.ReadAt(p, offset)
}

// stallTest is two nodes that both vote in every group. The first leads, and its disk can stall.
type stallTest struct {
	*testing.T
	slow          *stallingDisk
	first, second *Host
	cold, busy    *Group
}

// bigRecord is too large for the journal, so it can be read back only from its segment.
var bigRecord = strings.Repeat("x", 200<<10)

func withStallingDisk(t *testing.T, script func(*stallTest)) {
	synctest.Test(t, func(t *testing.T) {
		genesis := &Genesis{Voters: []ReplicaID{replicaOn(1), replicaOn(2)}}
		s := &stallTest{T: t, slow: &stallingDisk{FS: crashable.New(1 << 30).Mount(), resume: make(chan struct{})}}
		s.first = startHost(t, 1, genesis, s.slow)
		s.second = startReplica(t, 2, genesis).host
		t.Cleanup(s.resume)
		join(s.first, s.second)
		s.cold, s.busy = load(t, s.first, testGroup), load(t, s.first, testGroup+1)
		s.must(propose(s.cold, bigRecord))
		script(s)
	})
}

func (s *stallTest) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stallTest) resume() {
	if s.slow.stalled.Swap(false) {
		close(s.slow.resume)
	}
}

// expectNoStall requires that a read is stuck, and that it holds up neither a group's lock, nor the journal, a link or the ticker.
// If another goroutine waits for a lock that the read holds, virtual time stops, and the test fails by timing out.
func (s *stallTest) expectNoStall() {
	s.Helper()
	synctest.Wait()
	if s.slow.waiting.Load() == 0 {
		s.Fatal("no segment is being read")
	}
	for _, g := range s.first.Loaded() {
		if !g.mu.TryLock() {
			s.Fatal("a segment is read under a group's lock")
		}
		g.mu.Unlock()
	}
	for range 10 {
		s.must(propose(s.busy, "record"))
		time.Sleep(rawnode.ElectionTimeout)
		synctest.Wait()
	}
	if !s.first.Live(2) || slices.Contains(s.first.ticker.list(), s.busy) {
		s.Fatal("the link or the ticker has stalled")
	}
}

// unloadCold makes the first node forget the cold group, and stalls the disk. No state has been saved, so a load reads the segment.
func (s *stallTest) unloadCold() {
	s.cold.log.SetSnapshotter(nil)
	s.cold.stop(ErrNoReplica)
	time.Sleep(5 * rawnode.ElectionTimeout)
	s.first.registry.forget(s.cold)
	s.slow.stalled.Store(true)
}

func TestAStuckRebuildHoldsUpNoAppend(t *testing.T) {
	withStallingDisk(t, func(s *stallTest) {
		time.Sleep(5 * rawnode.ElectionTimeout)
		learner := startReplica(s.T, 3, nil)
		join(s.first, learner.host)
		s.slow.stalled.Store(true)
		s.cold.Reconcile(Members{Voters: s.cold.Members().Voters, Learners: []ReplicaID{learner.self()}})
		time.Sleep(rawnode.ElectionTimeout)
		s.expectNoStall()
		s.must(propose(s.cold, "record"))
		s.resume()
		time.Sleep(rawnode.ElectionTimeout)
		if Ahead(s.cold.log, learner.log) {
			s.Error("the learner has not been filled")
		}
	})
}

func TestAStuckLoadHoldsUpNoLinkAndItsMessagesWait(t *testing.T) {
	withStallingDisk(t, func(s *stallTest) {
		s.unloadCold()
		follower := load(s.T, s.second, testGroup)
		follower.Barrier(func(error) {})
		s.expectNoStall()
		s.resume()
		synctest.Wait()
		if follower.Leader() == 0 {
			s.Error("the follower's requests for a vote were lost during the load")
		}
	})
}

func TestProposalsWaitInOrderForAStuckLoadAndAreBounded(t *testing.T) {
	withStallingDisk(t, func(s *stallTest) {
		s.unloadCold()
		answered := make(chan int, maxBacklogEvents+1)
		for i := range maxBacklogEvents + 1 {
			s.first.Propose(testGroup, Proposal{Payload: []byte("record"), Done: func(_ any, err error) {
				if refused := errors.Is(err, ErrNoReplica); refused != (i == maxBacklogEvents) || !refused && err != nil {
					s.Errorf("proposal %d: %v", i, err)
				}
				answered <- i
			}})
		}
		if first := <-answered; first != maxBacklogEvents {
			s.Fatalf("proposal %d was answered during the load", first)
		}
		s.expectNoStall()
		s.resume()
		synctest.Wait()
		for want := range maxBacklogEvents {
			if got := <-answered; got != want {
				s.Fatalf("proposal %d was answered in place of %d", got, want)
			}
		}
	})
}
