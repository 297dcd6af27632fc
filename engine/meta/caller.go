// Package meta is the plain values that describe files: names, owners, modes, times, extended
// attributes, settings and status. It also has the rules for who may use and change them.
package meta

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// Caller is the user on whose behalf something is done. As in the kernel, user 0 is root.
type Caller struct {
	UID    uint32   `cbor:"1,keyasint,omitempty"`
	GID    uint32   `cbor:"2,keyasint,omitempty"`
	Groups []uint32 `cbor:"3,keyasint,omitempty"`
	// LoadGroups, if set, supplies Groups when they turn out to matter.
	LoadGroups func() []uint32 `cbor:"-"`
	// Hidden says that the caller is outside the daemon's PID namespace, so that Groups is only what the user database lists.
	Hidden bool `cbor:"-"`
	// Host and PID say where the caller runs, as far as that is known. An empty Host is the node that it calls.
	Host string `cbor:"-"`
	PID  uint32 `cbor:"-"`
	// Scope, if set, limits the caller beyond its permissions. It is not sent: the node that is called enforces it.
	Scope *Scope `cbor:"-"`
}

// System is the caller of what the cluster does by itself, and of what an earlier check has allowed.
var System = Caller{}

// Resolved returns the caller with its groups filled in, fit to be sent to another node.
func (c Caller) Resolved() Caller {
	if c.LoadGroups != nil && c.UID != 0 {
		c.Groups = c.LoadGroups()
	}
	c.LoadGroups = nil
	return c
}

// Manages reports whether the caller is root or the operator, who may manage nodes.
func (c Caller) Manages(operator Caller) bool {
	return c.IsOperator(operator) || c.IsOperator(System)
}

// IsOperator reports whether the caller is the user who runs the daemon, and not merely one with that uid on some host.
func (c Caller) IsOperator(operator Caller) bool {
	return c.UID == operator.UID && (c.Scope == nil || c.Scope.MayOperate)
}

// InGroup reports whether the caller belongs to a group.
func (c Caller) InGroup(gid uint32) bool {
	return c.GID == gid || slices.Contains(c.Resolved().Groups, gid)
}

// Access is a set of permission bits.
type Access uint32

// The permission bits, as in access(2).
const (
	Search Access = 1 << iota
	Write
	Read
)

// Allow returns nil if the mode grants the caller all of want.
func (a *Attrs) Allow(c Caller, want Access) error {
	if want&Write != 0 && c.Scope.AllowChange() != nil {
		return c.Scope.AllowChange()
	}
	grants := func(shift int) bool { return Access(a.Mode>>shift)&want == want }
	allowed := grants(0)
	switch {
	case c.UID == 0:
		allowed = true
	case c.UID == a.UID:
		allowed = grants(6)
	case grants(3) != allowed && c.InGroup(a.GID):
		allowed = grants(3)
	}
	if allowed {
		return nil
	}
	var note string
	if c.Hidden {
		note = " (the caller is outside the daemon's PID namespace, so only its groups in the user database count)"
	}
	return errcode.Denied.New("permission denied: user %d, on mode %04o and owner %d:%d%s", c.UID, a.Mode, a.UID, a.GID, note)
}

// AllowInspect returns nil for those who may read a file's attributes: its owner, and whoever may read it.
func (a *Attrs) AllowInspect(c Caller) error {
	if a.ownedBy(c) {
		return nil
	}
	return a.Allow(c, Read)
}

func (a *Attrs) ownedBy(c Caller) bool { return c.UID == 0 || c.UID == a.UID }

// RequireOwner returns nil for those who may make the changes that only an owner can: the owner and root.
func (a *Attrs) RequireOwner(c Caller) error {
	if err := c.Scope.AllowChange(); err != nil {
		return err
	}
	if !a.ownedBy(c) {
		return errcode.NotPermitted.New("only the owner, user %d, or root may do this", a.UID)
	}
	return nil
}
