package catalog

import "github.com/tlogfs/tlogfs/engine/errcode"

// Upgrade raises the cluster version.
type Upgrade struct {
	Version uint32
	// Members is how many members there had been when all of them were found to know the version.
	Members int
}

// ClusterVersion says which commands and formats the cluster may use. See package version.
func (c *Catalog) ClusterVersion() uint32 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return max(c.Version, 1)
}

func (c *Catalog) upgrade(u *Upgrade) error {
	if u.Members != len(c.Members) {
		return errcode.Conflict.New("a node has joined, and may not know version %d", u.Version)
	}
	c.Version = max(c.Version, u.Version)
	return nil
}

// checkJoinerVersion refuses a node that was admitted just before the version rose, and so has not been prepared for it.
func (c *Catalog) checkJoinerVersion(version uint32) error {
	if max(version, 1) < c.Version {
		return errcode.Conflict.New("the cluster version has just risen to %d", c.Version)
	}
	return nil
}
