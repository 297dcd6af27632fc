// Package scrub reads everything on a node's disk now and then, so that damage is repaired while there is still a good copy.
package scrub

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	bytesPerSecond = 32 << 20
	chunkBytes     = 1 << 20
	// The first scrub comes this soon at the latest, so that a node that restarts often is still scrubbed.
	firstAfter = time.Hour
)

// Scrubber checks the logs of one store.
type Scrubber struct {
	// Interval is the pause between scrubs. 0 is never.
	Interval time.Duration
	Logs     func() []*tlog.Log
	Repair   func(ctx context.Context, log *tlog.Log, damage *tlog.DamageError) error

	unrepaired atomic.Uint64
}

// Unrepaired counts the damaged places that the last scrub could not repair.
func (s *Scrubber) Unrepaired() uint64 { return s.unrepaired.Load() }

// Run scrubs until ctx ends.
func (s *Scrubber) Run(ctx context.Context) {
	for pause := min(s.Interval, firstAfter); s.Interval > 0 && backoff.Sleep(ctx, pause); pause = s.Interval {
		var unrepaired uint64
		for _, log := range s.Logs() {
			repair := func(damage *tlog.DamageError) bool { return s.Repair(ctx, log, damage) == nil }
			unrepaired += uint64(len(Verify(log, repair, pacer(ctx))))
		}
		s.unrepaired.Store(unrepaired)
	}
}

func pacer(ctx context.Context) func(bytes int) bool {
	return func(bytes int) bool { return backoff.Sleep(ctx, time.Duration(bytes)*time.Second/bytesPerSecond) }
}

// Mend repairs segments that are known to be lost, and tries again until they are whole or ctx ends.
func (s *Scrubber) Mend(ctx context.Context, gaps []tlog.Gap) {
	gaps = slices.Clone(gaps)
	for pause := (backoff.Backoff{Min: time.Second, Max: firstAfter}); ; {
		gaps = slices.DeleteFunc(gaps, func(gap tlog.Gap) bool {
			// One failure ends the attempt, because the rest of the segment would fail alike.
			failed := false
			repair := func(damage *tlog.DamageError) bool {
				failed = s.Repair(ctx, gap.Log, damage) != nil
				return !failed
			}
			pace := func(bytes int) bool { return !failed && pacer(ctx)(bytes) }
			return len(verifyRange(gap.Log, gap.Segment.Start, gap.Segment.End, repair, pace)) == 0
		})
		if len(gaps) == 0 || !pause.Wait(ctx) {
			return
		}
	}
}

// Verify checks a log for as long as pace returns true, and returns the damage that repair could not mend.
func Verify(log *tlog.Log, repair func(*tlog.DamageError) bool, pace func(bytes int) bool) []*tlog.DamageError {
	start, end := log.Bounds()
	return verifyRange(log, start, end, repair, pace)
}

func verifyRange(log *tlog.Log, start, end tlog.Point, repair func(*tlog.DamageError) bool, pace func(bytes int) bool) (left []*tlog.DamageError) {
	buffer := rpc.BorrowBuffer()
	defer rpc.ReturnBuffer(buffer)
	var repaired uint64
	for index := start.Index; index < end.Index; {
		next, bytes, err := log.Verify(index, chunkBytes, buffer)
		damage, damaged := errors.AsType[*tlog.DamageError](err)
		switch {
		case !pace(bytes):
			return left
		case !damaged && (err != nil || next <= index):
			kept, _ := log.Bounds()
			if kept.Index <= index {
				return left // The log has been removed or truncated meanwhile.
			}
			next = kept.Index
		case damaged && damage.At.Index != repaired && repair(damage):
			repaired = damage.At.Index
			continue
		case damaged:
			left = append(left, damage)
		}
		index = next
	}
	return left
}
