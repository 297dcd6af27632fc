package engine

import (
	"context"
	"math/bits"
	"sync"

	"github.com/tlogfs/tlogfs/raftnode"
)

// slots lends producer ids, so that requests to one group can be under way
// together. The lowest free one keeps the group's table small. Slot 0 is the lanes'.
type slots struct {
	mu    sync.Mutex
	taken map[ID]uint64
	freed chan struct{}
}

func (s *slots) take(ctx context.Context, group ID) (int, error) {
	for {
		s.mu.Lock()
		if s.taken == nil {
			s.taken = map[ID]uint64{}
		}
		if slot := bits.TrailingZeros64(^(s.taken[group] | 1)); slot < 64 {
			s.taken[group] |= 1 << slot
			s.mu.Unlock()
			return slot, nil
		}
		if s.freed == nil {
			s.freed = make(chan struct{})
		}
		freed := s.freed
		s.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return 0, gaveUp(ctx, raftnode.ErrUncertain)
		}
	}
}

func (s *slots) release(group ID, slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken[group] &^= 1 << slot; s.taken[group] == 0 {
		delete(s.taken, group)
	}
	if s.freed != nil {
		close(s.freed)
		s.freed = nil
	}
}
