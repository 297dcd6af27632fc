package raftlog

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
)

// The cache drops its oldest entries beyond this size. Only a follower that is
// sent entries faster than it can read and apply older ones gets that far.
const maxCacheBytes = 64 << 20

// cache holds the last entries written, which are consecutive.
type cache struct {
	entries []*raftpb.Entry
	bytes   int64
}

// within returns those of some consecutive entries that lie from lo and before hi, or nil if lo is not among them.
func within(entries []*raftpb.Entry, lo, hi uint64) []*raftpb.Entry {
	if len(entries) == 0 {
		return nil
	}
	first, count := entries[0].GetIndex(), uint64(len(entries))
	if lo < first || lo >= first+count {
		return nil
	}
	return entries[lo-first : min(hi-first, count)]
}

// get returns at least one entry and otherwise at most maxBytes, or nil if the cache lacks any of the range.
func (c *cache) get(lo, hi, maxBytes uint64) []*raftpb.Entry {
	entries := within(c.entries, lo, hi)
	if entries == nil || uint64(len(entries)) < hi-lo {
		return nil
	}
	var size uint64
	for i, e := range entries {
		size += uint64(len(e.Data))
		if i > 0 && size > maxBytes {
			entries = entries[:i]
			break
		}
	}
	return slices.Clone(entries)
}

func (c *cache) add(entries []*raftpb.Entry) {
	if len(entries) == 0 {
		return
	}
	if n := len(c.entries); n > 0 && c.entries[n-1].GetIndex()+1 != entries[0].GetIndex() {
		*c = cache{}
	}
	for c.bytes > maxCacheBytes {
		c.dropThrough(c.entries[0].GetIndex())
	}
	c.entries = append(c.entries, entries...)
	c.bytes += entry.Bytes(entries)
}

func (c *cache) dropThrough(index uint64) {
	for len(c.entries) > 0 && c.entries[0].GetIndex() <= index {
		c.bytes -= int64(len(c.entries[0].Data))
		c.entries[0] = nil
		c.entries = c.entries[1:]
	}
}
