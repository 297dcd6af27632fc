package series

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// A log that has no quorum holds up the status for this long, and is then listed without its state.
const partTimeout = 3 * time.Second

// Describe adds to a log's status the pointers of its series and, if it has other logs, the series itself.
// Only the status of the newest log lists the others. What the caller could not reach by name is left out.
func (s *Service) Describe(ctx context.Context, c meta.Caller, p Part, status *meta.Status) error {
	status.Pointers = []meta.PointerStatus{}
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	keeper, err := s.Keeper(ctx, p)
	if err != nil {
		return err
	}
	v := s.visit(c, p.ID)
	if v.reach(keeper.ID) != nil || keeper.State.Attrs.AllowInspect(c) != nil {
		return nil
	}
	status.Pointers = s.Pointers(keeper)
	if !p.State.InSeries() {
		return nil
	}
	if keeper.ID != p.ID {
		status.Series = &meta.SeriesStatus{Newest: s.pathFor(c, keeper.ID)}
		return nil
	}
	if err := s.Sync(ctx, p); err != nil {
		return err
	}
	parts := slices.DeleteFunc(s.Catalog.Parts(p.Series()), func(e *catalog.Entry) bool { return e.ID > p.ID || v.reach(e.ID) != nil })
	status.Series = &meta.SeriesStatus{Newest: s.pathFor(c, p.ID), Logs: len(parts)}
	for i := 1; i < len(parts); i++ {
		if !parts[i].Follows(parts[i-1]) {
			status.Series.Missing++
		}
	}
	if len(parts) > meta.OldestPartsListed+meta.NewestPartsListed {
		status.Series.Unlisted = len(parts) - meta.OldestPartsListed - meta.NewestPartsListed
		parts = slices.Delete(parts, meta.OldestPartsListed, len(parts)-meta.NewestPartsListed)
	}
	status.Series.Parts = s.describeAll(ctx, c, parts)
	return nil
}

func (s *Service) describeAll(ctx context.Context, c meta.Caller, parts []*catalog.Entry) []meta.PartStatus {
	described := make([]meta.PartStatus, len(parts))
	var asking sync.WaitGroup
	for i, entry := range parts {
		asking.Go(func() {
			part := &described[i]
			*part = meta.PartStatus{ID: entry.ID, Path: s.pathFor(c, entry.ID), State: "unknown", First: entry.Start.Record, Next: entry.Start.Record}
			if entry.Ending != nil {
				part.Next = entry.Ending.Next.Record
			}
			if state, err := s.Router.LogState(ctx, entry.ID); err == nil && state.Attrs.AllowInspect(c) == nil {
				s.addState(part, entry, state)
			}
		})
	}
	asking.Wait()
	return described
}

func (s *Service) addState(part *meta.PartStatus, entry *catalog.Entry, state *logstate.State) {
	part.State, part.First, part.Next, part.Size = state.Phase.String(), state.First.Record, state.Next.Record, state.Size()
	first := state.FirstTime
	if state.Rotated() {
		first = state.Handover.Ending.FirstTime
	}
	if state.First.Record < state.Next.Record {
		part.FirstTime, part.LastTime = time.Unix(0, max(first, state.TrimmedTime)).UTC(), time.Unix(0, state.LastTime).UTC()
	}
	if state.Archived() {
		part.ArchivedTo = state.ArchiveJob().URL
		return
	}
	for _, replica := range entry.Placement.Staying() {
		part.Nodes = append(part.Nodes, s.NodeName(replica.Node()))
	}
	slices.Sort(part.Nodes)
}

// pathFor returns a log's path from the top of what the caller can see.
func (s *Service) pathFor(c meta.Caller, log tlog.ID) string {
	chain, err := s.Catalog.Chain(log).Within(c.Scope)
	if err != nil {
		return ""
	}
	return meta.JoinNames(chain.Below(chain[0].ID))
}
