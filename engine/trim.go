package engine

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A node's readers are waited for this long after its link is lost, as it may be back at once.
const readerLease = 3 * time.Second

func hasChores(state *logstate.State, log *tlog.Log) bool {
	retaining := state.Attrs.Settings.Retains() && state.Phase.Allows(logstate.Trim) == nil
	start, _ := log.Bounds()
	return retaining || slices.ContainsFunc(state.Jobs, logstate.Job.Running) || start.Record < state.First.Record || hasSegmentsToDrop(state, log)
}

func hasSegmentsToDrop(state *logstate.State, log *tlog.Log) bool {
	start, _ := log.Bounds()
	return start.Index < state.KeepFrom || state.Phase == logstate.Archived && start.Record < state.Next.Record
}

// segmentsBefore counts the sealed segments that hold no record from a given one on.
func segmentsBefore(sealed []tlog.Segment, record uint64) int {
	return sort.Search(len(sealed), func(i int) bool { return sealed[i].End.Record > record })
}

func (e *Engine) trimDue(g *raftnode.Group, state *logstate.State) bool {
	sealed, live := g.Log().Segments()
	plan := state.Plan(sealed, live, e.Now().UnixNano())
	n := max(plan.Allowed, plan.Forced, segmentsBefore(sealed, state.First.Record))
	if state.Phase == logstate.Archived {
		return live.Start.Record < state.Next.Record
	}
	return state.Phase.Allows(logstate.Trim) == nil && (plan.Roll || n > 0 && sealed[n-1].End.Index > state.KeepFrom)
}

// trim moves the start of the log past the segments that retention allows, and
// only at a second look frees them: a reader may have opened between the first
// look and the move, and by then it can be seen.
func (e *Engine) trim(ctx context.Context, g *raftnode.Group) {
	ctx, cancel := context.WithTimeout(ctx, choreTimeout)
	defer cancel()
	state, err := e.statHere(ctx, g.ID())
	if err != nil {
		return
	}
	// Only once: a busy log can be due for a new segment at every look, and must still be trimmed.
	if sealed, live := g.Log().Segments(); state.Phase == logstate.Archived || state.Plan(sealed, live, e.Now().UnixNano()).Roll {
		rolled := newSignal()
		g.Propose(raftnode.Proposal{Done: func(any, error) { rolled.raise() }})
		<-rolled
	}
	if state.Phase.Allows(logstate.Trim) == nil && e.trimStep(ctx, g) {
		e.trimStep(ctx, g)
	}
}

// trimStep takes one look, and reports whether it changed the log.
func (e *Engine) trimStep(ctx context.Context, g *raftnode.Group) bool {
	state, err := e.statHere(ctx, g.ID())
	if err != nil {
		return false
	}
	sealed, live := g.Log().Segments()
	plan := state.Plan(sealed, live, e.Now().UnixNano())
	trimming := logstate.Trimming{Settings: state.Attrs.Settings}
	moved := plan.Forced
	if trimming.Forced = plan.Forced > 0 && sealed[plan.Forced-1].End.Index > state.KeepFrom; trimming.Forced {
		trimming.KeepFrom = sealed[plan.Forced-1].End.Index
	} else {
		used, err := e.clusterUsage(ctx, g.ID(), 0)
		if err != nil || e.readersUnaccounted() {
			return false
		}
		moved = min(plan.Allowed, segmentsBefore(sealed, used.needed()))
		if n := segmentsBefore(sealed, min(state.First.Record, used.needed())); n > 0 {
			trimming.KeepFrom = sealed[n-1].End.Index
		}
	}
	if moved > 0 {
		trimming.First, trimming.Time = sealed[moved-1].End.Position(), sealed[moved-1].End.Time
	}
	if trimming.First.Record <= state.First.Record && trimming.KeepFrom <= state.KeepFrom {
		return false
	}
	_, err = e.changeLog(ctx, g.ID(), &logstate.Op{Trim: &trimming})
	return err == nil
}

func (e *Engine) readersUnaccounted() bool {
	return slices.ContainsFunc(e.members(), func(m catalog.Member) bool {
		return m.State != catalog.Removed && !e.host.Live(m.ID) && e.downFor(m.ID) < readerLease
	})
}

// dropSegments frees what has been trimmed or archived. A replica trusts an
// archive only once it has read the manifest itself: a file:// root may not be shared.
func (e *Engine) dropSegments(ctx context.Context, g *raftnode.Group, state *logstate.State) {
	index := state.KeepFrom
	if _, live := g.Log().Segments(); state.Phase == logstate.Archived && live.Start.Record == state.Next.Record {
		if _, err := e.openArchive(ctx, g.ID(), state); err == nil {
			index = live.Start.Index
		} else {
			e.config.Logger.Warn("keeping an archived log's segments, because this node cannot read the archive", "log", g.ID(), "error", err)
			e.chores.failed(task{log: g.ID(), kind: dropTask}, time.Hour)
		}
	}
	if g.DropBefore(index) == nil && e.mesh != nil {
		g.Wake() // a follower with a full disk is freed by the snapshot that it can now be sent
	}
}
