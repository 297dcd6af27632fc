package router

import (
	"context"
	"math/bits"
	"sync"

	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// serialSlot belongs to SerialHeader and is never handed out.
const serialSlot = 0

// slots hands out this node's producer ids. A group remembers only the last request of each id,
// so each request in flight needs its own. Taking the lowest free one keeps the group's table small.
type slots struct {
	released notify.Broadcast

	mu    sync.Mutex
	taken map[tlog.ID]uint64 // a bit for each slot
}

func (s *slots) take(ctx context.Context, group tlog.ID) (slot int, err error) {
	found := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		slot = bits.TrailingZeros64(^(s.taken[group] | 1<<serialSlot))
		if slot == 64 {
			return false
		}
		if s.taken == nil {
			s.taken = map[tlog.ID]uint64{}
		}
		s.taken[group] |= 1 << slot
		return true
	}
	if !s.released.Await(ctx, found) {
		return 0, rpc.GaveUp(ctx, raftnode.ErrUncertain)
	}
	return slot, nil
}

func (s *slots) release(group tlog.ID, slot int) {
	defer s.released.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken[group] &^= 1 << slot
	if s.taken[group] == 0 {
		delete(s.taken, group)
	}
}
