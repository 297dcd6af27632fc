package attrs

import (
	"cmp"
	"context"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func (s *Service) changeSetting(ctx context.Context, c meta.Caller, entry *catalog.Entry, change meta.XattrChange) (err error) {
	switch name := change.Name; {
	case name == "framing" && entry.Kind == meta.Log:
		return s.changeFraming(ctx, c, entry, change)
	case name == "retain.idle-reader":
		err = s.Versions.Require(ctx, 2, name)
	case name == "on-failure" && !change.Remove && strings.EqualFold(change.Value, "close"):
		err = s.Versions.Require(ctx, 2, "on-failure=close")
	case name == "archive-on-close" && !change.Remove && change.Value != "":
		change.Value, err = s.checkArchiveOnClose(ctx, c, entry.ID, change.Value)
	}
	if err != nil {
		return err
	}
	return s.SetAttr(ctx, c, entry.ID, meta.Change{Setting: &change})
}

// checkArchiveOnClose contacts the destination only for a caller who may change the setting.
func (s *Service) checkArchiveOnClose(ctx context.Context, c meta.Caller, id tlog.ID, url string) (string, error) {
	info, err := s.Tree.Stat(ctx, id)
	if err == nil {
		err = info.RequireOwner(c)
	}
	if err != nil {
		return "", err
	}
	return s.Destinations.CheckDestination(ctx, url)
}

// changeFraming returns once the writers that are open have heard of the change, because it is they who cut the records.
func (s *Service) changeFraming(ctx context.Context, c meta.Caller, log *catalog.Entry, change meta.XattrChange) error {
	state, err := s.ownedState(ctx, c, log.ID)
	if err == nil && state.LastTime != 0 {
		err = s.Versions.Require(ctx, 2, "changing the framing of a log that has had records")
	}
	if err != nil {
		return err
	}
	err = s.SetAttr(ctx, c, log.ID, meta.Change{Setting: &change})
	if err != nil && !errcode.Uncertain(err) {
		return err
	}
	ctx, cancel := s.Router.Timed(ctx)
	defer cancel()
	return cmp.Or(err, s.Writers.Reframe(ctx, log.Lineage))
}
