// Package identity is what a node remembers about itself between runs: its name, its
// disk, its cluster, and how it last stopped. It refuses a command line that contradicts that.
package identity

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/mesh"
)

const key = "identity"

// Store keeps values durably.
type Store interface {
	Get(name string) ([]byte, error)
	Put(name string, value []byte) error
}

// Identity is stored as CBOR under its field names.
type Identity struct {
	mesh.Identity
	// Address is where the other nodes expect this one.
	Address string
	// Clustered says that the node has had peers, and so cannot run without a network.
	Clustered bool
	// StoppedOnPurpose says that the last run ended with a clean stop.
	StoppedOnPurpose bool
}

// New returns an identity that has only a name for the disk.
func New() Identity { return Identity{Identity: mesh.Identity{Disk: mesh.RandomName()}} }

// Load returns the stored identity, or a new one.
func Load(store Store) (id Identity, err error) {
	stored, err := store.Get(key)
	if err != nil || stored == nil {
		return New(), err
	}
	return id, codec.Unmarshal(stored, &id)
}

// Save makes the identity durable.
func (id Identity) Save(store Store) error { return store.Put(key, codec.Marshal(id)) }

// Flags are what the command line says about who a node is.
type Flags struct {
	Name, Address string
	Peers         map[string]string
	Join          string
	HasNetwork    bool
}

// NextRun returns the identity for a new run with these flags, or the reason why they do not fit it.
func (id Identity) NextRun(flags Flags) (Identity, error) {
	if err := cmp.Or(flags.check(), id.check(flags)); err != nil {
		return id, err
	}
	hostname, _ := os.Hostname()
	id.Name = cmp.Or(flags.Name, id.Name, hostname, "local")
	id.Address = flags.Address
	id.Boot++
	id.StoppedOnPurpose = false
	if id.Cluster == "" {
		id.Peers = mesh.PeerList(flags.Peers)
	}
	return id, nil
}

func (f Flags) check() error {
	switch {
	case !f.HasNetwork && (len(f.Peers) > 0 || f.Join != ""), f.HasNetwork && (f.Name == "" || f.Address == ""):
		return errors.New("a node in a cluster needs a name, a listen address and certificates")
	case len(f.Peers) > 0 && f.Join != "":
		return errors.New("give either the founders or a node to join, not both")
	case len(f.Peers) > 0 && f.Peers[f.Name] == "":
		return fmt.Errorf("the peer list does not name this node, %s", f.Name)
	}
	return nil
}

func (id Identity) check(f Flags) error {
	switch {
	case id.Cluster == "":
		return nil
	case id.Clustered && !f.HasNetwork:
		return fmt.Errorf("the data directory belongs to %s, a member of a cluster, which needs its name, listen address and certificates", id.Name)
	case id.Clustered && f.Name != id.Name:
		return fmt.Errorf("the data directory belongs to node %s, not %s", id.Name, f.Name)
	case len(f.Peers) > 0 && id.Peers == "":
		return errors.New("the data directory's cluster began as one node, or was recovered as one; start it without --peers")
	case len(f.Peers) > 0 && mesh.PeerList(f.Peers) != id.Peers:
		return fmt.Errorf("the peer list has changed: the cluster was founded with %q, and new nodes join it", id.Peers)
	case id.Clustered && f.Address != id.Address:
		return fmt.Errorf("the cluster knows %s at %s, not at %s; to move it, join it again with an empty data directory", id.Name, id.Address, f.Address)
	case f.Join != "" && !id.Clustered:
		return errors.New("the data directory holds a cluster of its own; a node joins with an empty one")
	}
	return nil
}
