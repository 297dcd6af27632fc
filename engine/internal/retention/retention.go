// Package retention trims logs as their settings ask, and frees the segments that have been trimmed or archived.
//
// The leader trims by committing a new start. Each replica then drops its own segments.
// The package has no state and no lock.
package retention

import (
	"context"
	"log/slog"
	"sort"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// Logs commits trims.
type Logs interface {
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
}

// Census counts the readers on all nodes.
type Census interface {
	Readers(ctx context.Context, log tlog.ID, state *logstate.State, holders bool) (rpc.Usage, error)
	Incomplete() bool
}

// Archives proves that an archive can be read.
type Archives interface {
	Check(ctx context.Context, log tlog.ID, state *logstate.State) error
}

// Trimmer applies retention to this node's replicas.
type Trimmer struct {
	Logs     Logs
	Replicas *replica.Set
	Census   Census
	Series   *series.Service
	Archives Archives
	// Now is the cluster's clock.
	Now    func() time.Time
	Logger *slog.Logger
}

// Watches reports whether a replica may need work now or as time passes.
func Watches(state *logstate.State, log *tlog.Log) bool {
	start, _ := log.Bounds()
	retaining := state.Attrs.Settings.Retains() && state.Phase.Allows(logstate.Trim) == nil
	return retaining || start.Record < state.First.Record || HasSegmentsToDrop(state, log)
}

// HasSegmentsToDrop reports whether DropSegments has work to do.
func HasSegmentsToDrop(state *logstate.State, log *tlog.Log) bool {
	start, _ := log.Bounds()
	return start.Index < state.KeepFrom || state.Phase == logstate.Archived && start.Record < state.Next.Record
}

// segmentsBefore counts the sealed segments that end at or before a record.
func segmentsBefore(sealed []tlog.Segment, record uint64) int {
	return sort.Search(len(sealed), func(i int) bool { return sealed[i].End.Record > record })
}

// Due reports whether Trim has work to do.
func (t *Trimmer) Due(g *raftnode.Group, state *logstate.State) bool {
	sealed, live := g.Log().Segments()
	if state.Phase == logstate.Archived {
		return live.Start.Record < state.Next.Record
	}
	plan := state.Plan(sealed, live, t.Now().UnixNano())
	n := max(plan.Allowed, plan.Forced, segmentsBefore(sealed, state.First.Record))
	return state.Phase.Allows(logstate.Trim) == nil && (plan.Roll || n > 0 && sealed[n-1].End.Index > state.KeepFrom)
}

// Trim moves the start of a log that this node leads past the segments that retention allows. It frees them only
// in a second step, because a reader may have opened between the first count of readers and the move.
func (t *Trimmer) Trim(ctx context.Context, g *raftnode.Group) {
	state, err := t.Replicas.Current(ctx, g.ID())
	if err != nil {
		return
	}
	// The segment is rolled only once, because a busy log can be due for a new one at every step and must still be trimmed.
	if sealed, live := g.Log().Segments(); state.Phase == logstate.Archived || state.Plan(sealed, live, t.Now().UnixNano()).Roll {
		rolled := notify.NewSignal()
		g.Propose(raftnode.Proposal{Done: func(any, error) { rolled.Raise() }})
		<-rolled
	}
	if state.Phase.Allows(logstate.Trim) == nil && t.step(ctx, g) {
		t.step(ctx, g)
	}
}

// step commits what can be trimmed and freed now, and reports whether it changed the log.
func (t *Trimmer) step(ctx context.Context, g *raftnode.Group) bool {
	state, err := t.Replicas.Current(ctx, g.ID())
	if err != nil {
		return false
	}
	sealed, live := g.Log().Segments()
	plan := state.Plan(sealed, live, t.Now().UnixNano())
	trimming := logstate.Trimming{Settings: state.Attrs.Settings, Forced: plan.Forced > 0 && sealed[plan.Forced-1].End.Index > state.KeepFrom}
	part := series.Part{ID: g.ID(), State: state}
	trimmed, freed := plan.Forced, plan.Forced
	if !trimming.Forced {
		usage, err := t.Census.Readers(ctx, g.ID(), state, false)
		if err != nil || t.Census.Incomplete() {
			return false
		}
		needed, err := t.Series.Needed(ctx, part)
		if err != nil {
			return false
		}
		trimmed = min(plan.Allowed, segmentsBefore(sealed, min(needed, handles.Needed(usage))))
		freed = segmentsBefore(sealed, min(state.First.Record, handles.Needed(usage)))
	}
	if trimmed > 0 {
		end := sealed[trimmed-1].End
		trimming.First, trimming.Time = end.Position(), end.Time
	}
	if freed > 0 {
		trimming.KeepFrom = sealed[freed-1].End.Index
	}
	if trimming.First.Record <= state.First.Record && trimming.KeepFrom <= state.KeepFrom {
		return false
	}
	if state.Rotated() && !trimming.Forced && trimming.First.Record > state.First.Record {
		trimming.Released = t.Series.ReleaseTrimmed(ctx, part, trimming.First.Record) == nil
	}
	_, err = t.Logs.ChangeLog(ctx, g.ID(), &logstate.Op{Trim: &trimming})
	return err == nil
}

// DropSegments frees what has been trimmed or archived. A replica trusts an archive only once it has read
// the manifest itself, because a file:// root may not be shared. It reports whether that check failed.
func (t *Trimmer) DropSegments(ctx context.Context, g *raftnode.Group, state *logstate.State) (archiveUnreadable bool) {
	index := state.KeepFrom
	if _, live := g.Log().Segments(); state.Phase == logstate.Archived && live.Start.Record == state.Next.Record {
		if err := t.Archives.Check(ctx, g.ID(), state); err == nil {
			index = live.Start.Index
		} else {
			t.Logger.Warn("keeping an archived log's segments, because this node cannot read the archive", "log", g.ID(), "error", err)
			archiveUnreadable = true
		}
	}
	if g.DropBefore(index) == nil && len(g.Members().Voters) > 1 {
		g.Wake() // A follower with a full disk is freed by the snapshot that it can now be sent.
	}
	return archiveUnreadable
}
