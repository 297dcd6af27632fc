package attrs

import (
	"context"
	"regexp"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// ChangeXattr sets or removes an extended attribute, which may be a setting or an action.
func (s *Service) ChangeXattr(ctx context.Context, c meta.Caller, id tlog.ID, change meta.XattrChange) error {
	if err := checkNamespace(change.Name); err != nil {
		return err
	}
	name, control := controlName(change.Name)
	if !control {
		return s.changeStored(ctx, c, id, change)
	}
	change.Name = name
	change.Value = strings.TrimRight(change.Value, "\x00\r\n") // A value from echo or from C ends in a newline or a NUL that is not meant.
	if name != "rotate" {
		change.Value = strings.TrimSpace(change.Value)
	}
	return s.Refusals.Note(id, c.UID, s.changeControl(ctx, c, id, change))
}

func (s *Service) changeStored(ctx context.Context, c meta.Caller, id tlog.ID, change meta.XattrChange) error {
	if len(change.Value) > meta.MaxXattrBytes {
		return meta.ErrXattrsTooLarge
	}
	ctx, cancel := s.Router.Timed(ctx)
	defer cancel()
	if !change.Remove {
		if err := s.Tree.CheckRoom(ctx); err != nil {
			return err
		}
	}
	return s.SetAttr(ctx, c, id, meta.Change{Xattr: &change})
}

func (s *Service) changeControl(ctx context.Context, c meta.Caller, id tlog.ID, change meta.XattrChange) error {
	name := change.Name
	if len(change.Value) > 2*archiver.MaxURLBytes {
		return errcode.Invalid.New("the value of %s is too long", name)
	}
	entry, err := s.Router.Entry(ctx, id)
	if err != nil {
		return err
	}
	if err := checkControlName(name); err != nil {
		return err
	}
	switch pointer, isPointer := strings.CutPrefix(name, pointerPrefix); {
	case name == statusAttr:
		return nil
	case meta.IsSetting(name):
		return s.changeSetting(ctx, c, entry, change)
	case readOnlyAttrs[name] != nil:
		return errcode.Invalid.New("%s is read-only", name)
	case entry.Kind != meta.Log:
		return errcode.Invalid.New("%s applies to logs only", name)
	case isPointer:
		change.Name = pointer
		return s.ChangePointer(ctx, c, id, change)
	case name == "export" && change.Remove:
		return s.CancelExports(ctx, c, id)
	case change.Remove:
		return errcode.Invalid.New("%s is an action, and cannot be removed", name)
	case name == "archive":
		return s.Archive(ctx, c, id, change.Value)
	case name == "rotate":
		return s.Tree.Rotate(ctx, c, id, change.Value)
	}
	return s.exportAsWritten(ctx, c, id, change.Value)
}

var exportFrom = regexp.MustCompile(`(?i)(?:^|[\s,]+)from\s*=\s*(\S*)$`)

// exportAsWritten takes "URL" or "URL from=N".
func (s *Service) exportAsWritten(ctx context.Context, c meta.Caller, log tlog.ID, value string) error {
	var from *uint64
	if match := exportFrom.FindStringSubmatch(value); match != nil {
		number, err := meta.ParseNumber(match[1])
		if err != nil {
			return err
		}
		from = &number
		value = strings.TrimSuffix(value, match[0])
	}
	_, err := s.Export(ctx, c, log, value, from)
	return err
}
