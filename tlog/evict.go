package tlog

import (
	"sort"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Evict drops from the page cache what precedes a point in its segment. It is
// for a reader that passes over a whole log once, and should displace nothing.
func (l *Log) Evict(before Point) {
	l.mu.Lock()
	if l.removed || l.blank() || before.Byte == 0 {
		l.mu.Unlock()
		return
	}
	segment := l.segment(sort.Search(len(l.sealed), func(i int) bool { return l.sealed[i].End.Index >= before.Index }))
	l.mu.Unlock()
	// A failure costs only memory that the kernel can take back anyway.
	_ = l.store.files.with(segmentName(l.id, segment.Start.Index), disk.Read, func(file disk.File) error {
		return file.Evict(0, disk.RoundDown(before.Byte))
	})
}
