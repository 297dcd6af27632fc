package attrs

import (
	"strconv"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// The names in this file follow meta.ControlPrefix.
const (
	statusAttr    = "status"
	errorAttr     = "error"
	digestAttr    = "digest"
	pointerPrefix = "pointer."
)

// readOnlyAttrs show parts of a log's status. One that is empty is unset.
var readOnlyAttrs = map[string]func(*meta.Status) string{
	"state":        func(s *meta.Status) string { return s.State },
	"first":        func(s *meta.Status) string { return strconv.FormatUint(s.First, 10) },
	"next":         func(s *meta.Status) string { return strconv.FormatUint(s.Next, 10) },
	"base-offset":  func(s *meta.Status) string { return strconv.FormatUint(s.BaseOffset, 10) },
	"leader":       func(s *meta.Status) string { return s.Leader },
	"nodes":        func(s *meta.Status) string { return strings.Join(s.Nodes, ",") },
	"close-reason": func(s *meta.Status) string { return s.CloseReason },
	"archived-to":  func(s *meta.Status) string { return s.ArchivedTo },
	digestAttr:     func(s *meta.Status) string { return s.Digest },
	"seal":         func(s *meta.Status) string { return s.Seal },
	errorAttr:      func(s *meta.Status) string { return s.Error },
	statusAttr:     statusJSON,
}

var actionAttrs = map[string]bool{"archive": true, "rotate": true, "export": true}

// controlName returns what follows the prefix. It is in lower case, but for a pointer's own name.
func controlName(attr string) (name string, ok bool) {
	name, ok = strings.CutPrefix(attr, meta.ControlPrefix)
	if ok && strings.HasPrefix(strings.ToLower(name), pointerPrefix) {
		return pointerPrefix + name[len(pointerPrefix):], true
	}
	return strings.ToLower(name), ok
}

func checkControlName(name string) error {
	if meta.IsSetting(name) || readOnlyAttrs[name] != nil || actionAttrs[name] || strings.HasPrefix(name, pointerPrefix) {
		return nil
	}
	return errcode.Invalid.New("there is no attribute %q", meta.ControlPrefix+name)
}

func checkNamespace(attr string) error {
	if !strings.HasPrefix(attr, "user.") {
		return errcode.Unsupported.New("only user. attributes are supported")
	}
	if len(attr) > meta.MaxNameBytes {
		return errcode.Invalid.New("an attribute's name may have %d bytes", meta.MaxNameBytes)
	}
	return nil
}
