package engine

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// ControlPrefix begins the name of every attribute that tlogfs itself interprets.
const ControlPrefix = "user.tlog."

const (
	statusAttr    = "status"
	pointerPrefix = "pointer."
)

// readOnlyAttrs show parts of a log's status. An empty one is unset.
var readOnlyAttrs = map[string]func(*Status) string{
	"state":        func(s *Status) string { return s.State },
	"first":        func(s *Status) string { return strconv.FormatUint(s.First, 10) },
	"next":         func(s *Status) string { return strconv.FormatUint(s.Next, 10) },
	"base-offset":  func(s *Status) string { return strconv.FormatUint(s.BaseOffset, 10) },
	"leader":       func(s *Status) string { return s.Leader },
	"nodes":        func(s *Status) string { return strings.Join(s.Nodes, ",") },
	"close-reason": func(s *Status) string { return s.CloseReason },
	"archived-to":  func(s *Status) string { return s.ArchivedTo },
	"error":        func(s *Status) string { return s.Error },
}

var actionAttrs = []string{"archive", "rotate", "export"}

// controlName returns what follows ControlPrefix, in lower case but for a pointer's own name.
func controlName(attr string) (name string, ok bool) {
	if name, ok = strings.CutPrefix(attr, ControlPrefix); ok && strings.HasPrefix(strings.ToLower(name), pointerPrefix) {
		return pointerPrefix + name[len(pointerPrefix):], true
	}
	return strings.ToLower(name), ok
}

func checkNamespace(attr string) error {
	if !strings.HasPrefix(attr, "user.") {
		return errcode.Unsupported.New("only user. attributes are supported")
	}
	if len(attr) > catalog.MaxNameBytes {
		return errcode.Invalid.New("an attribute's name may have %d bytes", catalog.MaxNameBytes)
	}
	return nil
}

func unknownAttr(name string) error {
	return errcode.Invalid.New("there is no attribute %q", ControlPrefix+name)
}

// GetXattr returns an extended attribute.
func (e *Engine) GetXattr(ctx context.Context, c Caller, id ID, attr string) (string, error) {
	if err := checkNamespace(attr); err != nil {
		return "", err
	}
	var value string
	var set bool
	if name, control := controlName(attr); control {
		var err error
		if value, err = e.getControl(ctx, c, id, name); err != nil {
			return "", err
		}
		set = value != "" || name == "error" // so that a script can always print it
	} else {
		info, err := e.readableInfo(ctx, c, id)
		if err != nil {
			return "", err
		}
		value, set = info.Attrs.Xattrs[attr]
	}
	if !set {
		return "", errcode.NoAttribute.New("attribute %q is not set", attr)
	}
	return value, nil
}

func mayInspect(c Caller, attrs *meta.Attrs) error {
	if attrs.RequireOwner(c) == nil {
		return nil
	}
	return attrs.Allow(c, meta.Read)
}

func (e *Engine) readableInfo(ctx context.Context, c Caller, id ID) (Info, error) {
	info, err := e.Stat(ctx, id)
	if err != nil {
		return info, err
	}
	return info, mayInspect(c, info.Attrs)
}

func (e *Engine) getControl(ctx context.Context, c Caller, id ID, name string) (string, error) {
	entry, err := e.entry(ctx, id)
	if err != nil {
		return "", err
	}
	if entry.Kind == catalog.Log && (name == statusAttr || name == "leader" || name == "nodes") {
		status, err := e.Status(ctx, c, id)
		if err != nil {
			return "", err
		}
		if name == statusAttr {
			return status.asAttribute(), nil
		}
		return readOnlyAttrs[name](status), nil
	}
	info, err := e.readableInfo(ctx, c, id)
	if err != nil {
		return "", err
	}
	switch pointer, isPointer := strings.CutPrefix(name, pointerPrefix); {
	case meta.IsSetting(name):
		return info.Attrs.Settings.Get(name), nil
	case !isPointer && readOnlyAttrs[name] == nil && name != statusAttr && !slices.Contains(actionAttrs, name):
		return "", unknownAttr(name)
	case info.Log == nil && name == "error":
		refusal, _ := e.refusals.Get(id)
		return refusal, nil
	case info.Log == nil:
	case readOnlyAttrs[name] != nil:
		return readOnlyAttrs[name](e.describe(entry, info.Log)), nil
	case isPointer:
		if at, exists := info.Log.Pointers[pointer]; exists {
			return strconv.FormatUint(at.Record, 10), nil
		}
	}
	return "", nil
}

// ListXattrs names a file's attributes. Of the control attributes only status is listed, so that copying them all controls nothing.
func (e *Engine) ListXattrs(ctx context.Context, id ID) ([]string, error) {
	info, err := e.Stat(ctx, id)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(info.Attrs.Xattrs))
	if info.Log != nil {
		names = append(names, ControlPrefix+statusAttr)
	}
	return names, nil
}

// ChangeXattr sets or removes an extended attribute, which may be a setting or an action.
func (e *Engine) ChangeXattr(ctx context.Context, c Caller, id ID, change meta.XattrChange) error {
	if err := checkNamespace(change.Name); err != nil {
		return err
	}
	name, control := controlName(change.Name)
	if !control {
		return e.changeStored(ctx, c, id, change)
	}
	// A value from echo or from C ends in a newline or a NUL that is not meant.
	change.Name, change.Value = name, strings.TrimRight(change.Value, "\x00\r\n")
	if name != "rotate" {
		change.Value = strings.TrimSpace(change.Value)
	}
	if len(change.Value) > 2*maxURLBytes {
		return e.refused(id, errcode.Invalid.New("the value of %s is too long", name))
	}
	return e.refused(id, e.changeControl(ctx, c, id, change))
}

func (e *Engine) changeStored(ctx context.Context, c Caller, id ID, change meta.XattrChange) error {
	if len(change.Value) > meta.MaxXattrBytes {
		return meta.ErrXattrsTooLarge
	}
	ctx, cancel := e.timed(ctx)
	defer cancel()
	if !change.Remove { // on full disks it is refused as a directory is
		if _, err := e.candidates(ctx, meta.DefaultReplicas); err != nil {
			return err
		}
	}
	return e.SetAttr(ctx, c, id, meta.Change{Xattr: &change})
}

var exportFrom = regexp.MustCompile(`(?i)(?:^|[\s,]+)from\s*=\s*(\S*)$`)

func (e *Engine) changeControl(ctx context.Context, c Caller, id ID, change meta.XattrChange) error {
	entry, err := e.entry(ctx, id)
	if err != nil {
		return err
	}
	name, value := change.Name, change.Value
	switch pointer, isPointer := strings.CutPrefix(name, pointerPrefix); {
	case name == statusAttr:
		return nil
	case meta.IsSetting(name):
		return e.changeSetting(ctx, c, id, change)
	case readOnlyAttrs[name] != nil:
		return errcode.Invalid.New("%s is read-only", name)
	case !isPointer && !slices.Contains(actionAttrs, name):
		return unknownAttr(name)
	case entry.Kind != catalog.Log:
		return errcode.Invalid.New("%s applies to logs only", name)
	case isPointer:
		change.Name = pointer
		return e.changePointer(ctx, c, id, change)
	case name == "export" && change.Remove:
		return e.CancelExports(ctx, c, id)
	case change.Remove:
		return errcode.Invalid.New("%s is an action, and cannot be removed", name)
	case name == "archive":
		return e.Archive(ctx, c, id, value)
	case name == "rotate":
		return e.Rotate(ctx, c, id, value)
	}
	var from *uint64
	if match := exportFrom.FindStringSubmatch(value); match != nil {
		number, err := meta.ParseNumber(match[1])
		if err != nil {
			return err
		}
		from, value = &number, strings.TrimSuffix(value, match[0])
	}
	_, err = e.Export(ctx, c, id, value, from)
	return err
}

func (e *Engine) changeSetting(ctx context.Context, c Caller, id ID, change meta.XattrChange) error {
	if change.Name == "archive-on-close" && !change.Remove && change.Value != "" {
		info, err := e.Stat(ctx, id)
		if err == nil {
			err = info.Attrs.RequireOwner(c)
		}
		if err == nil {
			change.Value, err = e.checkDestination(ctx, change.Value)
		}
		if err != nil {
			return err
		}
	}
	return e.SetAttr(ctx, c, id, meta.Change{Setting: &change})
}
