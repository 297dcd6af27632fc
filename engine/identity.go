package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/mesh"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/tlog"
)

const identityKey = "identity"

// identity is what a node remembers about itself.
type identity struct {
	mesh.Identity
	// Address is where the other nodes expect this one.
	Address string
	// Clustered says that the node has had company, and so cannot run without a network.
	Clustered bool
	// StoppedOnPurpose says that the last run ended with Close.
	StoppedOnPurpose bool
}

func loadIdentity(store *tlog.Store) (id identity, err error) {
	stored, err := store.Get(identityKey)
	if err != nil || stored == nil {
		id.Disk = mesh.RandomName()
		return id, err
	}
	return id, request.Unmarshal(stored, &id)
}

func (id identity) save(store *tlog.Store) error { return store.Put(identityKey, request.Marshal(id)) }

// check refuses a command line that contradicts the data directory.
func (id identity) check(c *Config) error {
	peers := mesh.PeerList(c.Peers)
	switch {
	case c.Network == nil && (len(c.Peers) > 0 || c.Join != ""), c.Network != nil && (c.Name == "" || c.Address == ""):
		return errors.New("a node in a cluster needs a name, a listen address and certificates")
	case len(c.Peers) > 0 && c.Join != "":
		return errors.New("give either the founders or a node to join, not both")
	case len(c.Peers) > 0 && c.Peers[c.Name] == "":
		return fmt.Errorf("the peer list does not name this node, %s", c.Name)
	case id.Cluster == "":
		return nil
	case id.Clustered && c.Network == nil:
		return fmt.Errorf("the data directory belongs to %s, a member of a cluster, which needs its name, listen address and certificates", id.Name)
	case id.Clustered && c.Name != id.Name:
		return fmt.Errorf("the data directory belongs to node %s, not %s", id.Name, c.Name)
	case len(c.Peers) > 0 && id.Peers == "":
		return errors.New("the data directory's cluster began as one node, or was recovered as one; start it without --peers")
	case len(c.Peers) > 0 && peers != id.Peers:
		return fmt.Errorf("the peer list has changed: the cluster was founded with %q, and new nodes join it", id.Peers)
	case id.Clustered && c.Address != id.Address:
		return fmt.Errorf("the cluster knows %s at %s, not at %s; to move it, join it again with an empty data directory", id.Name, id.Address, c.Address)
	case c.Join != "" && !id.Clustered:
		return errors.New("the data directory holds a cluster of its own; a node joins with an empty one")
	}
	return nil
}

// establishIdentity loads who this node is, or founds or enters a cluster.
func (e *Engine) establishIdentity(ctx context.Context) error {
	c := &e.config
	if address := c.Peers[c.Name]; address != "" {
		c.Address = address
	}
	id, err := loadIdentity(e.store)
	if err == nil {
		err = id.check(c)
	}
	if err != nil {
		return err
	}
	hostname, _ := os.Hostname()
	id.Name, id.Address, id.Boot = cmp.Or(c.Name, id.Name, hostname, "local"), c.Address, id.Boot+1
	now := c.Clock().UnixNano()
	root := meta.Attrs{Mode: 0o755, UID: c.Operator.UID, GID: c.Operator.GID, Atime: now, Mtime: now, Ctime: now}
	if id.Cluster == "" {
		id.Peers = mesh.PeerList(c.Peers)
		if c.Network == nil {
			id.Identity = mesh.Found(id.Identity, []catalog.Member{{Name: id.Name, Address: id.Address, Disk: id.Disk}}, root)
		}
	}
	// The disk's name must be durable before any other node hears it.
	stoppedOnPurpose := id.StoppedOnPurpose
	id.StoppedOnPurpose = false
	if err := id.save(e.store); err != nil {
		return err
	}
	if c.Network != nil {
		e.mesh = mesh.New(mesh.Config{Network: c.Network, Address: c.Address, Peers: c.Peers, Join: c.Join, Logger: c.Logger}, id.Identity)
	}
	if id.Cluster == "" {
		if id.Identity, err = e.mesh.Enrol(ctx, root); err != nil {
			return err
		}
		id.Clustered = len(id.Seeds) > 1
		if err := id.save(e.store); err != nil {
			return err
		}
	}
	e.identity = id
	e.identity.StoppedOnPurpose = stoppedOnPurpose
	return nil
}
