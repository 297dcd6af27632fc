package engine

import (
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/tlog"
)

const (
	scrubBytesPerSecond = 32 << 20
	// A node that restarts more often than the scrub's interval must still be scrubbed.
	firstScrubAfter = time.Hour
)

// scrub reads everything on the disk now and then, so that damage is repaired while there is still a good copy.
func (e *Engine) scrub() {
	interval := e.config.ScrubInterval
	for pause := min(interval, firstScrubAfter); interval > 0 && e.sleep(pause); pause = interval {
		var unrepaired uint64
		for _, log := range e.store.Logs() {
			repair := func(damage *tlog.DamageError) bool { return e.host.Repair(e.ctx, log, damage) == nil }
			pace := func(bytes int) bool { return e.sleep(time.Duration(bytes) * time.Second / scrubBytesPerSecond) }
			unrepaired += uint64(len(verifyLog(log, repair, pace)))
		}
		e.unrepaired.Store(unrepaired)
	}
}

// verifyLog checks a log for as long as pace agrees, and returns the damage that repair could not mend.
func verifyLog(log *tlog.Log, repair func(*tlog.DamageError) bool, pace func(bytes int) bool) (left []*tlog.DamageError) {
	buffer := borrowBuffer()
	defer buffers.Put(buffer)
	var repaired uint64
	for start, end := log.Bounds(); start.Index < end.Index; {
		next, bytes, err := log.Verify(start.Index, maxChunkBytes, buffer)
		damage, damaged := errors.AsType[*tlog.DamageError](err)
		switch {
		case !pace(bytes) || !damaged && (err != nil || next <= start.Index):
			return left // trimmed, removed or truncated meanwhile
		case damaged && damage.At.Index != repaired && repair(damage):
			repaired = damage.At.Index
			continue
		case damaged:
			left = append(left, damage)
		}
		start.Index = next
	}
	return left
}
