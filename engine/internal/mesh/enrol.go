package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// callerWait is longer than a running node goes without calling a member that it misses.
const callerWait = probePause + 1500*time.Millisecond

// PeerList writes a list of founders in one canonical way.
func PeerList(peers map[string]string) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(peers)) {
		list = append(list, name+"="+peers[name])
	}
	return strings.Join(list, ",")
}

// RandomName returns a name for a cluster or a disk.
func RandomName() string { return strings.ToLower(rand.Text()[:16]) }

// Found founds a cluster of the given members, of which id must be one.
func Found(id Identity, founders []catalog.Member, root meta.Attrs) Identity {
	for i := range founders {
		founders[i].ID = raftnode.NodeID(i + 1)
		founders[i].State = catalog.Active
	}
	id, _ = id.adopt(Identity{Cluster: RandomName(), Genesis: &Genesis{founders, root}})
	return id
}

// adopt completes the identity of a founder from that of another.
func (id Identity) adopt(other Identity) (_ Identity, founder bool) {
	id.Cluster, id.Genesis, id.Seeds = other.Cluster, other.Genesis, other.Genesis.Founders
	for _, member := range other.Genesis.Founders {
		if member.Disk == id.Disk {
			id.Node = member.ID
		}
	}
	return id, id.Node != 0
}

// Enrol makes a node with an empty data directory part of a cluster, and returns its complete identity.
//
// The first founder by name founds the cluster, once it has seen that every
// other is empty too. Any node that finds a cluster running without its disk
// joins as a new member, so wiped nodes can never start a second history.
func (m *Mesh) Enrol(ctx context.Context, root meta.Attrs) (Identity, error) {
	return m.enrol(ctx, root, join)
}

// Rejoin is Enrol for a node that still has data, which it cannot trust. It waits while a log needs that data.
func (m *Mesh) Rejoin(ctx context.Context) (Identity, error) {
	return m.enrol(ctx, meta.Attrs{}, rejoin)
}

func (m *Mesh) enrol(ctx context.Context, root meta.Attrs, how purpose) (Identity, error) {
	if len(m.Peers) == 0 && m.Join == "" {
		// The first node of a cluster that grew has no other to ask. If it has been wiped, they are calling it.
		select {
		case m.Join = <-m.callers:
		case <-time.After(callerWait):
			id := m.Identity()
			return m.found(id, []catalog.Member{{Name: id.Name, Address: m.Address, Disk: id.Disk}}, root)
		case <-ctx.Done():
			return Identity{}, ctx.Err()
		}
	}
	for {
		id, err := m.tryEnrol(ctx, root, how)
		refused, _ := errors.AsType[*RefusedError](err)
		if err == nil || errors.Is(err, ErrNoCluster) || refused != nil && refused.Final || m.Join != "" && misconfigured(err) {
			return id, err
		}
		m.warnIfLasting("waiting to enter the cluster", id.Name, err)
		if !backoff.Sleep(ctx, redialPause) {
			return id, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

func misconfigured(err error) bool {
	_, untrusted := errors.AsType[certs.UntrustedError](err)
	return untrusted || errors.Is(err, errWireVersion)
}

func (m *Mesh) tryEnrol(ctx context.Context, root meta.Attrs, how purpose) (Identity, error) {
	id := m.Identity()
	if m.Join != "" {
		return m.joinAt(ctx, m.Join, "", how)
	}
	var founders []catalog.Member
	var problem error
	for _, name := range slices.Sorted(maps.Keys(m.Peers)) {
		theirs := id
		if name != id.Name {
			_, answer, err := m.greet(ctx, m.Peers[name], name, hello{Purpose: probe})
			if err != nil {
				problem = errors.Join(problem, fmt.Errorf("founder %s: %w", name, err))
				continue
			}
			theirs = answer.Identity
		}
		if theirs.Genesis != nil {
			if adopted, founder := id.adopt(theirs); founder {
				return adopted, nil
			}
			joined, err := m.joinAt(ctx, m.Peers[name], name, how)
			if refused, _ := errors.AsType[*RefusedError](err); err == nil || refused != nil && refused.Final {
				return joined, err
			}
			problem = errors.Join(problem, err)
		}
		founders = append(founders, catalog.Member{Name: name, Address: m.Peers[name], Disk: theirs.Disk})
	}
	if problem == nil && founders[0].Name != id.Name {
		problem = fmt.Errorf("%s has yet to found it", founders[0].Name)
	}
	if problem != nil {
		return id, problem
	}
	return m.found(id, founders, root)
}

// ErrNoCluster reports that a node which may only join has found no cluster.
var ErrNoCluster = errors.New("no other node has a cluster to join")

func (m *Mesh) found(id Identity, founders []catalog.Member, root meta.Attrs) (Identity, error) {
	if m.JoinOnly {
		return id, ErrNoCluster
	}
	return Found(id, founders, root), nil
}

func (m *Mesh) joinAt(ctx context.Context, address, name string, how purpose) (Identity, error) {
	id := m.Identity()
	_, answer, err := m.greet(ctx, address, name, hello{Purpose: how})
	if answer != nil {
		m.mu.Lock()
		m.joinVersion = max(m.joinVersion, answer.version)
		m.mu.Unlock()
	}
	if err == nil && (answer.Identity.Genesis == nil || answer.Assigned == 0) {
		err = errors.New("the answer names no cluster")
	}
	if err == nil {
		theirs := answer.Identity
		id.Cluster, id.Genesis = theirs.Cluster, theirs.Genesis
		id.Peers, id.Seeds = theirs.Peers, theirs.Seeds
		id.Node = answer.Assigned
	}
	return id, err
}
