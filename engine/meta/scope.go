package meta

import (
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Scope is what a certificate, and a mount made with it, limit a caller to. A nil Scope is no limit.
// Whether a file is inside it depends on the tree, so that check is the catalogue's: Catalog.Confine.
type Scope struct {
	// Name is the certificate's.
	Name string
	// Dir is the top of the subtree, and Path is where that was when the scope was made.
	Dir  tlog.ID
	Path string
	// Granted is the certificate's directory. If Dir is moved from below it, nothing is inside the scope any more.
	Granted  tlog.ID
	ReadOnly bool
	// MayOperate says that the caller's uid is one of the nodes' own, so that it can be the operator's.
	MayOperate bool
}

// Confines reports whether some of the tree is outside the scope.
func (s *Scope) Confines() bool { return s != nil && s.Dir != Root }

// AllowChange refuses a scope that is read-only.
func (s *Scope) AllowChange() error {
	if s != nil && s.ReadOnly {
		return errcode.ReadOnly.New("the certificate for %q, or its mount, is read-only", s.Name)
	}
	return nil
}

// Outside returns the error for something that is not in the scope. It does not say whether that exists.
func (s *Scope) Outside(what string) error {
	return errcode.Denied.New("%s is outside %q, the subtree to which %q is confined", what, s.Path, s.Name)
}
