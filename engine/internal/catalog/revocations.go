package catalog

import (
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// MaxRevocations bounds the names that have been revoked.
const MaxRevocations = 1 << 16

// Revocation withdraws the host and client certificates that were issued under a name up to some time.
type Revocation struct {
	// Name is in lower case, and stands for the name in any case.
	Name string `cbor:"1,keyasint"`
	// UnixNano is the time.
	UnixNano int64 `cbor:"2,keyasint"`
}

// Revocations returns the latest revocation of each name, in order of name. The caller must not change them.
func (c *Catalog) Revocations() []Revocation {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.Revoked
}

// RevocationOf returns the latest revocation of a name.
func (c *Catalog) RevocationOf(name string) (Revocation, bool) {
	all := c.Revocations()
	if i, found := findRevocation(all, strings.ToLower(name)); found {
		return all[i], true
	}
	return Revocation{}, false
}

func findRevocation(all []Revocation, name string) (int, bool) {
	return slices.BinarySearchFunc(all, name, func(r Revocation, name string) int { return strings.Compare(r.Name, name) })
}

func (c *Catalog) revoke(r Revocation) error {
	r.Name = strings.ToLower(r.Name)
	switch i, found := findRevocation(c.Revoked, r.Name); {
	case found:
		c.Revoked = slices.Clone(c.Revoked)
		c.Revoked[i].UnixNano = max(c.Revoked[i].UnixNano, r.UnixNano)
	case len(c.Revoked) >= MaxRevocations:
		return errcode.TooMany.New("%d names have been revoked, which is the limit; replace the certificate authority", MaxRevocations)
	default:
		c.Revoked = slices.Concat(c.Revoked[:i], []Revocation{r}, c.Revoked[i:])
	}
	return nil
}
