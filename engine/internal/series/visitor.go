package series

import (
	"context"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// visitor is a caller who has reached one log of a series by name, and goes on from there to others.
type visitor struct {
	catalog *catalog.Catalog
	caller  meta.Caller
	named   tlog.ID
	// dir is the directory that the named log was in.
	dir tlog.ID
}

func (s *Service) visit(caller meta.Caller, named tlog.ID) visitor {
	v := visitor{catalog: s.Catalog, caller: caller, named: named}
	if entry, _ := s.Catalog.Get(named); entry != nil {
		v.dir = entry.Parent
	}
	return v
}

// reach refuses a log that has been moved to where the caller could not have named it.
// A caller may be in a directory without being allowed to search those above it, so the named log's own directory passes.
func (v visitor) reach(log tlog.ID) error {
	if log == v.named {
		return nil
	}
	chain := v.catalog.Chain(log)
	_, err := chain.Within(v.caller.Scope)
	if err == nil && chain[len(chain)-1].Parent != v.dir {
		err = chain.Reach(v.caller)
	}
	return explainOther(err)
}

// open returns a cursor on a log, which reads in the same way as another.
func (v visitor) open(ctx context.Context, like *fetcher.Cursor, log tlog.ID) (*fetcher.Cursor, error) {
	if err := v.reach(log); err != nil {
		return nil, err
	}
	cursor, err := like.OpenOther(ctx, v.caller, log)
	return cursor, explainOther(err)
}

func explainOther(err error) error {
	if errors.Is(err, errcode.Denied) {
		return fmt.Errorf("in another log of the series: %w", err)
	}
	return err
}

// Find returns the first log of a series that is newer than another, or with no other the newest. The caller's permission is not checked.
func (s *Service) Find(ctx context.Context, series tlog.ID, after *tlog.ID, local bool) (tlog.ID, error) {
	if !local {
		ctx, cancel := s.Router.Timed(ctx)
		defer cancel()
		if err := s.Router.Ready(ctx); err != nil {
			return 0, err
		}
		// Until a rotation is resolved, the log that it has closed seems to have no successor.
		if err := s.awaitIntents(ctx, series); err != nil {
			return 0, err
		}
	}
	entry := s.Catalog.NewestPart(series)
	if entry == nil && (after == nil || *after < series) {
		return series, nil // A log that has never been rotated is its own series.
	}
	if after != nil {
		entry = s.Catalog.PartAfter(series, *after)
	}
	if entry == nil {
		return 0, errcode.NotFound.New("the series has no later log")
	}
	return entry.ID, nil
}
