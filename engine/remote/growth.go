package remote

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// Every host hears of every log that grows below its root, and raising the event costs it a few requests of the kernel's.
// The kernel does not say what is watched, so the mount goes by what its programs have done.

// interest is how likely it is that a program on the host waits for a log to grow.
type interest uint8

const (
	// unlikely is that of a host which only writes. It must not pay much for the logs of all other hosts.
	unlikely interest = iota
	likely
	certain
)

// growth passes on which logs have grown: at once where the interest is certain, and otherwise at a pace that fits it.
type growth struct {
	interest func(tlog.ID) interest
	tell     func([]tlog.ID)
	likely   backlog
	unlikely backlog
}

const (
	likelyPause, longestLikelyPause = 10 * time.Millisecond, 2 * time.Second
	unlikelyPause, longestSweep     = 250 * time.Millisecond, 30 * time.Second
)

func newGrowth(interest func(tlog.ID) interest, tell func([]tlog.ID)) *growth {
	g := &growth{interest: interest, tell: tell}
	g.likely.due, g.unlikely.due = notify.NewSignal(), notify.NewSignal()
	return g
}

func (g *growth) grew(logs []tlog.ID) {
	var now []tlog.ID
	for _, log := range logs {
		switch g.interest(log) {
		case certain:
			now = append(now, log)
		case likely:
			g.likely.add(log)
		case unlikely:
			g.unlikely.add(log)
		}
	}
	if len(now) > 0 {
		g.tell(now)
	}
}

// passOnLikely tells of many logs together, with a pause that grows with their number.
func (g *growth) passOnLikely(ctx context.Context) {
	for logs := g.likely.take(ctx); logs != nil; logs = g.likely.take(ctx) {
		g.tell(logs)
		backoff.Sleep(ctx, min(time.Duration(len(logs))*likelyPause, longestLikelyPause))
	}
}

// passOnUnlikely tells of one log at a time.
func (g *growth) passOnUnlikely(ctx context.Context) {
	for logs := g.unlikely.take(ctx); logs != nil; logs = g.unlikely.take(ctx) {
		pause := min(unlikelyPause, longestSweep/time.Duration(len(logs)))
		for i := range logs {
			g.tell(logs[i : i+1])
			if !backoff.Sleep(ctx, pause) {
				return
			}
		}
	}
}

// backlog is a set of logs that are yet to be told of.
type backlog struct {
	due notify.Signal

	mu   sync.Mutex
	logs map[tlog.ID]struct{}
}

func (b *backlog) add(log tlog.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.logs == nil {
		b.logs = map[tlog.ID]struct{}{}
		b.due.Raise()
	}
	b.logs[log] = struct{}{}
}

// take waits until there are logs, and returns them all. It returns nil once ctx has ended.
func (b *backlog) take(ctx context.Context) []tlog.ID {
	select {
	case <-b.due:
	case <-ctx.Done():
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	logs := slices.Collect(maps.Keys(b.logs))
	b.logs = nil
	return logs
}

// interestIn takes any listing or reading for a sign that the host has a shipper, which may watch any directory.
// On other hosts a program may still watch a log that it has looked up and does not write to.
func (f *FileSystem) interestIn(log tlog.ID) interest {
	switch s := f.site(log); {
	case s != nil && s.readers.Load() > 0:
		return certain
	case f.hasRead.Load() || s == nil && f.locations.Contains(log):
		return likely
	}
	return unlikely
}
