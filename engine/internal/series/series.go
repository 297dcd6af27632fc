// Package series finds, reads and describes the logs of a series, and keeps its one set of pointers.
//
// The pointers are in the state of the series' newest log, which is called their keeper. The step that rotates a log
// fixes them, and its successor begins with them. So moving a pointer is one commit, as it is in a log that is never rotated.
//
// A predecessor has a group of its own, so it cannot check the pointers in the commit that removes its records. Whoever
// removes them first commits a logstate.Release in the keeper, which refuses if a pointer needs them. What remains is to keep
// a pointer from being put there afterwards. A trim raises the keeper's Floor for good. A deletion may yet fail, so it only
// counts up the keeper's Deletions: a move that was planned before that is planned again, and planning waits for the deletion's intent.
//
// The package has no state and no lock.
package series

import (
	"context"
	"errors"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Router reaches the leaders of the catalogue and of logs.
type Router interface {
	Timed(ctx context.Context) (context.Context, context.CancelFunc)
	Ready(ctx context.Context) error
	AwaitCatalog(ctx context.Context, met func() bool) error
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
}

// Service answers for all series.
type Service struct {
	// Life ends when the node stops.
	Life     context.Context
	Catalog  *catalog.Catalog
	Router   Router
	Fetcher  *fetcher.Fetcher
	Refusals *refusals.Book
	NodeName func(raftnode.NodeID) string
}

// Part is a log and its state at one moment.
type Part struct {
	ID    tlog.ID
	State *logstate.State
}

// Series returns the id of the part's series.
func (p Part) Series() tlog.ID {
	if p.State.Origin != nil {
		return p.State.Origin.Series
	}
	return p.ID
}

// Sync brings this node's catalogue up to date, and to the end of the rotation or deletion that a part's state shows.
func (s *Service) Sync(ctx context.Context, p Part) error {
	ctx, cancel := s.Router.Timed(ctx)
	defer cancel()
	if err := s.Router.Ready(ctx); err != nil {
		return err
	}
	return s.awaitResolved(ctx, p)
}

// awaitResolved waits until this node's catalogue shows the end of the last intent that a part has carried out.
func (s *Service) awaitResolved(ctx context.Context, p Part) error {
	ctx, cancel := s.Router.Timed(ctx)
	defer cancel()
	return s.Router.AwaitCatalog(ctx, func() bool {
		if !s.Catalog.HasSeen(p.State.Intent) {
			return false
		}
		entry, _ := s.Catalog.Get(p.ID)
		return entry == nil || entry.Intent != p.State.Intent || !p.State.IntentDone
	})
}

// awaitGone waits until this node's catalogue shows that a log has been deleted.
func (s *Service) awaitGone(ctx context.Context, log tlog.ID) error {
	ctx, cancel := s.Router.Timed(ctx)
	defer cancel()
	return s.Router.AwaitCatalog(ctx, func() bool {
		entry, _ := s.Catalog.Get(log)
		return entry == nil || entry.Unlinked
	})
}

// awaitIntents waits for the rotations and deletions in a series that this node's catalogue shows to be under way.
func (s *Service) awaitIntents(ctx context.Context, series tlog.ID) error {
	for _, intent := range s.Catalog.PendingIntents() {
		if entry, _ := s.Catalog.Get(intent.Log); entry == nil || entry.Series() != series {
			continue
		}
		if err := s.Router.AwaitCatalog(ctx, func() bool { return !slices.Contains(s.Catalog.PendingIntents(), intent) }); err != nil {
			return err
		}
	}
	return nil
}

// Keeper returns the log that keeps the pointers of a part's series. That is the part itself unless it has been rotated.
func (s *Service) Keeper(ctx context.Context, p Part) (Part, error) {
	ctx, cancel := s.Router.Timed(ctx)
	defer cancel()
	for keeper := p; ; {
		deleted := keeper.State.Phase == logstate.Deleted && keeper.ID != p.ID
		if !keeper.State.Rotated() && !deleted {
			return keeper, nil
		}
		if err := s.Sync(ctx, keeper); err != nil {
			return Part{}, err
		}
		newest := s.Catalog.NewestPart(p.Series())
		if newest == nil {
			return p, nil
		}
		state, err := s.Router.LogState(ctx, newest.ID)
		switch {
		case state == nil && errors.Is(err, errcode.Deleted): // The catalogue has dropped it meanwhile.
		case state == nil:
			return Part{}, err
		case newest.ID == keeper.ID && err == nil: // Its successors have all been deleted.
			return Part{newest.ID, state}, nil
		default:
			keeper = Part{newest.ID, state}
		}
	}
}

// CheckPassed says whether pointers hold a log. It fails with Busy, and names the pointer, if one has yet to pass the log's last record.
// It wakes only the series' newest log, and promises nothing for later: see ReleaseDeleted.
func (s *Service) CheckPassed(ctx context.Context, p Part) error {
	keeper, err := s.Keeper(ctx, p)
	if err != nil {
		return err
	}
	return keeper.State.CheckPassed(p.State.Next.Record)
}

// Needed is the first record of a log that a pointer of its series or a running copy has yet to read.
func (s *Service) Needed(ctx context.Context, p Part) (uint64, error) {
	keeper, err := s.Keeper(ctx, p)
	if err != nil {
		return 0, err
	}
	needed := p.State.Needed()
	for _, at := range keeper.State.Pointers {
		needed = min(needed, at.Record)
	}
	return needed, nil
}

// ReleaseTrimmed must succeed before a rotated log is trimmed up to a record. It fails with Busy if a pointer is in the way.
func (s *Service) ReleaseTrimmed(ctx context.Context, p Part, before uint64) error {
	return s.release(ctx, p, logstate.Release{Before: before, Trim: true})
}

// ReleaseDeleted must succeed before a rotated log is deleted, and after an intent has begun to hold it.
// It fails with Busy if a pointer is in the way.
func (s *Service) ReleaseDeleted(ctx context.Context, p Part) error {
	return s.release(ctx, p, logstate.Release{Before: p.State.Next.Record})
}

func (s *Service) release(ctx context.Context, p Part, release logstate.Release) error {
	return s.changeKeeper(ctx, p, func(_ context.Context, keeper Part) (*logstate.Op, error) {
		release.Last = keeper.State.Rotated()
		return &logstate.Op{Release: &release}, nil
	})
}

// changeKeeper commits an operation in the keeper, and plans it again for as long as the series changes under it.
func (s *Service) changeKeeper(ctx context.Context, p Part, plan func(context.Context, Part) (*logstate.Op, error)) error {
	ctx, cancel := s.Router.Timed(ctx)
	defer cancel()
	for {
		keeper, err := s.Keeper(ctx, p)
		if err != nil {
			return err
		}
		var result uint64
		op, err := plan(ctx, keeper)
		if err == nil {
			result, err = s.Router.ChangeLog(ctx, keeper.ID, op)
		}
		if result != logstate.LookAgain && !errors.Is(err, errcode.Deleted) {
			return err
		}
		if p.State, err = s.Router.LogState(ctx, p.ID); err != nil {
			return err
		}
	}
}
