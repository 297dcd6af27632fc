package raftlog

import (
	"errors"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A node runs at most this many reads for followers at once, which bounds their memory and threads.
const maxFollowerReads = 4

var errThrottled = errors.New("the rebuild rate has been used up")

// Throttle limits what all the groups of a node read for followers.
type Throttle struct {
	rebuildRate *rate.Limiter
	slots       chan struct{}
}

// NewThrottle returns a throttle that lets groups with a learner read so many bytes a second between them.
func NewThrottle(rebuildBytesPerSecond int) *Throttle {
	burst := max(rebuildBytesPerSecond/4, rawnode.MaxMessageBytes)
	return &Throttle{rate.NewLimiter(rate.Limit(rebuildBytesPerSecond), burst), make(chan struct{}, maxFollowerReads)}
}

func (t *Throttle) allows() bool { return t.rebuildRate.Tokens() > 0 }

// charge may leave the limiter in debt, because a read's size is known only afterwards.
func (t *Throttle) charge(size int64) {
	t.rebuildRate.ReserveN(time.Now(), min(int(size), t.rebuildRate.Burst()))
}

// Read fetches about one message's worth of entries from the disk.
type Read struct {
	log         *tlog.Log
	throttle    *Throttle
	lo, hi      uint64
	maxBytes    int
	forFollower bool
	rebuilding  bool
	generation  int

	entries []*raftpb.Entry
	err     error
}

// ForFollower reports whether the replica itself can do without the entries, as it has applied them.
func (r *Read) ForFollower() bool { return r.forFollower }

// Run reads the disk. The caller must hold no lock, and must not be a goroutine that other logs share.
func (r *Read) Run() {
	if r.forFollower {
		r.throttle.slots <- struct{}{}
		defer func() { <-r.throttle.slots }()
	}
	// Other groups may have used up the rate while this read waited for a slot.
	if r.rebuilding && !r.throttle.allows() {
		r.err = errThrottled
		return
	}
	var stored []tlog.Entry
	stored, r.err = r.log.Entries(r.lo, r.hi, r.maxBytes)
	r.entries = make([]*raftpb.Entry, len(stored))
	for i := range stored {
		r.entries[i] = entry.ToRaft(&stored[i])
	}
	if r.rebuilding {
		r.throttle.charge(entry.Bytes(r.entries))
	}
}
