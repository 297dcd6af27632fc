package raftnode

import (
	"errors"
	"math"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/tlogfs/tlogfs/tlog"
)

// storage shows a tlog.Log to Raft. The log's first entry, a checkpoint, is Raft's snapshot.
type storage struct {
	group *Group
	// tail holds the last entries written, which Raft reads back to apply and send them.
	tail      []*raftpb.Entry
	tailBytes int64
	// withheld says that Entries gave ErrCompacted only to make Raft try later.
	withheld bool
}

func fromRaft(e *raftpb.Entry) tlog.Entry {
	return tlog.Entry{Index: e.GetIndex(), Term: e.GetTerm(), Config: e.GetType() != raftpb.EntryNormal, Data: e.Data}
}

func toRaft(e *tlog.Entry) *raftpb.Entry {
	entry := &raftpb.Entry{Index: &e.Index, Term: &e.Term, Data: e.Data}
	if e.Config {
		entry.Type = raftpb.EntryConfChangeV2.Enum()
	}
	return entry
}

func (s *storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	hard := s.group.hard
	return &raftpb.HardState{Term: &hard.Term, Vote: &hard.Vote, Commit: &hard.Commit}, s.group.members.confState(), nil
}

func (s *storage) FirstIndex() (uint64, error) {
	start, _ := s.group.log.Bounds()
	return start.Index + 1, nil
}

func (s *storage) LastIndex() (uint64, error) {
	_, end := s.group.log.Bounds()
	return max(end.Index, 1) - 1, nil
}

func (s *storage) Term(index uint64) (uint64, error) {
	if term := s.group.log.Term(index); term != 0 {
		return term, nil
	}
	switch start, _ := s.group.log.Bounds(); {
	case index < start.Index:
		return 0, raft.ErrCompacted
	case index == 0:
		return 0, nil
	default:
		return 0, raft.ErrUnavailable
	}
}

func (s *storage) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	if len(s.tail) > 0 && lo >= s.tail[0].GetIndex() && hi-s.tail[0].GetIndex() <= uint64(len(s.tail)) {
		entries := s.tail[lo-s.tail[0].GetIndex() : hi-s.tail[0].GetIndex()]
		n := 1
		for size := uint64(len(entries[0].Data)); n < len(entries); n++ {
			if size += uint64(len(entries[n].Data)); size > maxBytes {
				break
			}
		}
		return slices.Clone(entries[:n]), nil
	}
	g := s.group
	forFollower := lo <= g.applied
	rebuilding := forFollower && len(g.members.Learners) > 0 && g.ID() != SystemGroup
	if rebuilding && g.host.rebuildRate.Tokens() <= 0 {
		return s.withhold()
	}
	stored, err := g.log.Entries(lo, hi, int(min(maxBytes, math.MaxInt32)))
	switch {
	case errors.Is(err, tlog.ErrTrimmed):
		return nil, raft.ErrCompacted
	case err != nil && forFollower:
		g.host.RepairSoon(g.log, err)
		return s.withhold()
	case err != nil:
		return nil, err
	}
	entries := make([]*raftpb.Entry, len(stored))
	for i := range stored {
		entries[i] = toRaft(&stored[i])
	}
	if rebuilding {
		g.host.rebuildRate.ReserveN(time.Now(), min(int(entriesBytes(entries)), g.host.rebuildRate.Burst()))
	}
	return entries, nil
}

// withhold leaves a follower waiting until its next heartbeat. Raft has no error
// for that, but it asks for a snapshot after ErrCompacted, and that can be put off.
func (s *storage) withhold() ([]*raftpb.Entry, error) {
	s.withheld = true
	return nil, raft.ErrCompacted
}

func (s *storage) Snapshot() (*raftpb.Snapshot, error) {
	if s.withheld {
		s.withheld = false
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	start, _ := s.group.log.Bounds()
	entries, err := s.group.log.Entries(start.Index, start.Index+1, 0)
	if err != nil {
		s.group.host.RepairSoon(s.group.log, err)
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	return snapshotOf(entries[0]), nil
}

func (s *storage) add(entries []*raftpb.Entry) {
	if len(entries) == 0 {
		return
	}
	if n := len(s.tail); n > 0 && s.tail[n-1].GetIndex()+1 != entries[0].GetIndex() {
		s.clear()
	}
	s.tail = append(s.tail, entries...)
	s.tailBytes += entriesBytes(entries)
}

// evict lets go of the entries that are applied and that no follower is about to be sent.
func (s *storage) evict() {
	g := s.group
	done := g.applied
	if g.role == raft.StateLeader && s.tailBytes < maxInflightBytes && len(g.members.Voters) > 1 {
		g.raft.WithProgress(func(_ uint64, _ raft.ProgressType, p tracker.Progress) {
			if p.State == tracker.StateReplicate && len(s.tail) > 0 && p.Next >= s.tail[0].GetIndex() {
				done = min(done, p.Next-1)
			}
		})
	}
	for len(s.tail) > 0 && s.tail[0].GetIndex() <= done {
		s.tailBytes -= int64(len(s.tail[0].Data))
		s.tail[0], s.tail = nil, s.tail[1:]
	}
}

func (s *storage) clear() { s.tail, s.tailBytes = nil, 0 }
