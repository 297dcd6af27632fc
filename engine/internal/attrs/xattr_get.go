package attrs

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Linux passes no longer attribute than this.
const maxValueBytes = 64 << 10

// GetXattr returns an extended attribute.
func (s *Service) GetXattr(ctx context.Context, c meta.Caller, id tlog.ID, attr string) (string, error) {
	if err := checkNamespace(attr); err != nil {
		return "", err
	}
	value, set, err := s.get(ctx, c, id, attr)
	if err == nil && !set {
		err = errcode.NoAttribute.New("attribute %q is not set", attr)
	}
	return value, err
}

func (s *Service) get(ctx context.Context, c meta.Caller, id tlog.ID, attr string) (value string, set bool, err error) {
	if name, control := controlName(attr); control {
		value, err = s.getControl(ctx, c, id, name)
		// Users may learn why they were refused, even if that was for want of permission or of a quorum.
		if reason := s.Refusals.ReasonFor(id, c); name == errorAttr && err != nil && reason != "" {
			return reason, true, nil
		}
		return value, value != "" || name == errorAttr, err // The error is always set, so that a script can always print it.
	}
	info, err := s.inspect(ctx, c, id)
	if err != nil {
		return "", false, err
	}
	value, set = info.Xattrs[attr]
	return value, set, nil
}

func (s *Service) inspect(ctx context.Context, c meta.Caller, id tlog.ID) (meta.Info, error) {
	info, err := s.Tree.Stat(ctx, id)
	if err != nil {
		return info, err
	}
	return info, info.AllowInspect(c)
}

func (s *Service) getControl(ctx context.Context, c meta.Caller, id tlog.ID, name string) (string, error) {
	entry, err := s.Router.Entry(ctx, id)
	if err != nil {
		return "", err
	}
	if show := readOnlyAttrs[name]; show != nil && entry.Kind == meta.Log {
		status, err := s.statusFor(ctx, c, id, name)
		if err != nil {
			return "", err
		}
		return show(status), nil
	}
	if pointer, isPointer := strings.CutPrefix(name, pointerPrefix); isPointer && entry.Kind == meta.Log {
		return s.getPointer(ctx, c, id, pointer)
	}
	info, err := s.inspect(ctx, c, id)
	if err != nil {
		return "", err
	}
	if meta.IsSetting(name) {
		return info.Settings.Get(name), nil
	}
	if name == errorAttr {
		return s.Refusals.ReasonFor(id, c), nil
	}
	return "", checkControlName(name)
}

// statusFor returns as much of a log's status as one attribute needs.
func (s *Service) statusFor(ctx context.Context, c meta.Caller, log tlog.ID, name string) (*meta.Status, error) {
	switch name {
	case statusAttr:
		return s.Reporter.Status(ctx, c, log)
	case "leader", "nodes":
		status, _, err := s.Reporter.FromLeader(ctx, c, log)
		return status, err
	}
	state, err := s.Router.LogState(ctx, log)
	if err != nil {
		return nil, err
	}
	err = state.Attrs.AllowInspect(c)
	if err == nil && name == digestAttr {
		err = s.askForDigest(ctx, log, state)
	}
	return s.Reporter.Brief(c, log, state), err
}

// statusJSON leaves out the parts of a series, and then pointers and exports, until the status fits in an attribute.
func statusJSON(full *meta.Status) string {
	for s := *full; ; s.Shortened = true {
		encoded, _ := json.Marshal(s) // A Status always encodes.
		listsParts := s.Series != nil && len(s.Series.Parts) > 0
		if len(encoded) <= maxValueBytes || len(s.Pointers)+len(s.Exports) == 0 && !listsParts {
			return string(encoded)
		}
		if listsParts {
			s.Series = new(*s.Series)
			s.Series.Parts, s.Series.Unlisted = nil, s.Series.Logs
			continue
		}
		s.Pointers = s.Pointers[:len(s.Pointers)/2]
		s.Exports = s.Exports[(len(s.Exports)+1)/2:]
	}
}

// ListXattrs names a file's attributes. Of the control attributes it lists only status, so that copying them all controls nothing.
func (s *Service) ListXattrs(ctx context.Context, id tlog.ID) ([]string, error) {
	info, err := s.Tree.Stat(ctx, id)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(info.Xattrs))
	if info.Kind == meta.Log {
		names = append(names, meta.ControlPrefix+statusAttr)
	}
	return names, nil
}
