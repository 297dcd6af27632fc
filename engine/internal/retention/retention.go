// Package retention trims logs as their settings ask, and frees the segments that have been trimmed or archived.
//
// The leader trims by committing a new start. Each replica then drops its own segments.
// The package's only state is a cache of each log's first record, whose lock is a leaf.
package retention

import (
	"context"
	"log/slog"
	"sort"

	lru "github.com/hashicorp/golang-lru/v2"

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

// Config sets up a Trimmer.
type Config struct {
	Logs     Logs
	Replicas *replica.Set
	Census   Census
	Series   *series.Service
	Archives Archives
	// AgreedNanos is the time that most members' clocks have reached, or 0 if that is not known.
	AgreedNanos func() int64
	Logger      *slog.Logger
}

// Trimmer applies retention to this node's replicas.
type Trimmer struct {
	Config
	oldest *lru.Cache[tlog.ID, oldest]
}

// New returns a Trimmer.
func New(config Config) *Trimmer {
	cache, _ := lru.New[tlog.ID, oldest](16 << 10) // It fails only for a size below 1.
	return &Trimmer{Config: config, oldest: cache}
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

// DueAt is when Trim has work to do if the log stays as it is, or logstate.Never. It does not load the log's group.
func (t *Trimmer) DueAt(log *tlog.Log, state *logstate.State) int64 {
	sealed, live := log.Segments()
	if state.Phase == logstate.Archived && live.Start.Record < state.Next.Record {
		return 0
	}
	if state.Phase.Allows(logstate.Trim) != nil {
		return logstate.Never
	}
	agreed := t.AgreedNanos()
	plan := state.Plan(sealed, live, agreed)
	trimmed := segmentsBefore(sealed, state.First.Record)
	if n := max(plan.Allowed, plan.Forced, trimmed); plan.Roll || n > 0 && sealed[n-1].End.Index > state.KeepFrom {
		return 0
	}
	due := t.excessDueAt(log, state, agreed)
	if trimmed < len(sealed) {
		live = sealed[trimmed]
	}
	if at := state.SegmentDueAt(live); at > agreed {
		due = min(due, at)
	}
	return due
}

// Trim moves the start of a log that this node leads past the records that retention allows. It frees their segments only
// in a second step, because a reader may have opened between the first count of readers and the move.
func (t *Trimmer) Trim(ctx context.Context, g *raftnode.Group) {
	state, err := t.Replicas.Current(ctx, g.ID())
	if err != nil {
		return
	}
	// The segment is rolled only once, because a busy log can be due for a new one at every step and must still be trimmed.
	if sealed, live := g.Log().Segments(); state.Phase == logstate.Archived || state.Plan(sealed, live, t.AgreedNanos()).Roll {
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
	agreed := t.AgreedNanos()
	plan := state.Plan(sealed, live, agreed)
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
		needed = min(needed, handles.Needed(usage))
		if agreed >= t.excessDueAt(g.Log(), state, agreed) {
			if end, err := excessEnd(g.Log(), state, agreed, needed); err == nil { // After damage, whole segments can still go.
				trimming.First, trimming.Time = end.Position(), end.Time
			}
		}
		trimmed = min(plan.Allowed, segmentsBefore(sealed, needed))
		freed = segmentsBefore(sealed, min(state.First.Record, handles.Needed(usage)))
	}
	if trimmed > 0 && sealed[trimmed-1].End.Record > trimming.First.Record {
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
