package engine

import (
	"context"
	"math/bits"
)

// slots lends producer ids, so that requests to one group can be under way
// together. The lowest free one keeps the group's table small. Slot 0 is the lanes'.
type slots struct {
	mu    monitor
	taken map[ID]uint64
}

func (s *slots) take(ctx context.Context, group ID) (slot int, err error) {
	err = s.mu.await(ctx, func() bool {
		free := bits.TrailingZeros64(^(s.taken[group] | 1))
		if free == 64 {
			return false
		}
		if s.taken == nil {
			s.taken = map[ID]uint64{}
		}
		slot = free
		s.taken[group] |= 1 << slot
		return true
	})
	return slot, err
}

func (s *slots) release(group ID, slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken[group] &^= 1 << slot; s.taken[group] == 0 {
		delete(s.taken, group)
	}
	s.mu.wake()
}
