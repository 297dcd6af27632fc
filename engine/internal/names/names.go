// Package names is the tree of files: looking up, listing, creating, removing, renaming and rotating.
//
// Every method is linearizable unless its name or an option says Local, and checks the permissions
// of its caller. The package has no state and no lock: all of it is in the catalogue.
package names

import (
	"context"
	"errors"
	"log/slog"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// Router reaches the leaders of the catalogue and of logs.
type Router interface {
	Timed(ctx context.Context) (context.Context, context.CancelFunc)
	AwaitCatalog(ctx context.Context, met func() bool) error
	HasQuorum() bool
	Ready(ctx context.Context) error
	SyncCatalog(ctx context.Context) error
	Entry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	LogEntry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
	ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error)
}

// Nodes says where new logs can go, and which logs are beyond help.
type Nodes interface {
	Candidates(replicas int) (catalog.Candidates, error)
	AnyFull() bool
	LostForGood(p *catalog.Placement) bool
	Member(node raftnode.NodeID) catalog.Member
	Peer(node raftnode.NodeID) raftnode.PeerState
}

// Census counts the open handles of all nodes.
type Census interface {
	Users(ctx context.Context, log *catalog.Entry, intent uint64) (rpc.Usage, error)
	Readers(ctx context.Context, log tlog.ID, state *logstate.State, holders bool) (rpc.Usage, error)
	Incomplete() bool
}

// Versions refuses what the cluster is too old for.
type Versions interface {
	Require(ctx context.Context, version uint32, feature string) error
}

// LocalLogs reads logs from the nearest copy, with no quorum.
type LocalLogs interface {
	LocalState(log tlog.ID) (*logstate.State, error)
	Survivors(ctx context.Context, log tlog.ID, replicas []raftnode.ReplicaID) ([]rpc.Survivor, error)
	FirstTime(ctx context.Context, log tlog.ID, state *logstate.State) int64
}

// Clock is the cluster's time, in Unix nanoseconds.
type Clock interface {
	NowNanos() int64
	// AgreedNanos is the time that most members' clocks have reached, or 0 if that is not known.
	AgreedNanos() int64
}

// Archives deletes the archives of expired logs.
type Archives interface {
	Expire(ctx context.Context, log tlog.ID, job logstate.Job) error
}

// Tree is the cluster's files.
type Tree struct {
	// Life ends when the node stops.
	Life     context.Context
	Operator meta.Caller
	Catalog  *catalog.Catalog
	Router   Router
	Nodes    Nodes
	Census   Census
	Versions Versions
	Local    LocalLogs
	Series   *series.Service
	Archives Archives
	Clock    Clock
	Refusals *refusals.Book
	Logger   *slog.Logger
}

// Lookup returns what has a name in a directory.
func (t *Tree) Lookup(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (*catalog.Entry, error) {
	ctx, cancel := t.Router.Timed(ctx)
	defer cancel()
	if err := t.Router.Ready(ctx); err != nil {
		return nil, err
	}
	return t.lookupSynced(ctx, c, dir, name)
}

// lookupSynced is Lookup once the catalogue is up to date. It waits out an intent on the name, so that nobody sees a change half made.
func (t *Tree) lookupSynced(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (entry *catalog.Entry, err error) {
	failure := t.Router.AwaitCatalog(ctx, func() bool {
		entry, err = t.LookupLocal(c, dir, name)
		return err != nil || entry.Intent == 0
	})
	if failure != nil {
		return nil, failure
	}
	return entry, err
}

// LookupLocal is Lookup in this node's copy of the catalogue, which may be behind.
func (t *Tree) LookupLocal(c meta.Caller, dir tlog.ID, name string) (*catalog.Entry, error) {
	if _, err := t.Catalog.Directory(c, dir, meta.Search); err != nil {
		return nil, err
	}
	if err := catalog.CheckName(name); err != nil {
		return nil, err
	}
	if entry := t.Catalog.Child(dir, name); entry != nil {
		return entry, nil
	}
	return nil, errcode.NotFound.New("there is no %q", name)
}

// List returns a directory's entries in order of name.
func (t *Tree) List(ctx context.Context, c meta.Caller, dir tlog.ID) ([]meta.Entry, error) {
	if err := t.Router.SyncCatalog(ctx); err != nil {
		return nil, err
	}
	if _, err := t.Catalog.Directory(c, dir, meta.Read); err != nil {
		return nil, err
	}
	entries := t.Catalog.List(dir)
	described := make([]meta.Entry, len(entries))
	for i, entry := range entries {
		described[i] = entry.Describe()
	}
	return described, nil
}

// Stat describes a file. As with stat(2), whoever can name it may.
func (t *Tree) Stat(ctx context.Context, id tlog.ID) (meta.Info, error) {
	entry, err := t.Router.Entry(ctx, id)
	if err != nil {
		return meta.Info{}, err
	}
	if entry.Kind != meta.Log {
		if err := t.Router.SyncCatalog(ctx); err != nil {
			return meta.Info{}, err
		}
		return t.StatLocal(id)
	}
	state, err := t.Router.LogState(ctx, id)
	if err != nil {
		return meta.Info{}, err
	}
	return state.Describe(entry.Describe()), nil
}

// StatLocal describes a file as this node last knew it.
func (t *Tree) StatLocal(id tlog.ID) (meta.Info, error) {
	entry, _ := t.Catalog.Get(id)
	if entry == nil || entry.Unlinked {
		return meta.Info{}, catalog.ErrDeleted
	}
	if entry.Kind != meta.Log {
		return entry.Info(), nil
	}
	state, err := t.Local.LocalState(id)
	if err != nil {
		return meta.Info{}, err
	}
	return state.Describe(entry.Describe()), nil
}

// retryOnConflict repeats a change of names for as long as another gets in its way,
// or a new log lacks nodes that are away and not full.
func (t *Tree) retryOnConflict(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := t.Router.Timed(ctx)
	defer cancel()
	var pause backoff.Backoff
	for {
		err := try(ctx)
		nodesAway := errors.Is(err, errcode.NoSpace) && !t.Nodes.AnyFull()
		if errors.Is(err, errOtherFile) || !nodesAway && !errors.Is(err, errcode.Conflict) && !errors.Is(err, errcode.Deleted) {
			return err
		}
		if t.Life.Err() != nil || !pause.Wait(ctx) {
			return rpc.GaveUp(ctx, err)
		}
	}
}
