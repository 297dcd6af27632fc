package meta

import (
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

const (
	protectNone          = "none"
	protectUntilArchived = "until-archived"
)

func formatProtect(s *Settings) string {
	switch {
	case s.ProtectFor != 0: // A successor may have both: this from its directory, and the other from its predecessor.
		return formatAge(uint64(s.ProtectFor))
	case s.Protect:
		return protectUntilArchived
	}
	return protectNone
}

func setProtect(s *Settings, value string) (err error) {
	s.Protect, s.ProtectFor = strings.EqualFold(value, protectUntilArchived), 0
	if !IsTimedProtect(value) {
		return nil
	}
	if _, err := ParseDuration(value); err != nil {
		return errcode.Invalid.New("%q is not %s, %s or a length of time such as 400d", value, protectNone, protectUntilArchived)
	}
	s.ProtectFor, err = parseAtLeast(value, time.Second)
	return err
}

// IsTimedProtect reports whether a value for protect is to be read as a length of time.
func IsTimedProtect(value string) bool {
	return value != "" && !strings.EqualFold(value, protectNone) && !strings.EqualFold(value, protectUntilArchived)
}

// checkAgainstProtect refuses a setting, just changed, that promises a removal which a timed protect would prevent.
// Protect itself is never refused for that, so that records can always be kept for longer. It then holds the others back.
func (s *Settings) checkAgainstProtect(name string) error {
	switch {
	case s.ProtectFor == 0:
	case name == "expire.after" && s.ExpireAfter.Set && s.ExpireAfter.Value < uint64(s.ProtectFor):
		return errcode.Invalid.New("expire.after=%s contradicts protect=%s, which cannot be shortened", s.Get(name), formatProtect(s))
	case name == "retain.max-bytes" && s.RetainMaxBytes.Set:
		return errcode.Invalid.New("retain.max-bytes contradicts protect=%s, under which no cap can be kept", formatProtect(s))
	}
	return nil
}

// checkProtectChange says whether protect may go from what it was to what it is.
func (s *Settings) checkProtectChange(old *Settings, byOperator bool) error {
	switch {
	case s.ProtectFor < old.ProtectFor:
		return errcode.NotPermitted.New("protect is %s, and nobody can shorten or lift that", formatProtect(old))
	case byOperator:
	case s.ProtectFor != old.ProtectFor:
		return errcode.NotPermitted.New("only the user who runs the daemon can set protect to a length of time")
	case old.Protect && !s.Protect:
		return errcode.NotPermitted.New("only the user who runs the daemon can lift protect")
	}
	return nil
}

// KeepProtectOf lengthens a timed protect to that of other settings, where that is longer.
func (s *Settings) KeepProtectOf(other *Settings) { s.ProtectFor = max(s.ProtectFor, other.ProtectFor) }
