// Package policy takes the steps of a log's life cycle that its settings ask for: it rotates the log, archives it and deletes it.
//
// The log's replicated state says when each step is due, and its state machine refuses one that is not. So whichever node
// leads the log may try a step, and try again, and it is taken once. The package has no state and no lock.
package policy

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A predecessor that has lost its quorum may never answer, and must not keep its successors for ever.
const predecessorTimeout = 10 * time.Second

// Logs reaches the leaders of logs.
type Logs interface {
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
}

// Names rotates and deletes logs, if that is still due.
type Names interface {
	RotateDue(ctx context.Context, log tlog.ID, name func(*catalog.Entry, *logstate.State) string) error
	Expire(ctx context.Context, log tlog.ID) error
}

// Clock is the cluster's time, in Unix nanoseconds.
type Clock interface {
	NowNanos() int64
	// AgreedNanos is the time that most members' clocks have reached, or 0 if that is not known. Only it may remove anything.
	AgreedNanos() int64
}

// Runner takes the steps of the logs that this node leads.
type Runner struct {
	Logs    Logs
	Names   Names
	Catalog *catalog.Catalog
	Clock   Clock
	Logger  *slog.Logger
}

// NextAt is when the first of a log's steps may fall due, or logstate.Never. If it is not after now, a step is due.
func NextAt(state *logstate.State, now int64) int64 {
	if state.CutAt() != logstate.Never && state.RotateAt > now {
		return state.RotateAt // An unfinished line may have been ended by then.
	}
	return min(state.CutAt(), state.ArchiveAt(), state.ExpireAt())
}

// Run takes the steps that are due. It reports whether a rotation has failed, in which case the next should wait a while.
func (r *Runner) Run(ctx context.Context, g *raftnode.Group) (rotationFailed bool) {
	machine := g.Machine().(*logstate.Machine)
	state, now := machine.State(), r.Clock.NowNanos()
	if now >= state.CutAt() {
		return r.rotate(ctx, g.ID(), &machine.Hold)
	}
	if r.Clock.AgreedNanos() >= state.ExpireAt() && r.expireInOrder(ctx, g.ID()) {
		return false
	}
	if now >= state.ArchiveAt() {
		_, err := r.Logs.ChangeLog(ctx, g.ID(), &logstate.Op{Caller: meta.System, ArchiveDue: true})
		r.warn("archive.after", g.ID(), err)
	}
	return false
}

func (r *Runner) rotate(ctx context.Context, log tlog.ID, hold *logstate.Hold) (failed bool) {
	hold.Reset()
	err := r.Names.RotateDue(ctx, log, func(entry *catalog.Entry, state *logstate.State) string {
		var predecessor string
		if before := r.Catalog.PartBefore(entry.Series(), log); before != nil {
			predecessor = before.Name
		}
		taken := func(name string) bool { return r.Catalog.Child(entry.Parent, name) != nil }
		return rotatedName(entry.Name, time.Unix(0, state.RotateAt), predecessor, taken)
	})
	if err == nil || errors.Is(err, errcode.Already) {
		hold.Reset() // If the hold has lapsed and a writer has begun a line, the end of that line must be held.
		return false
	}
	hold.Release()
	r.warn("rotation", log, err)
	return true
}

// expireInOrder deletes a log and then its successors that are due, and reports whether the log has gone. It leaves a log to
// whoever deletes its predecessor if that is due too, because a reader of the series would otherwise meet a gap.
func (r *Runner) expireInOrder(ctx context.Context, log tlog.ID) (expired bool) {
	entry, _ := r.Catalog.Get(log)
	if entry == nil || r.waitsToExpire(ctx, r.Catalog.PartBefore(entry.Series(), log)) {
		return false
	}
	for {
		if err := r.Names.Expire(ctx, entry.ID); err != nil {
			r.warn("expire.after", entry.ID, err)
			return expired
		}
		expired = true
		next := r.Catalog.PartAfter(entry.Series(), entry.ID)
		if !r.mayBeDue(next) {
			return true
		}
		entry = next
	}
}

// waitsToExpire reports whether a log, which may be nil, is due to expire.
func (r *Runner) waitsToExpire(ctx context.Context, log *catalog.Entry) bool {
	if log == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, predecessorTimeout)
	defer cancel()
	state, err := r.Logs.LogState(ctx, log.ID)
	return err == nil && r.Clock.AgreedNanos() >= state.ExpireAt()
}

// mayBeDue judges from the catalogue alone whether a successor has expired, so that no group is woken early.
func (r *Runner) mayBeDue(log *catalog.Entry) bool {
	if log == nil || log.Ending == nil {
		return false
	}
	after := log.Attrs.Settings.ExpireAfter
	return after.Set && r.Clock.AgreedNanos()-log.Ending.LastTime >= int64(after.Value)
}

// warn logs why a step failed, unless it was held back or overtaken, or the node is stopping.
func (r *Runner) warn(policy string, log tlog.ID, err error) {
	for _, expected := range []error{nil, errcode.Already, errcode.Busy, errcode.Deleted, errcode.Interrupted} {
		if errors.Is(err, expected) {
			return
		}
	}
	path, _ := r.Catalog.Path(log)
	r.Logger.Warn("a policy's step failed, and will be tried again", "policy", policy, "log", path, "error", err)
}
