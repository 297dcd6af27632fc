package attrs

import (
	"context"
	"strconv"

	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// ChangePointer sets or releases a named pointer of a log's series. See series.Service.ChangePointer.
func (s *Service) ChangePointer(ctx context.Context, c meta.Caller, log tlog.ID, change meta.XattrChange) error {
	state, err := s.ownedState(ctx, c, log)
	if err == nil {
		err = s.Series.ChangePointer(ctx, c, series.Part{ID: log, State: state}, change)
	}
	return s.Refusals.Note(log, c.UID, err)
}

// getPointer returns the record of a named pointer of a log's series, or "" if there is no such pointer.
func (s *Service) getPointer(ctx context.Context, c meta.Caller, log tlog.ID, name string) (string, error) {
	state, err := s.Router.LogState(ctx, log)
	if err != nil {
		return "", err
	}
	if err := state.Attrs.AllowInspect(c); err != nil {
		return "", err
	}
	at, exists, err := s.Series.Pointer(ctx, c, series.Part{ID: log, State: state}, name)
	if err != nil {
		return "", err
	}
	if exists {
		return strconv.FormatUint(at.Record, 10), nil
	}
	return "", checkControlName(pointerPrefix + name)
}
