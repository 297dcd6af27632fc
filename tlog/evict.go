package tlog

import (
	"sort"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Evict drops from the page cache the part of a segment that precedes a point. A reader that scans a whole
// log once calls it, so that the scan does not push other data out of the cache.
func (l *Log) Evict(before Point) {
	l.mu.Lock()
	if l.removed || l.blank() || before.Byte == 0 {
		l.mu.Unlock()
		return
	}
	segment := l.segment(sort.Search(len(l.sealed), func(i int) bool { return l.sealed[i].End.Index >= before.Index }))
	l.mu.Unlock()
	// The error is ignored because the kernel can reclaim the pages by itself.
	_ = l.store.files.with(segmentName(l.id, segment.Start.Index), disk.Read, func(file disk.File) error {
		return file.Evict(0, disk.RoundDownToPage(before.Byte))
	})
}
