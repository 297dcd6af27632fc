// Package raftlog shows a tlog.Log to Raft without ever reading the disk under the group's lock.
//
// Entries that were just written are served from a cache. For any others, Storage tells Raft to do
// without and queues a Read. The owner runs that elsewhere, and lets Raft ask again during Offer.
package raftlog

import (
	"math"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A group has at most this many reads under way. Raft asks again for the others when one ends.
const maxReads = 4

// Storage is a raft.Storage. The log's first entry, a checkpoint, is Raft's snapshot.
type Storage struct {
	log      *tlog.Log
	node     *rawnode.Node
	throttle *Throttle

	recent  cache
	offered []*raftpb.Entry // what a read has found, during Offer
	// withheld says that Entries has just returned ErrCompacted for entries that the log still has.
	withheld bool

	queued     []*Read
	reading    []uint64 // the first index of each read that has not ended
	generation int      // counts the calls of Invalidate
}

// New returns the storage for a node, whose fields it reads and never changes.
func New(log *tlog.Log, node *rawnode.Node, throttle *Throttle) *Storage {
	return &Storage{log: log, node: node, throttle: throttle}
}

// InitialState implements raft.Storage.
func (s *Storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	hard := s.node.Hard
	return &raftpb.HardState{Term: &hard.Term, Vote: &hard.Vote, Commit: &hard.Commit}, cluster.ConfState(s.node.Members), nil
}

// FirstIndex implements raft.Storage.
func (s *Storage) FirstIndex() (uint64, error) {
	// Raft does not always ask for a snapshot after ErrCompacted. If it asks this instead, it has moved on.
	s.withheld = false
	start, _ := s.log.Bounds()
	return start.Index + 1, nil
}

// LastIndex implements raft.Storage.
func (s *Storage) LastIndex() (uint64, error) {
	_, end := s.log.Bounds()
	return max(end.Index, 1) - 1, nil
}

// Term implements raft.Storage.
func (s *Storage) Term(index uint64) (uint64, error) {
	if term := s.log.Term(index); term != 0 {
		return term, nil
	}
	start, _ := s.log.Bounds()
	switch {
	case index < start.Index:
		return 0, raft.ErrCompacted
	case index == 0:
		return 0, nil
	default:
		return 0, raft.ErrUnavailable
	}
}

// Entries implements raft.Storage, which has no way to say "later". It departs from that interface in two ways.
func (s *Storage) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	if entries := s.recent.get(lo, hi, maxBytes); entries != nil {
		return entries, nil
	}
	if entries := within(s.offered, lo, hi); entries != nil {
		return slices.Clone(entries), nil
	}
	read := Read{lo: lo, hi: hi, maxBytes: int(min(maxBytes, math.MaxInt32))}
	if lo > s.node.Applied {
		// Raft may want these entries in order to apply them, and then it panics on any error. Given
		// none, it applies nothing and asks again in each Ready. It must not campaign meanwhile.
		s.queue(read)
		return nil, nil
	}
	// These entries are for a follower. After ErrCompacted Raft turns to the snapshot,
	// which may be unavailable for now, and then it sends the follower nothing.
	read.forFollower = true
	read.rebuilding = len(s.node.Members.Learners) > 0 && !s.node.System
	if !read.rebuilding || s.throttle.allows() {
		s.queue(read)
	}
	s.withheld = true
	return nil, raft.ErrCompacted
}

// Snapshot implements raft.Storage.
func (s *Storage) Snapshot() (*raftpb.Snapshot, error) {
	if s.withheld {
		s.withheld = false
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	start, _ := s.log.Bounds()
	if entries := within(s.offered, start.Index, start.Index+1); entries != nil {
		return checkpoint.Snapshot(entry.FromRaft(entries[0])), nil
	}
	s.queue(Read{lo: start.Index, hi: start.Index + 1, forFollower: true})
	return nil, raft.ErrSnapshotTemporarilyUnavailable
}

func (s *Storage) queue(read Read) {
	if len(s.reading) >= maxReads || slices.Contains(s.reading, read.lo) {
		return
	}
	read.log, read.throttle = s.log, s.throttle
	read.generation = s.generation
	s.reading = append(s.reading, read.lo)
	s.queued = append(s.queued, new(read))
}

// TakeReads returns the reads that have been queued. The caller runs each, and then passes it to Offer.
func (s *Storage) TakeReads() []*Read {
	reads := s.queued
	s.queued = nil
	return reads
}

// Offer ends a read, and serves its entries while retry runs, which should make Raft ask again.
// If the read has failed, Offer returns its error and does not call retry, which would repeat the read at once.
func (s *Storage) Offer(read *Read, retry func()) error {
	s.reading = slices.DeleteFunc(s.reading, func(lo uint64) bool { return lo == read.lo })
	if read.generation == s.generation {
		if read.err != nil {
			return read.err
		}
		s.offered = read.entries
	}
	retry()
	s.offered = nil
	return nil
}

// Invalidate discards the results of the reads under way, because what they read may be replaced.
func (s *Storage) Invalidate() {
	s.generation++
	s.offered = nil
}

// Written caches entries that have become durable, since Raft reads them back to apply and send them.
func (s *Storage) Written(entries []*raftpb.Entry) { s.recent.add(entries) }

// Evict drops the cached entries that are applied and that no follower is about to be sent.
func (s *Storage) Evict() {
	done := s.node.Applied
	cached := s.recent.entries
	if s.node.IsLeader() && len(cached) > 0 && s.recent.bytes < rawnode.MaxInflightBytes && len(s.node.Members.Voters) > 1 {
		s.node.EachProgress(func(_ cluster.ReplicaID, p tracker.Progress) {
			if p.State == tracker.StateReplicate && p.Next >= cached[0].GetIndex() {
				done = min(done, p.Next-1)
			}
		})
	}
	s.recent.dropThrough(done)
}

// Clear empties the cache.
func (s *Storage) Clear() { s.recent = cache{} }
