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
	case name == "retain.idle-reader", name == "archive.after":
		err = s.Versions.Require(ctx, 2, name)
	case name == "rotate.every", name == "rotate.bytes", name == "expire.after":
		err = s.checkNamePolicy(ctx, c, entry, change)
	case name == "protect" && !change.Remove && meta.IsTimedProtect(change.Value):
		err = s.Versions.Require(ctx, 2, "protect as a length of time")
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

// checkNamePolicy guards the settings by which the cluster makes or removes names. It does so only for a caller who could.
func (s *Service) checkNamePolicy(ctx context.Context, c meta.Caller, entry *catalog.Entry, change meta.XattrChange) error {
	if err := s.Versions.Require(ctx, 2, change.Name); err != nil || entry.Kind != meta.Log || change.Remove {
		return err
	}
	dir, err := s.Tree.Stat(ctx, entry.Parent)
	if err == nil && dir.Allow(c, meta.Write|meta.Search) != nil {
		err = errcode.Denied.New("%s changes names in the log's directory, and user %d may not write there", change.Name, c.UID)
	}
	return err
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
