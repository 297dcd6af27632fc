// Package version raises the cluster version, which says which commands and formats a cluster may use.
//
// A build refuses a field that it does not know, so nothing new may be sent or stored until every member knows it.
// The version is part of the catalogue, and rises in three steps that any node may take:
//
//  1. It asks every member which version its build knows.
//  2. If all know the new one, it has each raise the version of its data directory. From then on an older build refuses
//     that directory, so no member can go back between this step and the next.
//  3. It commits the new version. The catalogue refuses that if a node has joined since the first step.
//
// The manager's lock is a leaf.
package version

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// While the cluster is behind this node's build, the node tries this often to raise it.
const retryInterval = time.Second

// A node that is starting waits this long for members that it cannot reach yet, and looks again after each pause.
const riseTimeout, risePause = 5 * time.Second, 20 * time.Millisecond

// Catalog is this node's copy of the catalogue.
type Catalog interface {
	ClusterVersion() uint32
	AllMembers() []catalog.Member
}

// Router reaches the catalogue's leader.
type Router interface {
	HasQuorum() bool
	SyncCatalog(ctx context.Context) error
	ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error)
}

// Calls reaches the other nodes.
type Calls interface {
	Handle(method raftnode.Method, handler rpc.Handler)
	Ask(ctx context.Context, node raftnode.NodeID, method raftnode.Method, q rpc.Query, buffer *tlog.Buffer) (rpc.Reply, error)
}

// Config sets up a Manager.
type Config struct {
	// Build is the program that this node runs.
	Build   rpc.Build
	Catalog Catalog
	Router  Router
	Calls   Calls
	// Peer returns the state of the link to a node, which may be this one.
	Peer func(node raftnode.NodeID) raftnode.PeerState
	// LiveNodes returns this node, and those that it has a link to.
	LiveNodes func() []raftnode.NodeID
	// RaiseDirectory durably raises the version of this node's data directory.
	RaiseDirectory func(version uint32) error
}

// Manager knows the builds of the members, and raises the cluster version once they allow it.
type Manager struct {
	Config
	due     notify.Signal
	awaited atomic.Bool

	mu     sync.Mutex
	builds map[raftnode.NodeID]run
}

// run is the build of one run of a node.
type run struct {
	rpc.Build
	boot uint64
}

// New returns a manager, and serves the calls that other managers make.
func New(config Config) *Manager {
	m := &Manager{Config: config, due: notify.NewSignal(), builds: map[raftnode.NodeID]run{}}
	m.Calls.Handle(rpc.IdentifyBuild, func(context.Context, rpc.Query, *tlog.Buffer) (rpc.Reply, error) {
		return rpc.Reply{Build: m.Build}, nil
	})
	m.Calls.Handle(rpc.PrepareVersion, func(_ context.Context, q rpc.Query, _ *tlog.Buffer) (rpc.Reply, error) {
		return rpc.Reply{}, m.RaiseDirectory(q.Version)
	})
	return m
}

// PeerChanged reports that a link came up or went down. It does not block.
func (m *Manager) PeerChanged() { m.due.Raise() }

// Run keeps the known builds up to date, and raises the cluster to this node's version when it can, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	for {
		identified := m.identifyLiveNodes(ctx)
		if m.Catalog.ClusterVersion() < m.Build.Version && m.Router.HasQuorum() {
			_, _ = m.raise(ctx, m.Build.Version) // Whatever is in the way may have gone by the next attempt.
		}
		var again <-chan time.Time
		if !identified || m.Catalog.ClusterVersion() < m.Build.Version {
			again = time.After(retryInterval)
		}
		select {
		case <-m.due:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// identifyLiveNodes reports whether it learned every build that it could.
func (m *Manager) identifyLiveNodes(ctx context.Context) (complete bool) {
	complete = true
	for _, node := range m.LiveNodes() {
		_, err := m.identify(ctx, node)
		complete = complete && err == nil
	}
	return complete
}

// BuildOf returns the build that a node was last seen to run, or the zero Build.
func (m *Manager) BuildOf(node raftnode.NodeID) rpc.Build { return m.lastRun(node).Build }

func (m *Manager) lastRun(node raftnode.NodeID) run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.builds[node]
}

// identify returns the build that a node runs now. It asks only once for each run.
func (m *Manager) identify(ctx context.Context, node raftnode.NodeID) (rpc.Build, error) {
	peer := m.Peer(node)
	if known := m.lastRun(node); peer.Live && known.Version != 0 && known.boot == peer.Boot {
		return known.Build, nil
	}
	reply, err := m.Calls.Ask(ctx, node, rpc.IdentifyBuild, rpc.Query{}, nil)
	if errors.Is(err, errcode.Unsupported) { // The builds of version 1 do not know the call.
		reply.Build.Version = 1
	} else if err != nil {
		return rpc.Build{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.builds[node] = run{reply.Build, peer.Boot}
	return reply.Build, nil
}

// Require returns nil if the cluster has a version, and first tries to raise it if it has not.
// Otherwise it refuses a feature, which is named as the subject of a sentence, and says which member is in the way.
func (m *Manager) Require(ctx context.Context, version uint32, feature string) error {
	if m.Catalog.ClusterVersion() >= version {
		return nil
	}
	obstacle, err := m.raise(ctx, version)
	switch {
	case m.Catalog.ClusterVersion() >= version:
		return nil
	case err != nil:
		return err
	}
	return errcode.Unsupported.New("%s needs cluster version %d, which begins once every node runs a build that knows it, and %s", feature, version, obstacle)
}

// AwaitRise returns once the cluster has this build's version, or a member is known to run an older build, or riseTimeout has passed.
// A new cluster is founded at version 1, and without this its first users would meet the rules of that version. It waits only once.
func (m *Manager) AwaitRise(ctx context.Context) {
	if m.awaited.Load() {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, riseTimeout)
	defer cancel()
	older := func(member catalog.Member) bool {
		known := m.BuildOf(member.ID).Version
		return known != 0 && known < m.Build.Version
	}
	for m.Require(waiting, m.Build.Version, "this build") != nil && !slices.ContainsFunc(catalog.NotRemoved(m.Catalog.AllMembers()), older) {
		if !backoff.Sleep(waiting, risePause) {
			break
		}
	}
	if ctx.Err() == nil {
		m.awaited.Store(true)
	}
}

// raise takes the three steps, or says what is in the way.
func (m *Manager) raise(ctx context.Context, version uint32) (obstacle string, err error) {
	if err := m.Router.SyncCatalog(ctx); err != nil || m.Catalog.ClusterVersion() >= version {
		return "", err
	}
	all := m.Catalog.AllMembers()
	members := catalog.NotRemoved(all)
	for _, member := range members {
		switch build, err := m.identify(ctx, member.ID); {
		case err != nil:
			return member.Name + " cannot be reached", nil
		case build.Version < version:
			return fmt.Sprintf("%s runs one that knows version %d", member.Name, build.Version), nil
		}
	}
	for _, member := range members {
		if _, err := m.Calls.Ask(ctx, member.ID, rpc.PrepareVersion, rpc.Query{Version: version}, nil); err != nil {
			return fmt.Sprintf("%s could not be prepared for it: %v", member.Name, err), nil
		}
	}
	_, err = m.Router.ChangeCatalog(ctx, &catalog.Op{Upgrade: &catalog.Upgrade{Version: version, Members: len(all)}})
	if errors.Is(err, errcode.Conflict) {
		return "a node has just joined", nil
	}
	return "", err
}
